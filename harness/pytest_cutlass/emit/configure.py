"""From what a user chose to a whole kernel: the defaults, and the combinations that cannot be."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec

from pytest_cutlass.arch import ARCHITECTURES, TargetName
from pytest_cutlass.arch.record import Architecture, Cores, Instruction, TensorCore
from pytest_cutlass.arch.schedules import Schedule
from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Cluster
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.core.values import Parsed, between
from pytest_cutlass.emit.mma import DEFAULT_2X_STAGES, Mma, widest_alignment
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F64, FP8, MXFP8_E4M3, S32, Format
from pytest_cutlass.numerics.types import INT8, NARROW_FLOATS, Type, operand_types, pick_type

LAYOUTS = ("tnt", "tnn", "ttt", "ttn", "nnt", "nnn", "ntt", "ntn")
"""For a, b and d, where t is row-major and n column-major. c is like d."""
_POWERS = (1, 2, 4, 8, 16, 32)
_MAX_CLUSTER = 8  # larger ones are not portable between GPUs


Tile = Annotated[MNK, Parsed(lambda value: MNK(*values.extents(value, "MxNxK")))]


class Keys(msgspec.Struct, frozen=True):
    """The registry's keys that choose a subject. Each operation adds its own."""

    arch: TargetName
    a: Type


class MmaKeys(Keys, frozen=True):
    b: Type | None = None
    c: Type | None = None
    d: Type | None = None
    layout: str | None = None
    tile: Tile | None = None
    cluster: Cluster | None = None
    stages: Annotated[int, between(2, 32)] | None = None
    alignment: Annotated[int, between(1, 128)] | None = None
    schedule: str | None = None
    epilogue: str | None = None
    streamk: bool = False
    fast_accum: bool = False
    compressor: bool = False
    split_k: bool = False
    gather: str = ""
    scatter: bool = False
    flags: str = ""
    mma: str | None = None
    scalars: Type | None = None
    runtime_type: bool = False
    runtime_cluster: bool = False


@dataclass(frozen=True)
class MmaKind:
    """The kernels of one operation."""

    operation: str
    name: str
    """Under which an architecture's record has their tensor cores."""
    operands: tuple[str, ...] = ("a", "b")
    sparsity: int = 1

    def cores(self, architecture: Architecture) -> Cores:
        return architecture.cores.get(self.name, {})

    def core(self, architecture: Architecture, a: Format, b: Format) -> TensorCore:
        """Two FP4 operands have instructions of their own, and all other scaled pairs share one."""
        return self.cores(architecture)[MXFP8_E4M3 if a.scale and a != b else a]

    def layouts(self, architecture: Architecture, a: Format) -> Sequence[str]:
        """The default first. Only tcgen05 transposes narrow operands, if they take a byte each."""
        core = self.cores(architecture)[a]
        has_bytes = a.bits == 8 or any(each.widens for each in (core, *core.others))
        is_transposed = has_bytes and architecture.instruction is Instruction.TCGEN05
        return LAYOUTS if a.bits >= 16 or is_transposed else LAYOUTS[:2]

    @property
    def targets(self) -> list[Target]:
        return [target for target, each in ARCHITECTURES.items() if self.cores(each)]


def configure(kind: MmaKind, keys: MmaKeys) -> Mma:
    """Raises `BadInput` with the nearest choice that works."""
    operation, a = kind.operation, keys.a
    architecture = ARCHITECTURES[pick(operation, "arch", keys.arch, kind.targets)]
    cores = kind.cores(architecture)
    pick_type(f"{operation} on {keys.arch}", kind.operands[0], a, cores)
    where = f"{a} {operation} on {keys.arch}"
    b, c, d = operand_types(operation, a, keys.b, keys.c, keys.d, kind.operands[1], cores)
    layout = pick(where, "layout", keys.layout, kind.layouts(architecture, a))

    usual = kind.core(architecture, a, b)
    core = _core(where, usual, keys.mma, a, layout)
    is_tcgen05 = architecture.instruction is Instruction.TCGEN05
    erases_types = is_tcgen05 and a.element in NARROW_FLOATS
    widest = widest_alignment(core, a)
    is_narrow = keys.alignment not in (None, widest)
    schedule = _schedule(where, core.schedules, keys.schedule, keys.tile, is_narrow)
    where = f"{where} with the {schedule.name} schedule"
    if schedule.is_2x:
        pick(where, "c", c, [d])
    promotes = schedule.promotes and a in FP8
    # cp.async moves at least 4 bytes.
    narrower = [n for n in _POWERS if schedule.narrow_loads and n < widest and n * a.bits >= 32]
    mma = Mma(
        operation=operation,
        target=keys.arch,
        core=core,
        sparsity=kind.sparsity,
        contract=_with_scalars(where, Contract(a, b, c, d, core.accumulator), keys.scalars),
        layout=layout,
        streamk=pick(where, "streamk", keys.streamk, {False, schedule.streamk}),
        fast_accum=pick(where, "fast_accum", keys.fast_accum, {False, promotes}),
        has_other_core=core is not usual,
        runtime_type=pick(where, "runtime_type", keys.runtime_type, {False, erases_types}),
        runtime_cluster=pick(where, "runtime_cluster", keys.runtime_cluster, {False, is_tcgen05}),
        tile=_tile(where, schedule, a, keys.tile, 8 if core.widens else a.bits, kind.sparsity),
        cluster=_cluster(where, schedule, keys.cluster, keys.runtime_cluster),
        stages=keys.stages or (DEFAULT_2X_STAGES if schedule.is_2x else 0),
        alignment=pick(where, "alignment", keys.alignment, [widest, *narrower]),
        schedule=schedule,
        epilogue=pick(where, "epilogue", keys.epilogue, [name for name, _ in schedule.epilogues]),
    )
    if mma.transposed and not schedule.is_2x:  # only the direct epilogue can transpose
        where = f"{where} and layout {layout}"
        mma = replace(mma, epilogue=pick(where, "epilogue", keys.epilogue, ["direct"]))
    if core.widens:
        _check_widened_lines(where, mma)
    needed = max(mma.stages, 2) * _needed_stage_bytes(mma)
    if needed > (available := architecture.shared_bytes):
        raise BadInput(
            f"{where}: {max(mma.stages, 2)} stages of that tile need {needed:,} bytes of shared"
            f" memory, and there are {available:,}; use a smaller tile or fewer stages"
        )
    return mma


