"""A matrix product whose a has at most two values in every four along K."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pytest_cutlass.numerics.bounds import Depth
from pytest_cutlass.numerics.sparsity import GROUP, KEPT
from pytest_cutlass.numerics.storage import ceil_div
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.patterns import Pattern
from pytest_cutlass.operations.problem import Operand
from pytest_cutlass.terms import Family

_MASKS = np.array([mask for mask in itertools.product((0, 1), repeat=GROUP) if sum(mask) == KEPT])


@dataclass(frozen=True)
class SparseGemm(Gemm):
    operation: ClassVar[str] = "sparse_gemm"
    family: ClassVar[Family] = Family.SPARSE
    implicit_zeros: ClassVar[bool] = True

    @property
    def depth(self) -> Depth:
        return Depth(KEPT * ceil_div(self.k, GROUP))

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        a, b = super().operands(pattern)
        groups = ceil_div(self.k, GROUP)
        masks = pattern.rng.choice(_MASKS, (self.batch, self.m, groups))
        kept = masks.reshape(self.batch, self.m, groups * GROUP)[..., : self.k]
        return Operand(np.where(kept, a.values, 0.0)), b
