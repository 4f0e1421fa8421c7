"""A matrix product whose a has values in at most half of each small group along K."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.core.terms import Family
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import ReductionLength
from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.numerics.sparsity import SPARSITY, group_size
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Pattern, Shape

_UNITS = 4  # in the largest group; FP4's are pairs
_FULL_WEIGHT = 4  # how much likelier each full pattern is than each other one


def draw_mask(format: Format, shape: Shape, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Where values may be. Every pattern occurs, those with one value or none included."""
    group = group_size(format)
    units = min(group, _UNITS)
    masks = np.array(list(itertools.product((False, True), repeat=units)))
    counts = masks.sum(axis=1) * SPARSITY
    masks = masks.repeat(np.where(counts == units, _FULL_WEIGHT, counts < units), axis=0)
    *lines, k = shape
    chosen = rng.integers(len(masks), size=(*lines, ceil_div(k, group)), dtype=np.uint8)
    groups = masks.repeat(group // units, axis=-1).take(chosen, axis=0)
    return groups.reshape(*lines, round_up(k, group))[..., :k]


@dataclass(frozen=True)
class SparseGemm(Gemm):
    operation: ClassVar[str] = "sparse_gemm"
    families: ClassVar[tuple[Family, ...]] = (Family.SPARSE,)
    implicit_zeros: ClassVar[bool] = True
    sparsity: ClassVar[int] = SPARSITY

    @property
    def reduction_length(self) -> ReductionLength:
        return ReductionLength(round_up(self.k, _UNITS) // SPARSITY)

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        """A pruned entry keeps its sign. A group that is sparse enough already keeps its values."""
        from pytest_cutlass.numerics.loops import prune

        a, b = super().operands(pattern)
        if not a.values.size:
            return a, b
        format, values = pattern.contract.a, a.values.copy()
        mask, group = draw_mask(format, self.shapes.a, pattern.rng), group_size(format)
        lines = values.reshape(-1, self.k), mask.reshape(-1, self.k)
        prune(*lines, group, 2 if format.is_paired else 1, group // SPARSITY)
        return Operand(values), b
