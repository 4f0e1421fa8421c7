"""The topology of one convolution, and its execution."""

import operator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.ops.arguments import listed, plain, value_errors
from pytest_cutlass.ops.precision import narrows_convolutions
from pytest_cutlass.ops.voxel import abi, pairs
from pytest_cutlass.ops.voxel.abi import MOST_KERNEL_SIZE
from pytest_cutlass.ops.voxel.backends import IGEMMS, Backend, Request, choose, leaves_pay
from pytest_cutlass.ops.voxel.grid import VoxelGrid, reached
from pytest_cutlass.ops.voxel.kernels import kernels_for
from pytest_cutlass.ops.voxel.leaves import Tiles

_BACKENDS = {each.value: each for each in Backend}
_DTYPES = torch.float32, torch.float64, torch.float16, torch.bfloat16
_MOST_STRIDE = 2**16
_ALIGNMENT = 16  # bytes, of a cp.async


class ConvolutionPlan:
    """Which voxel of `source` each voxel of `target` reads with each tap. Build once, run often.

        y[o] = sum over taps t of weights[:, :, t] @ x[stride * o + t - (kernel_size - 1) // 2]

    Absent inputs count as zero. By default the target is every output that has an input, and
    `target=source` makes the convolution submanifold. `backend` is "auto", "wgmma_igemm",
    "pred_gather_igemm" or "gather_scatter". The two kernels multiply float32 as TF32, so "auto"
    takes one only while torch's setting for convolutions allows that, as it does by default.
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
        self._size = _count("kernel_size", kernel_size, MOST_KERNEL_SIZE)
        self._stride = _count("stride", stride, _MOST_STRIDE)
        with value_errors():
            self._backend = lookup("backend", str(backend), _BACKENDS)
        self._kernels = kernels_for(source.device)
        self._source = self._target = source
        self._choose()  # a broken limit is named before any work is done
        self._target = reached(source, self._size, self._stride) if target is None else target
        # The likely backend's part now. Another's is made when operands first need it.
        usual = self._choose()
        if usual is Backend.WGMMA_IGEMM:
            _ = self._tiles
        elif usual is Backend.GATHER_SCATTER:
            _ = self._pairs

    @property
    def source(self) -> VoxelGrid:
        return self._source

    @property
    def target(self) -> VoxelGrid:
        """Row i of an output belongs to `target.coords[i]`."""
        return self._target

    def execute(self, features: Tensor, weights: Tensor) -> Tensor:
        """From features [len(source), Cin] and weights [Cout, Cin, k, k, k], [len(target), Cout].

        Both get gradients under autograd.
        """
        types = plain(features).dtype, plain(weights).dtype
        if types[0] != types[1] and torch.is_autocast_enabled(features.device.type):
            features, weights = (it.to(torch.promote_types(*types)) for it in (features, weights))
        self._check(features, weights)
        if any(unpack_dual(each).tangent is not None for each in (features, weights)):  # type: ignore[no-untyped-call]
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
        if features.dtype != weights.dtype or features.dtype not in _DTYPES:
            found = f"{listed([features.dtype])} and {listed([weights.dtype])}"
            raise TypeError(f"features and weights share one of {listed(_DTYPES)}; got {found}")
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

    def _choose(self, *operands: Any) -> Backend:
        target = self._kernels.description.target if self._kernels else None
        leaves = self._target._leaves
        pay = leaves is not None and leaves_pay(leaves.grid.voxels, leaves.grid.leaves)
        chosen = choose(Request(target, self._size, self._stride, *operands), self._backend, pay)
        if self._backend is Backend.AUTO and not narrows_convolutions(self._source.device):
            return Backend.GATHER_SCATTER
        return chosen if leaves and self._source._leaves else Backend.GATHER_SCATTER

    def _forward(self, features: Tensor, weights: Tensor, output: Tensor | None = None) -> Tensor:
        """The suite gives a contiguous `output` of its own, which lies between guards."""
        out_channels, in_channels = weights.shape[:2]
        backend = self._choose(features.dtype == torch.float32, in_channels, out_channels)
        if backend is Backend.GATHER_SCATTER:
            result = pairs.convolve(self._pairs, features, weights, len(self._target))
            return result if output is None else output.copy_(result)
        assert self._kernels is not None
        features, weights = features.resolve_neg().contiguous(), weights.resolve_neg().contiguous()
        if features.data_ptr() % _ALIGNMENT:
            features = features.clone()
        if output is None:
            output = features.new_empty(len(self._target), out_channels)
        addresses = features.data_ptr(), weights.data_ptr(), output.data_ptr()
        operands = abi.Operands(*addresses, in_channels, out_channels)
        call = abi.Call(IGEMMS[backend].job, self._topology, operands=operands)
        if backend is Backend.WGMMA_IGEMM:
            call.tiles = self._tiles.tiles
        self._kernels.run(call)
        return output

    @cached_property
    def _topology(self) -> abi.Topology:
        source, target = self._source._leaves, self._target._leaves
        assert source and target  # noqa: PT018
        return abi.Topology(source.grid, target.grid, self._size, self._stride)

    @cached_property
    def _tiles(self) -> Tiles:
        assert self._kernels is not None
        return Tiles(self._kernels, self._topology)

    @cached_property
    def _pairs(self) -> list[pairs.TapPairs]:
        if self._source.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("the plan must first find its pairs: run this once before capturing")
        # Not as inference tensors, which a later backward pass could not save.
        with torch.inference_mode(False):
            return list(pairs.find_pairs(self._source, self._target, self._size, self._stride))


class _Convolution(torch.autograd.Function):
    """Whichever backend ran forward, gather_scatter runs backward."""

    @staticmethod
    def forward(context: Any, plan: ConvolutionPlan, features: Tensor, weights: Tensor) -> Tensor:
        context.plan = plan
        context.save_for_backward(features, weights)
        return plan._forward(features, weights)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        plan, (features, weights) = context.plan, context.saved_tensors
        _, of_features, of_weights = context.needs_input_grad
        found, rows = plan._pairs, len(features)
        return (
            None,
            pairs.feature_gradient(found, upstream, weights, rows) if of_features else None,
            pairs.weight_gradient(found, upstream, features, plan._size) if of_weights else None,
        )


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
