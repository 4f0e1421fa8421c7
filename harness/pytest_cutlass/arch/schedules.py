"""Kernel schedules: the registry's names for them, CUTLASS's names, and their limits."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Schedule:
    name: str
    mainloop: str
    """A member of `cutlass_library.KernelScheduleType`; for a 2.x convolution, its iterators.

    Empty for a kernel that has nothing of CUTLASS's but the instruction.
    """
    tile_m: tuple[int, ...]
    epilogues: tuple[tuple[str, str], ...]
    """Our name and the member of `EpilogueScheduleType`, the default first."""
    tile_n: tuple[int, ...] = tuple(range(8, 257, 8))
    tile_k_bits: tuple[int, ...] = (256, 512, 1024, 2048, 4096)
    """The sizes of one row of a K tile."""
    tile_k: tuple[int, ...] = ()
    """In elements, where the sizes are the same for every type."""
    tma: bool = True
    """Loads through TMA, which needs 16-byte alignment."""
    narrow_loads: bool = False
    """Takes operands with less alignment than that."""
    cluster_side: int = 8
    """The most thread blocks along either side of a cluster."""
    persistent: bool = False
    """A block takes tile after tile, in an order that the caller may choose."""
    streamk: bool = False
    promotes: bool = False
    """Moves narrow fp8 sums into fp32 as it goes, unless `fast_accum` turns that off."""
    sms: int = 1
    """SMs that share a tile."""
    tiles_at_once: int = 1
    """Tiles in flight in one thread block."""
    is_2x: bool = False
    """It belongs to CUTLASS's 2.x API."""


_DIRECT = ("direct", "NoSmemWarpSpecialized")
ONE_GROUP, TWO_GROUPS = (64, 128, 192, 256), (128, 256)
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
COOPERATIVE = Schedule(
    "cooperative",
    "TmaWarpSpecializedCooperative",
    TWO_GROUPS,
    (("tma", "TmaWarpSpecializedCooperative"), _DIRECT),
    persistent=True,
    streamk=True,
    promotes=True,
)
PINGPONG = Schedule(
    "pingpong",
    "TmaWarpSpecializedPingpong",
    ONE_GROUP,
    (("tma", "TmaWarpSpecialized"), _DIRECT),
    persistent=True,
    promotes=True,
    tiles_at_once=2,
)


def sparse(*schedules: Schedule, **limits: Any) -> tuple[Schedule, ...]:
    """Only half of a's K tile is stored."""
    return tuple(replace(each, tile_k_bits=(1024, 2048), **limits) for each in schedules)
