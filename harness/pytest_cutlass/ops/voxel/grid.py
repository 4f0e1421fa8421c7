"""A set of voxels, and the set that a convolution reaches from it."""

from functools import cached_property

import torch
from torch import Tensor

from pytest_cutlass.ops.arguments import listed, plain
from pytest_cutlass.ops.voxel.index import LEAST, MOST, SortedIndex
from pytest_cutlass.ops.voxel.kernels import kernels_for
from pytest_cutlass.ops.voxel.leaves import Leaves

MOST_VOXELS = 100_000_000
_DTYPES = torch.int32, torch.int64, torch.int16, torch.int8, torch.uint8


class VoxelGrid:
    """The voxels at `coords`, an integer tensor [N, 3] of distinct x, y and z in int32's range.

    With [N, 4], the first column is a batch index, and voxels with different ones are never
    neighbours. Row i of any features on this grid belongs to `coords[i]`. The grid lives on their
    device.
    """

    def __init__(self, coords: Tensor) -> None:
        coords = plain(coords)
        if coords.dtype not in _DTYPES:
            raise TypeError(f"coordinates are one of {listed(_DTYPES)}, and not {coords.dtype}")
        if coords.ndim != 2 or coords.shape[1] not in (3, 4):
            raise ValueError(
                "coordinates are [N, 3], or [N, 4] with a batch index first,"
                f" and these are {list(coords.shape)}"
            )
        if len(coords) > MOST_VOXELS:
            raise ValueError(f"{len(coords):,} voxels are past the limit of {MOST_VOXELS:,}")
        self._coords = coords.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
        if coords.dtype != torch.int32 and not self._coords.long().equal(coords.long()):
            raise ValueError(f"a coordinate is outside int32's range, {LEAST} to {MOST}")
        kernels = kernels_for(coords.device)
        self._leaves = Leaves(kernels, self._coords) if kernels and len(self) else None
        if (row := (self._leaves or self._index).duplicate) is not None:
            site = self._coords[row]
            first, second = (self._coords == site).all(1).nonzero()[:2, 0].tolist()
            raise ValueError(
                f"duplicate coordinates: rows {first} and {second} are both {site.tolist()}"
            )

    @property
    def coords(self) -> Tensor:
        """A copy, as int32."""
        return self._coords.clone()

    @property
    def device(self) -> torch.device:
        return self._coords.device

    def __len__(self) -> int:
        return self._coords.shape[0]

    def __repr__(self) -> str:
        return f"<VoxelGrid of {len(self):,} voxels on {self.device}>"

    def __reduce__(self) -> tuple[type, tuple[Tensor]]:
        """A copy is built anew, since the leaves hold addresses."""
        return VoxelGrid, (self._coords,)

    @cached_property
    def _index(self) -> SortedIndex:
        return SortedIndex(self._coords)


def offsets(kernel_size: int, device: torch.device) -> Tensor:
    """Along one axis: each tap, less the padding."""
    return torch.arange(kernel_size, device=device) - (kernel_size - 1) // 2


def reached(source: VoxelGrid, kernel_size: int, stride: int) -> VoxelGrid:
    """Every output that has an input, ordered by its columns. One axis at a time is enough."""
    sites = source._coords.long()
    for axis in range(-3, 0):
        scaled = sites[:, axis, None] - offsets(kernel_size, source.device)
        rows, taps = (scaled % stride == 0).nonzero().unbind(1)
        sites = sites[rows]
        sites[:, axis] = scaled[rows, taps] // stride
        if not sites.equal(sites.int().long()):
            raise ValueError("an output would lie outside int32's range; give a `target`")
        sites = sites[SortedIndex(sites).distinct]
    return VoxelGrid(sites)
