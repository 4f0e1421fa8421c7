"""Tensors in managed memory, and the prefetch of their tiles."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import SupportsIndex

import torch
from torch import Tensor

from pytest_cutlass.executors.cuda import managed
from pytest_cutlass.executors.cuda.device import DriverError
from pytest_cutlass.ops.arguments import plain
from pytest_cutlass.ops.prefetch_plan import extents_of, prefetch_ranges


def managed_empty(shape: Iterable[SupportsIndex], *, dtype: torch.dtype | None = None) -> Tensor:
    """Like `torch.empty` on the current GPU, in managed memory. It is freed with its last view."""
    extents, dtype = extents_of(shape), torch.empty((), dtype=dtype).dtype
    size = math.prod(extents) * dtype.itemsize
    if size >= 2**63:
        raise ValueError(f"a tensor of shape {extents} has more bytes than torch can count")
    if not torch.cuda.is_available():
        raise RuntimeError(f"managed memory needs a GPU, and torch {torch.__version__} finds none")
    with _runtime_errors(f"allocate {size:,} bytes of managed memory"):
        memory = managed.allocate(max(size, dtype.itemsize))  # the driver refuses a size of 0
    return memory.view(dtype)[: math.prod(extents)].view(extents)


def prefetch_tiles(
    tensor: Tensor,
    tile_size: SupportsIndex,
    first_tile: SupportsIndex,
    tile_count: SupportsIndex,
    *,
    channels_first: bool = False,
    device: torch.device | str | int | None = None,
) -> list[tuple[int, int]]:
    """Queue a prefetch of each of the tensor's `prefetch_ranges`, and return those.

    `tensor` is contiguous and in managed memory. The prefetches go to `device`, by default the
    current GPU, on its current stream. A span without bytes queues nothing.
    """
    plain(tensor)
    if not tensor.is_contiguous():
        raise ValueError(
            f"the tensor must be contiguous, and has strides {tensor.stride()} for the shape"
            f" {tuple(tensor.shape)}; if it is a permuted view, pass it in the order of its memory"
        )
    tiles = tile_size, first_tile, tile_count
    ranges = prefetch_ranges(tensor.shape, tensor.itemsize, *tiles, channels_first=channels_first)
    address = tensor.data_ptr()
    with _runtime_errors("prefetch"):
        if tensor.numel() and not (torch.cuda.is_available() and managed.is_managed(address)):
            raise ValueError("the tensor is not in managed memory; make it with ops.managed_empty")
        if ranges:
            stream = torch.cuda.current_stream(device)
            if skip_reason := managed.skip_reason(stream.device.index):
                raise RuntimeError(skip_reason)
            managed.prefetch(address, ranges, stream)
    return ranges


@contextlib.contextmanager
def _runtime_errors(action: str) -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        raise RuntimeError(f"the driver cannot {action}: {error}") from None
