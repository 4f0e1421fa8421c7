"""A user's function that convolves, or computes a convolution's gradient."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.conv_geometry import GEOMETRY, Conv
from pytest_cutlass.oracle.conv_survey import default_shapes
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.oracle.problem import Edge, Tiling, spell_setting
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.candidate import Candidate
from pytest_cutlass.subjects.tensors import view

if TYPE_CHECKING:
    from torch import Tensor

_QUICK_FLOPS = {"cpu": 2**28, "cuda": 2**32}
"""A problem with more is left to nightly."""


@dataclass(frozen=True, kw_only=True)
class ConvCandidate(Candidate[Conv]):
    channels_last: bool
    """In memory. A tensor's shape has channels second either way, as in torch."""
    declared: Mapping[str, Shape]
    """The one "filter", or the one value of a setting, that it is written for."""

    @property
    def variant(self) -> str:
        declared = map(spell_setting, self.declared, self.declared.values())
        return "-".join([super().variant, *["channelslast"] * self.channels_last, *declared])

    @property
    def tiling(self) -> Tiling:
        unnamed = (name for name in GEOMETRY if name not in self.parameters)
        neutral = {name: getattr(self.operation, name) for name in unnamed}
        return replace(super().tiling, fixed={**neutral, **self.declared})

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        for level, problem, options, expect in default_shapes(self.operation):
            if (fitted := self.fitted(problem)).excess:
                continue
            is_slow = fitted.flops > _QUICK_FLOPS[self.device]
            yield Level.NIGHTLY if is_slow else level, Edge(fitted, options, expect)

    def timed_problem(self, shape: str) -> Conv:
        settings = {name: it for name, it in self.declared.items() if name in GEOMETRY}
        problem = self.operation.parse(shape, **settings)
        if problem.why_invalid:
            raise BadInput(f"{shape}: {problem.why_invalid}")
        if (nearest := self.fitted(problem)) != problem:
            raise BadInput(f"the function cannot take {shape}; try {nearest.shape_text}")
        return problem

    def fitted(self, problem: Conv) -> Conv:
        (*pixels, c), (k, *taps) = problem.image, problem.filters
        c, k = map(round_up, (c, k), (self.step[axis] for axis in problem.channel_axes))
        return replace(problem, image=(*pixels, c), filters=(k, *taps)).under(self.tiling.fixed)

    def storage(self, problem: Conv, options: Options) -> Storage:
        """Padding follows each pixel if channels are last, and otherwise each row of pixels."""
        axes = range(problem.rank + 2)
        in_memory = list(axes) if self.channels_last else [0, axes[-1], *axes[1:-1]]

        def lay_out(name: str, role: str) -> Strided:
            shape = tuple(getattr(problem.tensors, role)[axis] for axis in in_memory)
            step = self.step[problem.channel_axes[role == "y"]] if self.channels_last else 1
            format, pad = getattr(self.contract, name), options.padding(name)
            place = Strided.row_major(format, shape, step, pad)
            return place.permuted([in_memory.index(axis) for axis in problem.order])

        a, b, c, d = map(lay_out, "abcd", problem.roles + problem.roles[2])
        return Storage(a, b, c, d)

    def offer(
        self, problem: Conv, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> dict[str, Any]:
        matrices = self.storage(problem, options).matrices
        places = {name: each.permuted(problem.torch_order) for name, each in matrices.items()}
        offered = {name: view(buffer, places[name]) for name, buffer in tensors.items()}
        settings = {name: getattr(problem, name) for name in GEOMETRY}
        return {**offered, **settings, "shape": places["d"].shape}

    def explain_shape(self, shape: list[int]) -> str:
        return f"{shape}; every shape has channels second, whatever the memory format"
