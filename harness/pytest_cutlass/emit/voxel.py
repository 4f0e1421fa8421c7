"""Our own voxel kernels, as one library a target. Mirrors `voxel.cuh`."""

import ctypes
import enum
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.kernel import Kernel, Launcher
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.oracle.voxel_conv import VoxelConv
from pytest_cutlass.toolchain.unit import Hints

LEAF_WORDS = 16
SLAB_ROWS = 64
SLABS = 4
TILE_ROWS = SLABS * SLAB_ROWS
CHUNK = 32
"""Both channel counts are multiples of it."""
MOST_COLUMNS = 128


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


@dataclass(frozen=True)
class VoxelKernel(Kernel[VoxelConv]):
    problem_type = VoxelConv

    @property
    def id(self) -> str:
        return f"{VoxelConv.operation}-{self.target}"

    @property
    def has_wgmma(self) -> bool:
        return self.target is Target.SM90

    @property
    def hints(self) -> Hints:
        return super().hints._replace(alone=True)

    @property
    def launcher(self) -> Launcher:
        return Launcher("Voxel<{}>", ("ops/voxel/voxel.cuh",))

    def emit(self) -> tuple[str, str]:
        flag = f"static constexpr bool kHasWgmma = {str(self.has_wgmma).lower()};"
        return "Kernel", f"struct Kernel {{ {flag} }};"

    @property
    def tiling(self) -> Tiling:
        tile, step = MNK(TILE_ROWS, MOST_COLUMNS, CHUNK), MNK(1, CHUNK, CHUNK)
        return Tiling(tile, step, (1, 1), stages=5, wave=self.architecture.sm_count)

    def call(self, problem: VoxelConv, options: Options, addresses: Mapping[str, int]) -> Call:
        """Enough to ask whether a product accepts the problem. `ops` makes the calls that run."""
        return Call(
            topology=Topology(kernel_size=problem.kernel_size, stride=problem.stride),
            operands=Operands(in_channels=problem.in_channels, out_channels=problem.out_channels),
        )