def _needed_stage_bytes(mma: Mma) -> int:
    """Closer than `stage_bytes`, on which case ids depend: with scales and widened elements."""
    if not (vector := mma.contract.a.scale_vector) and not mma.core.widens:
        return mma.stage_bytes
    (m, n, k), bits = mma.tile, 8 if mma.core.widens else 4
    elements = (m // mma.sparsity + n) * k * bits // 8
    scales = vector and (m + n) * k // (vector * mma.sparsity)
    return (elements + scales) // mma.schedule.sms


def _with_scalars(where: str, contract: Contract, scalars: Format | None) -> Contract:
    """An 8-bit integer d may come of integer arithmetic too."""
    usual, integers = contract.epilogue, [S32] if contract.d in INT8 else []
    scalars = pick(f"{where} and a {contract.d} output", "scalars", scalars, [usual, *integers])
    return contract if scalars == usual else replace(contract, scalars=scalars)


def _core(where: str, usual: TensorCore, name: str | None, a: Format, layout: str) -> TensorCore:
    """FP4 that is packed in shared memory must be K-major."""
    cores = [usual, *usual.others]
    if a.bits == 4 and layout not in ("", *LAYOUTS[:2]):
        where, cores = f"{where} with layout {layout}", [each for each in cores if each.widens]
    by_name = {each.name: each for each in cores}
    return by_name[pick(where, "mma", name, by_name)]


def _check_widened_lines(where: str, mma: Mma) -> None:
    """TMA widens 128 elements at a time, along the extent that is contiguous."""
    (m, n, k), sms, contract = mma.tile, mma.schedule.sms, mma.contract
    a = ("K", k, mma.sparsity) if mma.layout.startswith("t") else ("M", m, sms)
    b = ("N", n, sms) if mma.layout[1:2] == "t" else ("K", k, 1)
    for format, (axis, extent, parts) in (contract.a, a), (contract.b, b):
        if format.bits < 8:
            step = widest_alignment(mma.core, format) * parts
            pick(f"{where} and a {format} operand", f"tile {axis}", extent, range(step, 513, step))


def _schedule(
    where: str, schedules: Collection[Schedule], name: str | None, tile: MNK | None, narrow: bool
) -> Schedule:
    suitable = sorted(
        schedules, key=lambda each: (narrow and each.tma, bool(tile and tile.m not in each.tile_m))
    )
    by_name = {each.name: each for each in suitable}
    return by_name[pick(where, "schedule", name, by_name)]


def _tile(
    where: str, schedule: Schedule, a: Format, tile: MNK | None, spacing: int, sparsity: int
) -> MNK:
    """An element takes `spacing` bits of shared memory."""
    lengths = schedule.tile_k or [bits // spacing for bits in schedule.tile_k_bits]
    if tile is None:
        side = 64 if a == F64 else 128
        n = min(side, schedule.tile_n[-1])
        m = schedule.tile_m[0] if schedule.tiles_at_once == 2 else side * schedule.sms
        m = min(m, schedule.tile_m[-1])
        bits = 1024 * (sparsity if spacing > a.bits else 1)  # see `_check_widened_lines`
        return MNK(m, n, next((k for k in lengths if k * spacing >= bits), lengths[-1]))
    return MNK(
        pick(where, "tile M", tile.m, schedule.tile_m),
        pick(where, "tile N", tile.n, schedule.tile_n),
        pick(where, "tile K", tile.k, lengths),
    )


def preferred_cluster(schedule: Schedule) -> Cluster:
    """For a kernel that is told its cluster as it runs. It can fall back along either side."""
    return 2 * schedule.sms, 2


def _cluster(where: str, schedule: Schedule, cluster: Cluster | None, at_run_time: bool) -> Cluster:
    cluster = cluster or (preferred_cluster(schedule) if at_run_time else None)
    sides = [each for each in _POWERS if each <= schedule.cluster_side]
    heights = (m for m in sides if m % schedule.sms == 0)
    shapes = [(m, n) for m in heights for n in sides if m * n <= _MAX_CLUSTER]
    return pick(where, "cluster", cluster, shapes)
