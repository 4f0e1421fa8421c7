"""A user's function that convolves over voxels."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Self, cast

from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.deferred import Tensor, Tensors, torch
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import between, within
from pytest_cutlass.families.sizes import BORDERS
from pytest_cutlass.families.voxel.problem import Outputs, VoxelConv
from pytest_cutlass.numerics.formats import S32, Bytes
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.subjects.candidate import Candidate, Declared
from pytest_cutlass.subjects.subject import Capability, Raised
from pytest_cutlass.subjects.tensors import view

COORDS = "coords", "out_coords"
DECLARABLE = "kernel_size", "stride"
_WHOLE_RANGE = [(133, 517, 261), (1031, 135, 259), (2053, 261, 37), (4099, 69, 131), (9001, 35, 33)]
"""Voxels, and channels in and out."""
_QUICK_ELEMENTS = 2**25
_Sizes = tuple[Annotated[int, between(1, 9)], ...]


class VoxelCandidate(Candidate[VoxelConv]):
    @classmethod
    def declared(cls, declared: Declared) -> Self:
        named, arguments = declared.parameters, declared.arguments
        offered: dict[str, tuple[Any, ...]] = {"scenes": (1,)}
        if "coords" not in named:
            raise BadInput(
                "the function must name `coords`, the voxels that the features belong to"
            )
        if "out_coords" not in named:
            if "stride" in named or "stride" in arguments:
                raise BadInput(
                    "with a stride the output has voxels of its own, so name `out_coords`"
                )
            offered["outputs"] = (Outputs.SAME,)
        usual = {"kernel_size": (3, 5, 7, 1), "stride": (1, 2) if "stride" in named else 1}
        for name, default in usual.items():
            with within(name):
                given = arguments.get(name, default)
                sizes = list(given) if isinstance(given, range) else given
                offered[name] = values.read(name, _Sizes, sizes)
        if len(set(offered["stride"])) > 1 and "stride" not in named:
            raise BadInput("it is declared for several strides, so name `stride`")
        with within("differentiable"):
            if values.read("differentiable", bool, arguments.get("differentiable", False)):
                contract = declared.contract
                if any(each.bits <= 8 for each in (contract.a, contract.b, contract.d)):
                    raise BadInput("torch has no gradients for 8-bit types")
                capabilities = declared.capabilities | Capability.DIFFERENTIABLE
                declared = replace(declared, capabilities=capabilities)
        return cls.of(declared, declared.step, offered=offered)

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        sizes, strides = map(self.tiling.offered.__getitem__, DECLARABLE)
        for edge in VoxelConv.edges_in_steps(replace(self.tiling, offered={})):
            if cast(VoxelConv, edge.problem).voxels == "far":  # too large a box for some
                yield Level.SMOKE, replace(edge, expect=Expect.EITHER)
            elif edge.expect is not Expect.REFUSE:
                yield Level.SMOKE, edge
            if cast(VoxelConv, edge.problem).kernel_size == 1:
                yield Level.SMOKE, edge.under({"kernel_size": sizes[0]}, {})
        for size, stride in itertools.product(sizes, strides):
            yield Level.SMOKE, Edge(VoxelConv("90of1024", 3, 5, size, stride, Outputs.MIXED))
        size = min(sizes, key=lambda each: abs(each - 3))
        rows = [(count, 3, 2) for count in BORDERS[1:]] + _WHOLE_RANGE
        rows += (row for count in BORDERS for row in ((5, count, 2), (5, 2, count)))
        for (count, cin, cout), stride in zip(rows, itertools.cycle(strides[::-1])):
            outputs = Outputs.SAME if stride == 1 else Outputs.MIXED
            problem = VoxelConv(f"{count}of{4 * count}", cin, cout, size, stride, outputs)
            expect = Expect.EITHER if max(cin, cout) > 2**15 else Expect.ACCEPT
            is_slow = self.fitted(problem).most_elements > _QUICK_ELEMENTS
            yield (
                Level.NIGHTLY if is_slow else Level.STANDARD,
                Edge(problem, Options(), expect, True),
            )

    def fitted(self, problem: VoxelConv) -> VoxelConv:
        _, n, k = self.tiling.step
        cin, cout = round_up(problem.in_channels, k), round_up(problem.out_channels, n)
        return replace(super().fitted(problem), in_channels=cin, out_channels=cout)

    def storage(self, problem: VoxelConv, options: Options) -> Storage:
        return problem.storage(self.contract, self.tiling.step, options)

    def pack(self, problem: VoxelConv, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        coords = {name: it for name, it in pack_coords(problem).items() if name in self.parameters}
        return super().pack(problem, options, inputs) | coords

    def offer(self, problem: VoxelConv, options: Options, tensors: Tensors) -> dict[str, Any]:
        return {"stride": problem.stride, **views(problem, self.storage(problem, options), tensors)}

    def explain_shape(self, shape: list[int]) -> str:
        rows = "out_coords" if "out_coords" in self.parameters else "coords"
        return f"[M, Cout] = {shape}, with a row for each of {rows}"

    def gradients(
        self, problem: VoxelConv, options: Options, tensors: Tensors, upstream: Tensor
    ) -> tuple[Tensor, ...]:
        offered = self._arguments(problem, options, tensors)

        def convolve(features: Tensor, weights: Tensor) -> Any:
            arguments = offered | {"features": features, "weights": weights}
            named = {name: arguments[name] for name in self.parameters}
            return self._call(named, settle=True)

        return differentiate(convolve, offered["features"], offered["weights"], upstream)


def pack_coords(problem: VoxelConv) -> dict[str, Bytes]:
    sets = zip(COORDS, problem.geometry, strict=False)
    return {name: Strided.row_major(S32, each.shape).encode(each) for name, each in sets}


def views(problem: VoxelConv, storage: Storage, tensors: Tensors) -> dict[str, Tensor]:
    sets = zip(COORDS, problem.geometry, strict=False)
    places = storage.matrices | {name: Strided.row_major(S32, each.shape) for name, each in sets}
    return {name: view(buffer, places[name]) for name, buffer in tensors.items()}


def differentiate(
    convolve: Callable[..., Any], features: Tensor, weights: Tensor, upstream: Tensor
) -> tuple[Tensor, ...]:
    operands = [each.detach().requires_grad_() for each in (features, weights)]
    output = convolve(*operands)
    try:
        return torch.autograd.grad(output, operands, upstream)
    except Exception as error:
        raise Raised(f"its backward pass raised {type(error).__name__}: {error}") from None
