"""Our own voxel kernels, as one library a target. Mirrors `queue.cuh`."""

import ctypes
import enum
import json
from functools import cache

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.structures import fields
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.headers import unused_headers
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.toolchain.unit import Hints

LEAF_WORDS = 16
SLAB_ROWS = 64
SLABS = 4
TILE_ROWS = SLABS * SLAB_ROWS
SLOT_WORDS = 8
PIECE = 16
"""Bytes. The rows that a kernel reads are whole pieces."""
TYPES = "float32", "float16", "bfloat16"
_LEAST_SHARED_BYTES = 99 * 1024  # of the GPUs that run sm80's code
MOST_KERNEL_SIZE = 63


class Job(enum.IntEnum):
    CENSUS, GRID, TILES, LEAF_PRODUCT, MMA_PRODUCT, WGMMA_PRODUCT, WEIGHT_GRADIENT = range(7)


class Grid(ctypes.Structure):
    _fields_ = fields(void_p="coords slots words rows", int="voxels leaves slot_count")


class Census(ctypes.Structure):
    _fields_ = fields(int="last_leaf duplicate")


class Construction(ctypes.Structure):
    _fields_ = fields(void_p="claims heads codes sorted_codes", int="claim_bits")


class Topology(ctypes.Structure):
    _fields_ = (("source", Grid), ("target", Grid), *fields(int="kernel_size stride is_transposed"))

    @property
    def transposed(self) -> "Topology":
        return Topology(self.target, self.source, self.kernel_size, self.stride, True)


class Sorting(ctypes.Structure):
    _fields_ = fields(void_p="near keys sorted_keys", int="window_bits")


class Tiles(ctypes.Structure):
    _fields_ = fields(void_p="outputs inputs live schedule", int="blocks")


class Operands(ctypes.Structure):
    _fields_ = fields(void_p="features weights output", int="in_channels out_channels type")


class Call(ctypes.Structure):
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
    shared_bytes = _LEAST_SHARED_BYTES if architecture.portable else architecture.shared_bytes
    constants = f"bool kHasWgmma = {has_wgmma}", f"int kSharedBytes = {shared_bytes}"
    definition = f"struct Kernel {{{''.join(f' static constexpr {it};' for it in constants)} }};"
    return Kernel(
        id=f"voxel_conv-{target}",
        target=target,
        define=("Kernel", definition),
        launcher="Voxel<{}>",
        files=("ops/voxel/voxel.cuh",),
        hints=Hints(unused=unused_headers(architecture, not architecture.has_tma), alone=True),
    )
