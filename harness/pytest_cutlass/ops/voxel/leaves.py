"""A grid's leaves on a GPU. `grid.cuh` describes them."""

import ctypes

import torch
from torch import Tensor

from pytest_cutlass.ops.kernels import Loaded
from pytest_cutlass.ops.voxel import abi
from pytest_cutlass.ops.voxel.abi import Call, Job


class Leaves:
    """Waits for the GPU once."""

    def __init__(self, kernels: Loaded, coords: Tensor) -> None:
        """`coords` are contiguous int32 [N, 3] or [N, 4], with N > 0."""
        if coords.shape[1] == 3:
            coords = torch.constant_pad_nd(coords, (1, 0))
        voxels, census = coords.shape[0], abi.Census()
        call = Call(Job.CENSUS, census=ctypes.addressof(census))
        self.grid, work = call.topology.source, call.construction
        self.grid.coords, self.grid.voxels = coords.data_ptr(), voxels
        work.claim_bits = _table_bits(voxels)
        codes = dict.fromkeys(("codes", "sorted_codes"), 2 * voxels)
        _scratch = kernels.allocate(work, claims=(2 << work.claim_bits) + 2, heads=voxels, **codes)
        kernels.run(call)
        self.duplicate = None if census.duplicate < 0 else census.duplicate
        """A row whose coordinates another has too. There is no grid then."""
        if self.duplicate is not None:
            return

        self.grid.leaves = count = census.last_leaf + 1
        self.grid.slot_count = slots = 1 << _table_bits(count)
        words = 2 * abi.LEAF_WORDS * count
        tables = kernels.allocate(self.grid, slots=abi.SLOT_WORDS * slots, words=words, rows=voxels)
        self._memory = coords, tables
        call.job = Job.GRID
        kernels.run(call)


def _table_bits(count: int) -> int:
    """Of a hash table that is at most half full."""
    return 1 + (count - 1).bit_length()
