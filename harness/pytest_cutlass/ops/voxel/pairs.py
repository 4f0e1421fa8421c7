"""gather_scatter: for each tap, gather its inputs, multiply, and add to its outputs."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from pytest_cutlass.ops.precision import narrows_convolutions, narrows_products
from pytest_cutlass.ops.voxel.grid import VoxelGrid, offsets

_SITES_AT_ONCE = 2**22


class TapPairs(NamedTuple):
    """Neither side repeats a row, so the sums are the same on every run."""

    tap: int
    inputs: Tensor
    outputs: Tensor


def find_pairs(
    source: VoxelGrid, target: VoxelGrid, kernel_size: int, stride: int
) -> Iterator[TapPairs]:
    """Yield the taps that have pairs. Each voxel of the smaller grid looks for its partners."""
    if not (voxels := min(len(source), len(target))):
        return
    taps = torch.cartesian_prod(*[offsets(kernel_size, source.device)] * 3)[:, None]
    batches = source._coords.shape[1] - 3  # a batch index has no offset and no stride
    taps = torch.constant_pad_nd(taps, (batches, 0))
    strides = taps.new_tensor([1] * batches + [stride] * 3)
    from_target, at_once = len(target) == voxels, max(_SITES_AT_ONCE // voxels, 1)
    for first in range(0, len(taps), at_once):
        some = taps[first : first + at_once]
        if from_target:
            found, rows = source._index.find(strides * target._coords.long() + some)
        else:
            scaled = source._coords - some
            found, rows = target._index.find(scaled // strides)
            found &= (scaled % strides == 0).all(-1)
        counts = found.sum(1).tolist()
        sides = [torch.split(it, counts) for it in (rows[found], found.nonzero()[:, 1].clone())]
        for tap, (partners, own) in enumerate(zip(*sides, strict=True), first):
            if len(own):
                yield TapPairs(tap, *((partners, own) if from_target else (own, partners)))


def convolve(pairs: list[TapPairs], features: Tensor, weights: Tensor, rows: int) -> Tensor:
    """[rows, Cout]. 16-bit types are multiplied and added as float32, and rounded once."""
    by_tap = _widened(weights).flatten(2).permute(2, 1, 0).contiguous()
    output = by_tap.new_zeros(rows, len(weights))
    with torch.autocast(features.device.type, enabled=False):
        for tap, inputs, outputs in pairs:
            output.index_add_(0, outputs, _widened(features.index_select(0, inputs)) @ by_tap[tap])
    return output.to(features.dtype)


def feature_gradient(pairs: list[TapPairs], upstream: Tensor, weights: Tensor, rows: int) -> Tensor:
    reverse = [TapPairs(tap, outputs, inputs) for tap, inputs, outputs in pairs]
    return convolve(reverse, upstream, weights.transpose(0, 1), rows)


def weight_gradient(pairs: list[TapPairs], upstream: Tensor, features: Tensor, size: int) -> Tensor:
    upstream, wide = _widened(upstream), _widened(features)
    by_tap = wide.new_zeros(size**3, upstream.shape[1], features.shape[1])
    with torch.autocast(features.device.type, enabled=False):
        for tap, inputs, outputs in pairs:
            by_tap[tap] = upstream.index_select(0, outputs).T @ wide.index_select(0, inputs)
    return torch.unflatten(by_tap.permute(1, 2, 0), 2, (size,) * 3).to(features.dtype)


def _widened(tensor: Tensor) -> Tensor:
    """To float64 where torch would narrow a float32 product, and may not narrow a convolution."""
    is_narrowed = tensor.dtype == torch.float32 and narrows_products(tensor.device)
    if is_narrowed and not narrows_convolutions(tensor.device):
        return tensor.double()
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
