"""A user's function that convolves over voxels."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.numerics.formats import S32, Bytes
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.oracle.voxel_conv import Outputs, VoxelConv
from pytest_cutlass.subjects.candidate import Candidate
from pytest_cutlass.subjects.protocol import Raised
from pytest_cutlass.subjects.tensors import view

if TYPE_CHECKING:
    from torch import Tensor

COORDS = "coords", "out_coords"
DECLARABLE = "kernel_size", "stride"


@dataclass(frozen=True, kw_only=True)
class VoxelCandidate(Candidate[VoxelConv]):
    offered: Mapping[str, tuple[Any, ...]]
    differentiable: bool

    @property
    def tiling(self) -> Tiling:
        return replace(super().tiling, offered=self.offered)

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        for edge in self.operation.edges(replace(self.tiling, offered={})):
            if cast(VoxelConv, edge.problem).voxels == "far":  # too large a box for some
                yield Level.SMOKE, replace(edge, expect=Expect.EITHER)
            elif edge.expect is not Expect.REFUSE:
                yield Level.SMOKE, edge
        for size, stride in itertools.product(*map(self.offered.__getitem__, DECLARABLE)):
            yield Level.SMOKE, Edge(VoxelConv("90of1024", 3, 5, size, stride, Outputs.MIXED))

    def timed_problem(self, shape: str) -> VoxelConv:
        problem = self.operation.parse(shape)
        nearest = self.fitted(problem)
        if nearest.shape_id != problem.shape_id:
            raise BadInput(f"the function cannot take {shape}; try {nearest.shape_text}")
        return nearest

    def fitted(self, problem: VoxelConv) -> VoxelConv:
        return replace(
            super().fitted(problem),
            in_channels=round_up(problem.in_channels, self.step.k),
            out_channels=round_up(problem.out_channels, self.step.n),
        )

    def storage(self, problem: VoxelConv, options: Options) -> Storage:
        return problem.storage(self.contract, self.step, options)

    def pack(self, problem: VoxelConv, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        coords = {name: it for name, it in pack_coords(problem).items() if name in self.parameters}
        return super().pack(problem, options, inputs) | coords

    def offer(
        self, problem: VoxelConv, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> dict[str, Any]:
        return {"stride": problem.stride, **views(problem, self.storage(problem, options), tensors)}

    def explain_shape(self, shape: list[int]) -> str:
        rows = "out_coords" if "out_coords" in self.parameters else "coords"
        return f"[M, Cout] = {shape}, with a row for each of {rows}"

    def gradients(
        self,
        problem: VoxelConv,
        options: Options,
        tensors: "Mapping[str, Tensor]",
        upstream: "Tensor",
    ) -> "tuple[Tensor, ...]":
        offered = self._arguments(problem, options, tensors)

        def convolve(features: "Tensor", weights: "Tensor") -> Any:
            arguments = offered | {"features": features, "weights": weights}
            named = {name: arguments[name] for name in self.parameters}
            return self._call(named, settle=True)

        return differentiate(convolve, offered["features"], offered["weights"], upstream)


def pack_coords(problem: VoxelConv) -> dict[str, Bytes]:
    sets = zip(COORDS, problem.geometry, strict=False)
    return {name: Strided.row_major(S32, each.shape).encode(each) for name, each in sets}


def views(
    problem: VoxelConv, storage: Storage, tensors: "Mapping[str, Tensor]"
) -> "dict[str, Tensor]":
    sets = zip(COORDS, problem.geometry, strict=False)
    places = storage.matrices | {name: Strided.row_major(S32, each.shape) for name, each in sets}
    return {name: view(buffer, places[name]) for name, buffer in tensors.items()}


def differentiate(
    convolve: Callable[..., Any], features: "Tensor", weights: "Tensor", upstream: "Tensor"
) -> "tuple[Tensor, ...]":
    import torch

    operands = [each.detach().requires_grad_() for each in (features, weights)]
    output = convolve(*operands)
    try:
        return torch.autograd.grad(output, operands, upstream)
    except Exception as error:
        raise Raised(f"its backward pass raised {type(error).__name__}: {error}") from None
