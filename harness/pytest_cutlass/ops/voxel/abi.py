"""Our own voxel kernels, as one library a target. Mirrors `voxel.cuh`."""

import ctypes
import enum
import json
from functools import cache

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.headers import unused_headers
from pytest_cutlass.emit.kernel import Kernel, written
from pytest_cutlass.toolchain.unit import Hints

LEAF_WORDS = 16
SLAB_ROWS = 64
SLABS = 4
TILE_ROWS = SLABS * SLAB_ROWS
CHUNK = 32
"""Both channel counts are multiples of it."""
MOST_COLUMNS = 128
MOST_KERNEL_SIZE = 63


class Job(enum.IntEnum):
    CENSUS, GRID, TILES, LEAF_PRODUCT, WGMMA_PRODUCT = range(5)


def _fields(pointers: str, numbers: str) -> list[tuple[str, type]]:
    return [
        *((name, ctypes.c_void_p) for name in pointers.split()),
        *((name, ctypes.c_int) for name in numbers.split()),
    ]


class Grid(ctypes.Structure):
    mirrors = "voxel::Grid"
    _fields_ = _fields("coords slots words rows", "voxels leaves slot_count")


class Census(ctypes.Structure):
    mirrors = "voxel::Census"
    _fields_ = _fields("", "last_leaf duplicate")


class Construction(ctypes.Structure):
    mirrors = "voxel::Construction"
    _fields_ = _fields("claims heads sorted_heads codes sorted_codes", "claim_count")


class Topology(ctypes.Structure):
    mirrors = "voxel::Topology"
    _fields_ = (("source", Grid), ("target", Grid), *_fields("", "kernel_size stride"))


class Sorting(ctypes.Structure):
    mirrors = "voxel::Sorting"
    _fields_ = _fields("near keys sorted_keys", "window_bits")


class Tiles(ctypes.Structure):
    mirrors = "voxel::Tiles"
    _fields_ = _fields("outputs inputs live schedule", "blocks")


class Operands(ctypes.Structure):
    mirrors = "voxel::Operands"
    _fields_ = _fields("features weights output", "in_channels out_channels")


class Call(ctypes.Structure):
    mirrors = "voxel::Call"
    _fields_ = (
        ("job", ctypes.c_int),
        ("topology", Topology),
        ("construction", Construction),
        ("census", ctypes.c_void_p),
        ("sorting", Sorting),
        ("tiles", Tiles),
        ("operands", Operands),
    )


@cache
def voxel_kernel(target: Target) -> Kernel:
    architecture = ARCHITECTURES[target]
    has_wgmma = json.dumps(architecture.instruction is Instruction.WGMMA)
    return Kernel(
        id=f"voxel_conv-{target}",
        target=target,
        define=written(
            "Kernel", f"struct Kernel {{ static constexpr bool kHasWgmma = {has_wgmma}; }};"
        ),
        launcher="Voxel<{}>",
        files=("ops/voxel/voxel.cuh",),
        hints=Hints(unused=unused_headers(architecture, not architecture.has_tma), alone=True),
    )
