"""Kernel schedules: the registry's names for them, CUTLASS's names, and their limits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pytest_cutlass.core.terms import Target


@dataclass(frozen=True)
class Schedule:
    name: str
    mainloop: str
    """A member of `cutlass_library.KernelScheduleType`; for a 2.x convolution, its iterators."""
    tile_m: tuple[int, ...]
    epilogues: tuple[tuple[str, str], ...]
    """Our name and the member of `EpilogueScheduleType`, the default first."""
    tile_n: tuple[int, ...] = tuple(range(8, 257, 8))
    tile_k_bits: tuple[int, ...] = (256, 512, 1024, 2048, 4096)
    """The sizes of one row of a K tile."""
    tma: bool = True
    """Loads through TMA, which needs 16-byte alignment."""
    narrow_loads: bool = False
    """Takes operands with less alignment than that."""
    cluster_side: int = 8
    """The most thread blocks along either side of a cluster."""
    streamk: bool = False
    promotes: bool = False
    """Moves Hopper's fp8 sums into fp32 as it goes, unless `fast_accum` turns that off."""
    sms: int = 1
    """SMs that share a tile."""
    tiles_at_once: int = 1
    """Tiles in flight in one thread block."""
    is_2x: bool = False
    """Of CUTLASS's 2.x API."""


Schedules = Mapping[Target, tuple[Schedule, ...]]
"""The default is the first that can have the tile."""

_DIRECT = ("direct", "NoSmemWarpSpecialized")
_ONE_GROUP, _TWO_GROUPS = (64, 128, 192, 256), (128, 256)
_SIDES = 64, 128, 256

MULTISTAGE = Schedule(
    "multistage",
    "ScheduleAuto",
    (32, 64, 128, 256),
    (("shared", "ScheduleAuto"),),
    tile_n=(32, 64, 128, 256),
    tile_k_bits=(512, 1024),
    tma=False,
    narrow_loads=True,
    cluster_side=1,
    streamk=True,
    is_2x=True,
)
SIMT = replace(MULTISTAGE, tile_k_bits=(256, 512), narrow_loads=False, streamk=False)
"""For f32, which no tensor core multiplies."""
COOPERATIVE = Schedule(
    "cooperative",
    "TmaWarpSpecializedCooperative",
    _TWO_GROUPS,
    (("tma", "TmaWarpSpecializedCooperative"), _DIRECT),
    streamk=True,
    promotes=True,
)
PINGPONG = Schedule(
    "pingpong",
    "TmaWarpSpecializedPingpong",
    _ONE_GROUP,
    (("tma", "TmaWarpSpecialized"), _DIRECT),
    promotes=True,
    tiles_at_once=2,
)
WARPSPECIALIZED = replace(
    PINGPONG, name="warpspecialized", mainloop="TmaWarpSpecialized", tiles_at_once=1
)


def _cpasync(name: str, like: Schedule) -> Schedule:
    mainloop = like.mainloop.replace("Tma", "CpAsync")
    return replace(
        like,
        name=name,
        mainloop=mainloop,
        epilogues=(_DIRECT,),
        tile_n=(32, 64, 128, 256),
        tma=False,
        narrow_loads=True,
        cluster_side=1,
        promotes=False,
    )


def tcgen05(sms: int, tile_m: tuple[int, ...], kind: str = "") -> Schedule:
    epilogues = ("tma", f"TmaWarpSpecialized{sms}Sm"), ("direct", f"NoSmemWarpSpecialized{sms}Sm")
    mainloop = f"{kind}TmaWarpSpecialized{sms}SmSm100"
    return Schedule(f"{sms}sm", mainloop, tile_m, epilogues, streamk=True, sms=sms)


def _sm120(like: Schedule) -> Schedule:
    epilogues = (("tma", "ScheduleAuto"),)
    widths = tuple(range(32, 257, 32))
    return replace(like, epilogues=epilogues, tile_n=widths, cluster_side=1, promotes=False)


DENSE_SCHEDULES: Schedules = {
    Target.SM80: (MULTISTAGE,),
    Target.SM90: (
        COOPERATIVE,
        PINGPONG,
        WARPSPECIALIZED,
        Schedule("tma", "Tma", _ONE_GROUP, (_DIRECT,)),
        _cpasync("cpasync_cooperative", COOPERATIVE),
        _cpasync("cpasync_pingpong", PINGPONG),
        _cpasync("cpasync", WARPSPECIALIZED),
    ),
    Target.SM100: (tcgen05(1, (64, 128)), tcgen05(2, (128, 256))),
    Target.SM120: (_sm120(COOPERATIVE), _sm120(PINGPONG)),
}

