"""From what a user chose to a whole kernel: the defaults, and the combinations that cannot be."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec

from pytest_cutlass.arch import ARCHITECTURES, TargetName
from pytest_cutlass.arch.record import Architecture, Cores, Instruction, TensorCore
from pytest_cutlass.arch.schedules import Schedule
from pytest_cutlass.core import values
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.core.values import Parsed, between
from pytest_cutlass.emit.mma import DEFAULT_2X_STAGES, Mma, widest_alignment
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F64, FP8, MXFP8_E4M3, Format
from pytest_cutlass.numerics.types import Type, operand_types, pick_type

LAYOUTS = ("tnt", "tnn", "ttt", "ttn", "nnt", "nnn", "ntt", "ntn")
"""For a, b and d, where t is row-major and n column-major. c is like d."""
_POWERS = (1, 2, 4, 8, 16, 32)
_MAX_CLUSTER = 8  # larger ones are not portable between GPUs


def _parse_cluster(value: Any) -> tuple[int, int]:
    m, n, *k = values.extents(value, "MxN", "MxNx1")
    if k not in ([], [1]):
        raise BadInput(f"clusters do not span K; did you mean {m}x{n}?")
    return m, n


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
    cluster: Annotated[tuple[int, int], Parsed(_parse_cluster)] | None = None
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
        """The default first. Only tcgen05 transposes 8-bit operands, and none narrower ones."""
        narrowest = 8 if architecture.instruction is Instruction.TCGEN05 else 16
        return LAYOUTS if a.bits >= narrowest else LAYOUTS[:2]

    @property
    def targets(self) -> list[Target]:
        return [target for target, each in ARCHITECTURES.items() if self.cores(each)]


def configure(kind: MmaKind, keys: MmaKeys) -> Mma:
    """Raises `BadInput` with the nearest choice that works."""
    operation, a = kind.operation, keys.a
    architecture = ARCHITECTURES[pick(operation, "arch", keys.arch, kind.targets)]
    pick_type(f"{operation} on {keys.arch}", kind.operands[0], a, kind.cores(architecture))
    where = f"{a} {operation} on {keys.arch}"
    b, c, d = operand_types(operation, a, keys.b, keys.c, keys.d, kind.operands[1])
    layout = pick(where, "layout", keys.layout, kind.layouts(architecture, a))

    core = kind.core(architecture, a, b)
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
        contract=Contract(a, b, c, d, core.accumulator),
        layout=layout,
        streamk=pick(where, "streamk", keys.streamk, {False, schedule.streamk}),
        fast_accum=pick(where, "fast_accum", keys.fast_accum, {False, promotes}),
        tile=_tile(where, schedule, a, keys.tile),
        cluster=_cluster(where, schedule, keys.cluster),
        stages=keys.stages or (DEFAULT_2X_STAGES if schedule.is_2x else 0),
        alignment=pick(where, "alignment", keys.alignment, [widest, *narrower]),
        schedule=schedule,
        epilogue=pick(where, "epilogue", keys.epilogue, [name for name, _ in schedule.epilogues]),
    )
    if mma.transposed and not schedule.is_2x:  # only the direct epilogue can transpose
        where = f"{where} and layout {layout}"
        mma = replace(mma, epilogue=pick(where, "epilogue", keys.epilogue, ["direct"]))
    needed = max(mma.stages, 2) * _needed_stage_bytes(mma)
    if needed > (available := architecture.shared_bytes):
        raise BadInput(
            f"{where}: {max(mma.stages, 2)} stages of that tile need {needed:,} bytes of shared"
            f" memory, and there are {available:,}; use a smaller tile or fewer stages"
        )
    return mma


def _needed_stage_bytes(mma: Mma) -> int:
    """Closer than `stage_bytes`, on which case ids depend: with scales and widened elements."""
    if not (vector := mma.contract.a.scale_vector):
        return mma.stage_bytes
    (m, n, k), bits = mma.tile, 8 if mma.core.kind == "mxf8f6f4" else 4
    elements = (m // mma.sparsity + n) * k * bits // 8
    return (elements + (m + n) * k // (vector * mma.sparsity)) // mma.schedule.sms


def _schedule(
    where: str, schedules: Collection[Schedule], name: str | None, tile: MNK | None, narrow: bool
) -> Schedule:
    suitable = sorted(
        schedules, key=lambda each: (narrow and each.tma, bool(tile and tile.m not in each.tile_m))
    )
    by_name = {each.name: each for each in suitable}
    return by_name[pick(where, "schedule", name, by_name)]


def _tile(where: str, schedule: Schedule, a: Format, tile: MNK | None) -> MNK:
    lengths = schedule.tile_k or [bits // a.bits for bits in schedule.tile_k_bits]
    if tile is None:
        side = 64 if a == F64 else 128
        m = schedule.tile_m[0] if schedule.tiles_at_once == 2 else side * schedule.sms
        return MNK(m, side, next((k for k in lengths if k * a.bits >= 1024), lengths[-1]))
    return MNK(
        pick(where, "tile M", tile.m, schedule.tile_m),
        pick(where, "tile N", tile.n, schedule.tile_n),
        pick(where, "tile K", tile.k, lengths),
    )


def _cluster(where: str, schedule: Schedule, cluster: tuple[int, int] | None) -> tuple[int, int]:
    sides = [each for each in _POWERS if each <= schedule.cluster_side]
    heights = (m for m in sides if m % schedule.sms == 0)
    shapes = [(m, n) for m in heights for n in sides if m * n <= _MAX_CLUSTER]
    return pick(where, "cluster", cluster, shapes)
