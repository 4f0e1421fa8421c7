"""A user's function that multiplies groups of rows, each by a matrix of its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self, cast

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.deferred import Tensor
from pytest_cutlass.core.shapes import MNK, round_up
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.families.gemm.candidate import GemmCandidate
from pytest_cutlass.families.gemm.keys import SCALE_KEYS
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.shapes import far_shapes
from pytest_cutlass.families.grouped.problem import GroupedGemm
from pytest_cutlass.families.sizes import BORDERS, level_for_far, level_for_size
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BLOCK_SCALED, WHOLE, Format
from pytest_cutlass.numerics.storage import Leading, Strided
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Layout
from pytest_cutlass.subjects.candidate import PLAIN_TYPES, Declared, Signature

_SMOKE_EDGES = 5
_TILES = MNK(32, 32, 32), MNK(128, 64, 128)
"""Its own are unknown. The first makes small problems, and the second passes any usual one."""
_SCALARS = (0.3, -1.7), (-0.6, 1), (1, -0.7)


def refuse_blocks_of_rows(contract: Contract) -> None:
    """For a subject that has one tensor of scales for all of a's rows."""
    if contract.a.scale_lines not in (1, WHOLE):
        vector = contract.a.scale_vector
        raise BadInput(f'a block of rows would span groups; did you mean scale_a="1x{vector}"?')


class GroupedCandidate(GemmCandidate):
    @classmethod
    def declared(cls, declared: Declared) -> Self:
        refuse_blocks_of_rows(declared.contract)
        return super().declared(declared)

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        tiles = (MNK(*map(round_up, tile, self.tiling.step)) for tile in _TILES)
        small, large = (replace(self.tiling, tile=it, cluster=(2, 2), stages=2) for it in tiles)
        edges = GroupedGemm.edges(small) + GroupedGemm.inner_edges(small) + GroupedGemm.edges(large)
        for count, edge in enumerate(it for it in edges if it.expect is not Expect.REFUSE):
            if "beta" in edge.problem.changed_settings:  # the edges' own are whole numbers
                alpha, beta = _SCALARS[count % len(_SCALARS)]
                edge = edge.under({"alpha": alpha, "beta": beta}, {})
            level = Level.SMOKE if count < _SMOKE_EDGES else Level.STANDARD
            yield level_for_size(level, edge.problem, self.executor.is_gpu), edge
        for level, edge in self._far_shapes():
            yield level_for_far(level, self.fitted(edge.problem)), edge

    def _far_shapes(self) -> Iterator[tuple[Level, Edge]]:
        """A GEMM's, with a second group. No model has 2^15 groups, so those wait for nightly."""
        for level, edge in far_shapes(Gemm, self.tiling.step):
            it = cast(Gemm, edge.problem)
            problem = GroupedGemm((it.m, it.m % 7), it.n, it.k, alpha=it.alpha, beta=it.beta)
            yield level, replace(edge, problem=problem)
        for level, groups in zip((Level.STANDARD, *[Level.NIGHTLY] * 2), BORDERS, strict=True):
            problem = GroupedGemm((1, 0, 2), 3, 5, groups)
            yield level, Edge(problem, expect=Expect.EITHER, is_brief=True)

    def explain_shape(self, shape: list[int]) -> str:
        b = "[G, N, K]" if self.has_transposed_b else "[G, K, N]"
        return f"[T, N] = {shape}; a is [T, K], and b is {b}"

    def store(self, problem: Any, result: Tensor, d: Tensor) -> None:
        """What a result holds past the last group is not specified."""
        d[: problem.m].copy_(result[: problem.m])

    def _is_stacked(self, name: str) -> bool:
        return name in ("b", "scale_b", "zero_b", "bias")

    def _scale_layout(
        self, problem: Any, tensor: str, format: Format, shape: Shape, options: Options
    ) -> Layout:
        if tensor == "b" or self.contract.a.scale_lines == WHOLE:
            return super()._scale_layout(problem, tensor, format, shape, options)
        with_tail = 1, problem.m + problem.tail, shape[2]
        larger = super()._scale_layout(problem, tensor, format, with_tail, options)
        return Leading.among(cast(Strided, larger), 1, problem.m)


SIGNATURE = Signature(
    GroupedCandidate.declared,
    (*SCALE_KEYS, "layout"),
    required=("offsets",),
    types=(*PLAIN_TYPES, *BLOCK_SCALED),
)
