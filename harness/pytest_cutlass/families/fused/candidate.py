"""A user's function that pads and transforms its second operand as it multiplies."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import within
from pytest_cutlass.families.fused.problem import FusedGemm
from pytest_cutlass.families.gemm.candidate import GemmCandidate
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.shapes import far_shapes
from pytest_cutlass.families.sizes import BORDERS, level_for_far
from pytest_cutlass.numerics.transforms import Transform
from pytest_cutlass.ops.fused_kernel import Pad
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.candidate import Declared


class FusedCandidate(GemmCandidate):
    @classmethod
    def declared(cls, declared: Declared) -> Self:
        named, arguments = declared.parameters, declared.arguments
        with within("transform"):
            names = [name or Transform.NONE for name in values.as_list(arguments.get("transform"))]
            transforms = tuple(dict.fromkeys(values.read("transform", Transform, x) for x in names))
        if "transform" in named and "transform" not in arguments:
            raise BadInput(
                'it names `transform`, so list those that it has: transform=[None, "exp"]'
            )
        if len(transforms) > 1 and "transform" not in named:
            raise BadInput("it is declared for several transforms, so name `transform`")
        if declared.contract.b.bits <= 8:
            raise BadInput("y must be of a floating-point type of 16 bits or more")
        offered: dict[str, tuple[Any, ...]] = {"transform": transforms}
        offered |= {x: (getattr(FusedGemm, x),) for x in ("pad", "border") if x not in named}
        return cls.of(declared, declared.step, offered=offered)

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        kind, step = self.operation, self.tiling.step
        yield from ((Level.SMOKE, edge) for edge in kind.edges(self.tiling))
        far = [
            (level, it.under({"pad": Pad(1, 0, 0, 1)}, {})) for level, it in far_shapes(kind, step)
        ]
        for border, side in itertools.product(BORDERS, Pad._fields):
            pad = Pad(**{side: border})
            problem = kind(3, 5 + pad.left + pad.right, 7 + pad.top + pad.bottom, pad=pad)
            far.append((Level.STANDARD, Edge(problem, expect=Expect.EITHER, is_brief=True)))
        for (level, edge), transform in zip(far, itertools.cycle(self.tiling.offered["transform"])):
            edge = edge.under({"border": -1, "transform": transform}, {})
            yield level_for_far(level, self.fitted(edge.problem)), edge

    def storage(self, problem: Gemm, options: Options) -> Storage:
        """y has any width, whatever the padded one is a multiple of."""
        _, n, k = self.tiling.step
        return problem.storage(self.contract, "ttt", (k, 1, n, n), options)

    def offer(self, problem: Any, options: Options, tensors: Tensors) -> dict[str, Any]:
        transform = None if problem.transform is Transform.NONE else problem.transform.value
        settings = {"pad": (*problem.pad,), "border": float(problem.border), "transform": transform}
        return super().offer(problem, options, tensors) | settings

    def explain_shape(self, shape: list[int]) -> str:
        return f"[M, N] = {shape}; x is [M, K], and y is [K, N] once it is padded"
