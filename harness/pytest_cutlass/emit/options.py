"""From what a user chose to a whole kernel: the defaults, and the combinations that cannot be."""

from collections.abc import Collection
from dataclasses import replace

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit.mma import DEFAULT_2X_STAGES, FLAGS, AnyMma
from pytest_cutlass.emit.schedules import Schedule
from pytest_cutlass.numerics.formats import F64, FP8, Format
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.types import operand_types, pick_type

_POWERS = (1, 2, 4, 8, 16, 32)
_MAX_CLUSTER = 8  # larger ones are not portable between GPUs


def configure(
    kind: type[AnyMma],
    arch: Target,
    a: Format,
    b: Format | None = None,
    c: Format | None = None,
    d: Format | None = None,
    layout: str | None = None,
    tile: MNK | None = None,
    cluster: tuple[int, int] | None = None,
    stages: int | None = None,
    alignment: int | None = None,
    schedule: str | None = None,
    epilogue: str | None = None,
    streamk: bool = False,
    fast_accum: bool = False,
    compressor: bool = False,
    split_k: bool = False,
    gather: str | None = None,
    scatter: bool = False,
    flags: str | None = None,
) -> AnyMma:
    """Raises `BadInput` with the nearest choice that works."""
    operation = kind.problem_type.operation
    pick(operation, "arch", arch, kind.cores)
    pick_type(f"{operation} on {arch}", kind.problem_type.operand_names[0], a, kind.cores[arch])
    where = f"{a} {operation} on {arch}"
    b, c, d = operand_types(kind.problem_type, a, b, c, d)
    layout = pick(where, "layout", layout, kind.layouts(arch, a))

    schedules, widest = kind.schedules_for(arch, a, b), kind.widest_alignment(arch, a, b)
    chosen = _schedule(where, schedules, schedule, tile, alignment not in (None, widest))
    where = f"{where} with the {chosen.name} schedule"
    is_2x = chosen.is_2x
    if is_2x:
        pick(where, "c", c, [d])
    pick(where, "streamk", streamk, {False, chosen.streamk})
    pick(where, "fast_accum", fast_accum, {False, chosen.promotes and a in FP8})
    can_compress = kind.problem_type.sparsity > 1 and not (is_2x or streamk)
    pick(where + " and streamk" * streamk, "compressor", compressor, {False, can_compress})
    is_plain_2x = is_2x and issubclass(kind.problem_type, Gemm) and not streamk
    can_index = is_plain_2x and kind.problem_type.sparsity == 1
    with_streamk = where + " and streamk" * streamk

    # cp.async moves at least 4 bytes.
    narrower = [n for n in _POWERS if chosen.narrow_loads and n < widest and n * a.bits >= 32]
    kernel = kind(
        arch,
        a,
        b,
        c,
        d,
        layout,
        _tile(where, chosen, a, tile),
        _cluster(where, chosen, cluster),
        pick(where, "stages", stages, range(2, 33)) if stages else DEFAULT_2X_STAGES * is_2x,
        pick(where, "alignment", alignment, [widest, *narrower]),
        chosen,
        pick(where, "epilogue", epilogue, [name for name, _ in chosen.epilogues]),
        streamk,
        fast_accum,
        compressor,
        pick(with_streamk, "split_k", split_k, {False, is_plain_2x}),
        pick(with_streamk, "gather", gather, ["", *["a", "b", "ab"] * can_index]),
        pick(with_streamk, "scatter", scatter, {False, can_index}),
        pick(where, "flags", flags, FLAGS),
    )
    if kernel.transposed and not is_2x:  # only the direct epilogue can transpose
        where = f"{where} and layout {layout}"
        kernel = replace(kernel, epilogue=pick(where, "epilogue", epilogue, ["direct"]))
    kernel.validate(where)
    needed = max(kernel.stages, 2) * kernel.needed_stage_bytes
    if needed > (available := kernel.architecture.shared_bytes):
        raise BadInput(
            f"{where}: {max(kernel.stages, 2)} stages of that tile need {needed:,} bytes of shared"
            f" memory, and there are {available:,}; use a smaller tile or fewer stages"
        )
    return kernel


def _schedule(
    where: str, schedules: Collection[Schedule], name: str | None, tile: MNK | None, narrow: bool
) -> Schedule:
    suitable = sorted(
        schedules, key=lambda each: (narrow and each.tma, bool(tile and tile.m not in each.tile_m))
    )
    by_name = {each.name: each for each in suitable}
    return by_name[pick(where, "schedule", name, by_name)]


def _tile(where: str, schedule: Schedule, a: Format, tile: MNK | None) -> MNK:
    depths = [bits // a.bits for bits in schedule.tile_k_bits]
    if tile is None:
        side = 64 if a == F64 else 128
        m = schedule.tile_m[0] if schedule.tiles_at_once == 2 else side * schedule.sms
        return MNK(m, side, next((k for k in depths if k * a.bits >= 1024), depths[-1]))
    return MNK(
        pick(where, "tile M", tile.m, schedule.tile_m),
        pick(where, "tile N", tile.n, schedule.tile_n),
        pick(where, "tile K", tile.k, depths),
    )


def _cluster(where: str, schedule: Schedule, cluster: tuple[int, int] | None) -> tuple[int, int]:
    sides = [each for each in _POWERS if each <= schedule.cluster_side]
    shapes = [
        (m, n) for m in sides for n in sides if m * n <= _MAX_CLUSTER and m % schedule.sms == 0
    ]
    return pick(where, "cluster", cluster, shapes)
