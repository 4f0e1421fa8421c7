"""A user's function that convolves, or computes a convolution's gradient."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, cast

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.shapes import round_up, spell_extents, spell_setting
from pytest_cutlass.core.terms import Level
from pytest_cutlass.core.values import per_axis, within
from pytest_cutlass.families.conv.geometry import GEOMETRY, Conv
from pytest_cutlass.families.conv.shapes import default_shapes
from pytest_cutlass.families.sizes import level_for_far
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.candidate import Candidate, Declared
from pytest_cutlass.subjects.tensors import view

DECLARABLE = {"filter": 1, **GEOMETRY}
"""What a function may be written for one value of, and the least of each."""
_MEMORY_FORMATS = {"contiguous_format": False, "channels_last": True, "channels_last_3d": True}
_QUICK_FLOPS = {False: 2**28, True: 2**32}
"""By whether the subject is on a GPU. A problem with more is left to nightly."""
_BRIEF_FLOPS = 2**34


@dataclass(frozen=True, kw_only=True)
class ConvCandidate(Candidate[Conv]):
    channels_last: bool
    """In memory. A tensor's shape has channels second either way, as in torch."""

    @classmethod
    def declared(cls, declared: Declared) -> Self:
        kind, only = declared.operation, {}
        for name, least in DECLARABLE.items():
            if (value := declared.arguments.get(name)) is not None:
                with within(name):
                    text = spell_extents(tuple(value)) if isinstance(value, tuple | list) else value
                    only[name] = per_axis(least, kind.rank).parse(text)
        step, channels_last = declared.step, declared.choice("memory_format", _MEMORY_FORMATS)
        details = ["channelslast"] if channels_last else []
        details += map(spell_setting, only, only.values())
        neutral = {x: getattr(kind, x) for x in GEOMETRY if x not in declared.parameters}
        other = {"memory_format": "contiguous_format" if channels_last else "channels_last"}
        fields: dict[str, Any] = {"channels_last": channels_last, "other_forms": (other,)}
        return cls.of(declared, step, details, neutral | only, **fields)

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        for level, edge in default_shapes(self.operation):
            edge = replace(edge, problem=self.fitted(cast(Conv, edge.problem)))
            most = _BRIEF_FLOPS if edge.is_brief else _QUICK_FLOPS[self.executor.is_gpu]
            level = Level.NIGHTLY if edge.problem.flops > most else level
            yield level_for_far(level, edge.problem), edge

    def fitted(self, problem: Conv) -> Conv:
        (*pixels, c), (k, *taps) = problem.image, problem.filters
        c, k = map(round_up, (c, k), (self.tiling.step[axis] for axis in problem.channel_axes))
        return replace(problem, image=(*pixels, c), filters=(k, *taps)).under(self.tiling.fixed)

    def storage(self, problem: Conv, options: Options) -> Storage:
        """Padding follows each pixel if channels are last, and otherwise each row of pixels."""
        axes = range(problem.rank + 2)
        in_memory = list(axes) if self.channels_last else [0, axes[-1], *axes[1:-1]]

        def lay_out(name: str, role: str) -> Strided:
            shape = tuple(getattr(problem.tensors, role)[axis] for axis in in_memory)
            step = self.tiling.step[problem.channel_axes[role == "y"]] if self.channels_last else 1
            format, pad = getattr(self.contract, name), options.padding(name)
            place = Strided.row_major(format, shape, step, pad)
            return place.permuted([in_memory.index(axis) for axis in problem.order])

        a, b, c, d = map(lay_out, "abcd", problem.roles + problem.roles[2])
        return Storage(a, b, c, d)

    def offer(self, problem: Conv, options: Options, tensors: Tensors) -> dict[str, Any]:
        matrices = self.storage(problem, options).matrices
        places = {name: each.permuted(problem.torch_order) for name, each in matrices.items()}
        offered = {name: view(buffer, places[name]) for name, buffer in tensors.items()}
        settings = {name: getattr(problem, name) for name in GEOMETRY}
        return {**offered, **settings, "shape": places["d"].shape}

    def explain_shape(self, shape: list[int]) -> str:
        return f"{shape}; every shape has channels second, whatever the memory format"
