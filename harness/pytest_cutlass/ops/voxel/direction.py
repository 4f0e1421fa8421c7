"""The products of one topology: to a plan's target, or back to its source."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.ops.arguments import listed
from pytest_cutlass.ops.kernels import Loaded
from pytest_cutlass.ops.voxel import abi
from pytest_cutlass.ops.voxel.abi import PIECE, TYPES, Call, Job

DTYPE_NAMES = {
    each: listed([each]) for each in (torch.float32, torch.float64, torch.float16, torch.bfloat16)
}

_CROWDED = 200  # voxels a leaf
_WINDOW_BITS = {True: 15, False: 18}
"""Crowded voxels are read often and gain little by sorting, so their windows must fit L2."""


@dataclass
class Direction(abc.ABC):
    topology: abi.Topology

    @property
    @abc.abstractmethod
    def tiles(self) -> abi.Tiles: ...

    @abc.abstractmethod
    def launch(self, call: Call, operands: Sequence[Tensor]) -> None:
        """`operands` are the features, weights and output that the call points to."""

    def convolve(
        self, job: Job, features: Tensor, weights: Tensor, output: Tensor | None = None
    ) -> Tensor:
        """The weights are the plan's in either direction."""
        channels = weights.shape[:2] if self.topology.is_transposed else weights.shape[1::-1]
        if output is None:
            output = features.new_empty(self.topology.target.voxels, channels[1])
        self._run(job, (in_pieces(features), weights.resolve_neg().contiguous(), output), channels)
        return output

    def weight_gradient(self, features: Tensor, weights: Tensor, upstream: Tensor) -> Tensor:
        gradient = weights.new_empty(weights.shape)
        tensors = in_pieces(features), gradient, in_pieces(upstream)
        self._run(Job.WEIGHT_GRADIENT, tensors, weights.shape[1::-1])
        return gradient

    def _run(self, job: Job, tensors: Sequence[Tensor], channels: Sequence[int]) -> None:
        kind = TYPES.index(DTYPE_NAMES[tensors[0].dtype])
        operands = abi.Operands(*map(Tensor.data_ptr, tensors), *channels, kind)
        call = Call(job, self.topology, operands=operands)
        if job is not Job.LEAF_PRODUCT:
            call.tiles = self.tiles
        self.launch(call, tensors)


@dataclass
class OnGpu(Direction):
    kernels: Loaded

    @cached_property
    def tiles(self) -> abi.Tiles:
        """`tiles.cuh` describes them."""
        kernels, call = self.kernels, Call(Job.TILES, self.topology)
        refuse_capture(kernels.device)
        voxels, taps = self.topology.target.voxels, self.topology.kernel_size**3
        count, source = ceil_div(voxels, abi.TILE_ROWS), self.topology.source
        tiles: abi.Tiles = call.tiles
        tiles.blocks = min(count * abi.SLABS, kernels.sm_count)
        call.sorting.window_bits = _WINDOW_BITS[source.voxels > _CROWDED * source.leaves]
        _scratch = kernels.allocate(call.sorting, near=voxels, keys=voxels, sorted_keys=voxels)
        self._memory = kernels.allocate(
            tiles,
            outputs=count * abi.TILE_ROWS,
            inputs=count * abi.TILE_ROWS * taps,
            live=count * ceil_div(taps, 32) * abi.SLABS,
            schedule=(count + tiles.blocks) * abi.SLABS,
        )
        kernels.run(call)
        return tiles

    def launch(self, call: Call, operands: Sequence[Tensor]) -> None:
        self.kernels.run(call)

    def transposed(self, is_symmetric: bool) -> "OnGpu":
        """A symmetric topology is its own transpose, and so lends its tiles."""
        back = OnGpu(self.topology.transposed, self.kernels)
        if is_symmetric:
            back.tiles = self.tiles
        return back


def refuse_capture(device: torch.device) -> None:
    """What a plan keeps must not depend on a graph's replay."""
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("the plan must first find its pairs: run this once before capturing")


def in_pieces(rows: Tensor) -> Tensor:
    """Contiguous and aligned, with each row padded with zeros to whole pieces."""
    if lacking := -rows.shape[1] % (PIECE // rows.itemsize):
        rows = torch.constant_pad_nd(rows, (0, lacking))
    rows = rows.resolve_neg().contiguous()
    return rows.clone() if rows.data_ptr() % PIECE else rows
