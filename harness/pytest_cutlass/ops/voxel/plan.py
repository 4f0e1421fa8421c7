"""The topology of one convolution, and its execution."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.ops.arguments import listed, strided, value_errors
from pytest_cutlass.ops.precision import narrows_convolutions
from pytest_cutlass.ops.voxel import abi, pairs
from pytest_cutlass.ops.voxel.abi import MOST_KERNEL_SIZE
from pytest_cutlass.ops.voxel.backends import IGEMMS, Backend, Request, choose
from pytest_cutlass.ops.voxel.direction import DTYPE_NAMES, OnGpu, in_pieces, refuse_capture
from pytest_cutlass.ops.voxel.grid import VoxelGrid, reached
from pytest_cutlass.ops.voxel.kernels import kernels_for

_BACKENDS = {each.value: each for each in Backend}
_MOST_STRIDE = 2**16
_CROWDED = 100  # voxels a leaf, from which pred_gather_igemm beats mma_igemm on an H100


class ConvolutionPlan:
    """Which voxel of `source` each voxel of `target` reads with each tap. Build once, run often.

        y[o] = sum over taps t of weights[:, :, t] @ x[stride * o + t - (kernel_size - 1) // 2]

    Absent inputs count as zero. By default the target is every output that has an input, and
    `target=source` makes the convolution submanifold. `backend` is "auto", "wgmma_igemm",
    "mma_igemm", "pred_gather_igemm" or "gather_scatter". The three kernels multiply float32 as
    TF32, so "auto" gives it to them only while torch's setting for convolutions allows that, as it
    does by default.
    """

    def __init__(
        self,
        source: VoxelGrid,
        kernel_size: int,
        stride: int = 1,
        target: VoxelGrid | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        for name, grid in ("source", source), ("target", source if target is None else target):
            if not isinstance(grid, VoxelGrid):
                raise TypeError(f"`{name}` is a {type(grid).__name__}; give VoxelGrid(coords)")
            if grid.device != source.device:
                raise ValueError(
                    f"the source is on {source.device}, and the target on {grid.device}"
                )
            if grid._coords.shape[1] != source._coords.shape[1]:
                raise ValueError("only one of the source and the target has a batch index")
        self._size = _count("kernel_size", kernel_size, MOST_KERNEL_SIZE)
        self._stride = _count("stride", stride, _MOST_STRIDE)
        with value_errors():
            self._backend = lookup("backend", str(backend), _BACKENDS)
        self._kernels = kernels_for(source.device)
        self._source = self._target = source
        self._choose(torch.float32)  # a broken limit is named before any work is done
        self._target = reached(source, self._size, self._stride) if target is None else target
        # The likely backend's part now. Another's is made when operands first need it.
        usual = self._choose(torch.float32)
        if usual is Backend.GATHER_SCATTER:
            _ = self._pairs
        elif usual is not Backend.PRED_GATHER_IGEMM:
            _ = self._forth.tiles

    @property
    def source(self) -> VoxelGrid:
        return self._source

    @property
    def target(self) -> VoxelGrid:
        """Row i of an output belongs to `target.coords[i]`."""
        return self._target

    def execute(self, features: Tensor, weights: Tensor) -> Tensor:
        """From features [len(source), Cin] and weights [Cout, Cin, k, k, k], [len(target), Cout].

        Both get gradients under autograd. Autocast narrows them, as it does for `conv3d`.
        """
        features, weights = strided(features), strided(weights)
        if torch.is_autocast_enabled(device := self._source.device.type):
            narrow = torch.get_autocast_dtype(device)
            features, weights = (
                it.to(narrow) if it.is_floating_point() and it.dtype != torch.float64 else it
                for it in (features, weights)
            )
        self._check(features, weights)
        if forward_ad._current_level >= 0:  # torch's own functions carry tangents
            return pairs.convolve(self._pairs, features, weights, len(self._target))
        if torch.is_grad_enabled() and (features.requires_grad or weights.requires_grad):
            output: Tensor = _Convolution.apply(self, features, weights)  # type: ignore[no-untyped-call]
            return output
        return self._forward(features, weights)

    def __repr__(self) -> str:
        return (
            f"<ConvolutionPlan from {len(self._source):,} to {len(self._target):,} voxels,"
            f" kernel size {self._size}, stride {self._stride}, backend {self._backend}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is built anew, since the tiles hold addresses."""
        return _rebuild, (self._source, self._size, self._stride, self._target, str(self._backend))

    def _check(self, features: Tensor, weights: Tensor) -> None:
        voxels, device, cube = len(self._source), self._source.device, (self._size,) * 3
        if features.dtype != weights.dtype or features.dtype not in DTYPE_NAMES:
            found = f"{listed([features.dtype])} and {listed([weights.dtype])}"
            raise TypeError(f"features and weights share one of {listed(DTYPE_NAMES)}; got {found}")
        if features.device != device or weights.device != device:
            found = f"features are on {features.device}, and weights on {weights.device}"
            raise ValueError(f"the plan is on {device}; {found}")
        if features.ndim != 2 or features.shape[0] != voxels:
            raise ValueError(
                f"features are [{voxels}, Cin], a row for each voxel of the source;"
                f" got {list(features.shape)}"
            )
        if weights.shape[1:] != (features.shape[1], *cube):
            raise ValueError(
                f"weights are [Cout, Cin, k, k, k], with Cin = {features.shape[1]} and"
                f" k = {self._size}; got {list(weights.shape)}"
            )

    def _choose(self, dtype: torch.dtype, *channels: int) -> Backend:
        target = self._kernels.description.target if self._kernels else None
        request = Request(target, self._size, self._stride, DTYPE_NAMES[dtype], *channels)
        leaves = self._target._leaves
        is_crowded = leaves is not None and leaves.grid.voxels > _CROWDED * leaves.grid.leaves
        chosen = choose(request, self._backend, is_crowded)
        is_exact = dtype == torch.float32 and not narrows_convolutions(self._source.device)
        if is_exact and self._backend is Backend.AUTO:
            return Backend.GATHER_SCATTER
        return chosen if leaves and self._source._leaves else Backend.GATHER_SCATTER

    def _forward(self, features: Tensor, weights: Tensor, output: Tensor | None = None) -> Tensor:
        """The suite gives a contiguous `output` of its own, which lies between guards."""
        out_channels, in_channels = weights.shape[:2]
        if igemm := IGEMMS.get(self._choose(features.dtype, in_channels, out_channels)):
            return self._forth.convolve(igemm.job, features, weights, output)
        result = pairs.convolve(self._pairs, features, weights, len(self._target))
        return result if output is None else output.copy_(result)

    def _backward(
        self, features: Tensor, weights: Tensor, upstream: Tensor, wanted: tuple[bool, bool]
    ) -> list[Tensor | None]:
        """A gradient that is to have one of its own comes from torch's functions."""
        igemm = IGEMMS.get(self._choose(features.dtype, *weights.shape[:2]))  # of the way back
        if igemm and not torch.is_grad_enabled():
            upstream = in_pieces(upstream)
            gradients: tuple[Callable[[], Tensor], ...] = (
                lambda: self._back.convolve(igemm.job, upstream, weights),
                lambda: self._forth.weight_gradient(features, weights, upstream),
            )
        else:
            gradients = (
                lambda: pairs.feature_gradient(self._pairs, upstream, weights, len(features)),
                lambda: pairs.weight_gradient(self._pairs, upstream, features, self._size),
            )
        return [
            each() if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True)
        ]

    @cached_property
    def _forth(self) -> OnGpu:
        source, target = self._source._leaves, self._target._leaves
        assert self._kernels and source and target  # noqa: PT018
        topology = abi.Topology(source.grid, target.grid, self._size, self._stride)
        return OnGpu(topology, self._kernels)

    @cached_property
    def _back(self) -> OnGpu:
        is_symmetric = self._source is self._target and self._stride == 1 and self._size % 2 == 1
        return self._forth.transposed(is_symmetric)

    @cached_property
    def _pairs(self) -> list[pairs.TapPairs]:
        refuse_capture(self._source.device)
        # Not as inference tensors, which a later backward pass could not save.
        with torch.inference_mode(False):
            return list(pairs.find_pairs(self._source, self._target, self._size, self._stride))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, plan: ConvolutionPlan, features: Tensor, weights: Tensor) -> Tensor:
        context.plan = plan
        context.save_for_backward(features, weights)
        return plan._forward(features, weights)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[1:]
        return None, *context.plan._backward(*context.saved_tensors, upstream, wanted)


def _rebuild(source: VoxelGrid, size: int, stride: int, target: VoxelGrid, backend: str) -> Any:
    return ConvolutionPlan(source, size, stride, target, backend=backend)


def _count(name: str, value: Any, most: int) -> int:
    """One number, or the same one for each axis."""
    each = list(value) if isinstance(value, tuple | list) and len(value) == 3 else [value]
    try:
        first, *others = map(operator.index, each)
    except TypeError:
        raise TypeError(f"`{name}` is a whole number, and not {value!r}") from None
    if not 1 <= first <= most or any(other != first for other in others):
        raise ValueError(
            f"`{name}` is from 1 to {most:,}, and the same on each axis; got {value!r}"
        )
    return first
