"""A grid's leaves and a plan's tiles, on a GPU. `grid.cuh` and `tiles.cuh` describe them."""

import ctypes

from torch import Tensor

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.ops.kernels import Loaded
from pytest_cutlass.ops.voxel import abi
from pytest_cutlass.ops.voxel.abi import Call, Job

_CROWDED = 200  # voxels a leaf
_WINDOW_BITS = {True: 16, False: 20}
"""Crowded voxels are read often and gain little by sorting, so their windows must fit L2."""


class Leaves:
    """Waits for the GPU once."""

    def __init__(self, kernels: Loaded, coords: Tensor) -> None:
        """`coords` are contiguous int32 [N, 3], with N > 0."""
        voxels, census = coords.shape[0], abi.Census()
        call = Call(Job.CENSUS, census=ctypes.addressof(census))
        self.grid, work = call.topology.source, call.construction
        self.grid.coords, self.grid.voxels = coords.data_ptr(), voxels
        work.claim_count = _table_size(voxels)
        lists = dict.fromkeys(("heads", "codes", "sorted_heads", "sorted_codes"), voxels)
        _scratch = kernels.allocate(work, claims=2 * work.claim_count + 2, **lists)
        kernels.run(call)
        self.duplicate = None if census.duplicate < 0 else census.duplicate
        """A row whose coordinates another has too. There is no grid then."""
        if self.duplicate is not None:
            return

        self.grid.leaves = count = census.last_leaf + 1
        self.grid.slot_count = slots = _table_size(count)
        words = 2 * abi.LEAF_WORDS * count
        tables = kernels.allocate(self.grid, slots=4 * slots, words=words, rows=voxels)
        self._memory = coords, tables
        call.job = Job.GRID
        kernels.run(call)


class Tiles:
    def __init__(self, kernels: Loaded, topology: abi.Topology) -> None:
        voxels, taps = topology.target.voxels, topology.kernel_size**3
        count, source = ceil_div(voxels, abi.TILE_ROWS), topology.source
        call = Call(Job.TILES, topology)
        self.tiles, sorting = call.tiles, call.sorting
        self.tiles.blocks = min(count * abi.SLABS, kernels.sm_count)
        sorting.window_bits = _WINDOW_BITS[source.voxels > _CROWDED * source.leaves]
        _scratch = kernels.allocate(sorting, near=voxels, keys=voxels, sorted_keys=voxels)
        self._memory = kernels.allocate(
            self.tiles,
            outputs=count * abi.TILE_ROWS,
            inputs=count * abi.TILE_ROWS * taps,
            live=count * ceil_div(taps, 32) * abi.SLABS,
            schedule=(count + self.tiles.blocks) * abi.SLABS,
        )
        kernels.run(call)


def _table_size(count: int) -> int:
    """A power of two, at most half full."""
    return 2 << (count - 1).bit_length()