_SPARSE_SCHEDULES: Schedules = {
    Target.SM80: (
        replace(MULTISTAGE, tile_m=_SIDES, tile_n=_SIDES, narrow_loads=False, streamk=False),
    ),
    Target.SM90: (COOPERATIVE, PINGPONG, WARPSPECIALIZED),
    Target.SM100: tuple(
        replace(each, tile_n=_ONE_GROUP, epilogues=each.epilogues[:1])
        for each in (tcgen05(1, (128,), "Sparse"), tcgen05(2, (256,), "Sparse"))
    ),
    Target.SM120: (
        replace(_sm120(COOPERATIVE), mainloop="F8f6f4SparseTmaWarpSpecializedCooperativeSm120"),
    ),
}
# Only half of a's K tile is stored.
SPARSE_SCHEDULES: Schedules = {
    target: tuple(replace(each, tile_k_bits=(1024, 2048)) for each in schedules)
    for target, schedules in _SPARSE_SCHEDULES.items()
}

BLOCKWISE_SCHEDULES: Schedules = {
    Target.SM90: tuple(
        replace(each, mainloop=f"Blockwise{each.mainloop}", tile_k_bits=(1024, 2048))
        for each in (COOPERATIVE, PINGPONG)
    )
}

# Only the TMA epilogues take a tree of operations.
_ROWWISE = [replace(each, epilogues=each.epilogues[:1]) for each in (COOPERATIVE, PINGPONG)]
OVERLAPPED = replace(
    _ROWWISE[0],
    name="overlapped",
    tile_m=(128,),
    tile_n=(32, 64, 96, 128),
    tile_k_bits=(1024,),
    streamk=False,
)
"""With the mainloop of `overlapped.cuh`, whose three sets of sums must fit in registers."""
ROWWISE_SCHEDULES: Schedules = {Target.SM90: (*_ROWWISE, OVERLAPPED)}


def block_scaled_schedules(
    target: Target, kind: str, bits: int, is_sparse: bool
) -> tuple[Schedule, ...]:
    """For that kind of MMA, and an a with elements of that width.

    The emitter has no names for the sparse ones, so theirs are those of the C++ types.
    """
    name = {"mxf4nvf4": "Nvf4", "mxf4": "Mxf4", "mxf8f6f4": "Mxf8f6f4"}[kind]
    is_fp4, sides = kind != "mxf8f6f4", (128, 192, 256)

    def sized(schedule: Schedule, tile_n: tuple[int, ...], *tile_k: int) -> Schedule:
        return replace(schedule, tile_n=tile_n, tile_k_bits=tuple(k * bits for k in tile_k))

    def sparse(like: Schedule, mainloop: str, epilogue: str) -> Schedule:
        mainloop = f"KernelSparseTmaWarpSpecialized{mainloop}{target.title()}"
        return replace(like, mainloop=mainloop, epilogues=(("tma", epilogue),))

    if target is Target.SM100:
        # Scales are multicast to at most 4 blocks.
        plain = [replace(tcgen05(sms, (128 * sms,), name), cluster_side=4) for sms in (1, 2)]
        if not is_sparse:
            return tuple(sized(each, (64, *sides), 256 if is_fp4 else 128) for each in plain)
        tags = [f"{each.sms}Sm{name}" for each in plain]
        return tuple(
            sized(sparse(each, tag, f"TmaWarpSpecialized{tag}"), sides, 256, *[512] * is_fp4)
            for each, tag in zip(plain, tags, strict=True)
        )
    cooperative, pingpong = (
        replace(_sm120(each), mainloop=f"{name}{each.mainloop}Sm120", tile_m=_TWO_GROUPS)
        for each in (COOPERATIVE, PINGPONG)
    )
    if is_sparse:
        only = sparse(cooperative, name, "SparseTmaWarpSpecializedCooperativeSm120")
        return (sized(only, (128,), 256),)
    return tuple(sized(each, (128,), 128, *[256] * is_fp4) for each in (cooperative, pingpong))
