"""Matrix products in which each run of elements along K shares one scale.

The reference starts from the quantised values, so it has no quantisation error.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pytest_cutlass.core.terms import Family
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Pattern
from pytest_cutlass.oracle.sparse_gemm import SparseGemm


@dataclass(frozen=True)
class BlockScaledGemm(Gemm):
    operation: ClassVar[str] = "blockscaled_gemm"
    families: ClassVar[tuple[Family, ...]] = (Family.BLOCKSCALED,)

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        (a, b), contract = super().operands(pattern), pattern.contract
        a = pattern.with_scales(contract.a, a.values, side=1)
        return a, pattern.with_scales(contract.b, b.values.mT, side=-1).transposed()

    def magnitude(self, a: Operand, b: Operand) -> Values:
        """A block is aligned by its scales, however small its elements are."""
        top_a = a.element_scales.max(axis=-1, keepdims=True, initial=0)
        top_b = b.element_scales.max(axis=-2, keepdims=True, initial=0)
        return np.asarray(np.maximum(self.product(a, b), top_a * top_b))


@dataclass(frozen=True)
class SparseBlockScaledGemm(BlockScaledGemm, SparseGemm):
    """A scale covers as many stored elements of a as ever, and so twice as much of K."""

    operation: ClassVar[str] = "sparse_blockscaled_gemm"
    families: ClassVar[tuple[Family, ...]] = (Family.SPARSE, Family.BLOCKSCALED)


@dataclass(frozen=True)
class BlockwiseGemm(BlockScaledGemm):
    """fp8 with f32 scales, which several rows or columns may share."""

    operation: ClassVar[str] = "blockwise_gemm"


@dataclass(frozen=True)
class RowwiseGemm(BlockScaledGemm):
    """fp8 with an f32 scale for each row of a and each column of b, which no sum need see."""

    operation: ClassVar[str] = "rowwise_gemm"
    families: ClassVar[tuple[Family, ...]] = (Family.FUSED,)

    @property
    def why_invalid(self) -> str:
        return "a row of no elements has no scale" * (self.k == 0)

    def magnitude(self, a: Operand, b: Operand) -> Values:
        return self.product(a, b)
