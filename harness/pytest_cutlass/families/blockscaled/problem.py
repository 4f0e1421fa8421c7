"""Matrix products in which each run of elements along K shares one scale.

The reference starts from the quantised values, so it has no quantisation error.
"""

import numpy as np

from pytest_cutlass.core.terms import Family
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.sparse.problem import SparseGemm
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Product


def _magnitude(self: Product, a: Operand, b: Operand) -> Values:
    """A block is aligned by its scales, however small its elements are."""
    top_a = a.element_scales.max(axis=-1, keepdims=True, initial=0)
    top_b = b.element_scales.max(axis=-2, keepdims=True, initial=0)
    return np.asarray(np.maximum(self.product(a, b), top_a * top_b))


class BlockScaledGemm(Gemm):
    operation = "blockscaled_gemm"
    families = (Family.BLOCKSCALED,)
    magnitude = _magnitude


class SparseBlockScaledGemm(SparseGemm):
    """A scale covers as many stored elements of a as ever, and so twice as much of K."""

    operation = "sparse_blockscaled_gemm"
    families = (Family.SPARSE, Family.BLOCKSCALED)
    magnitude = _magnitude


class BlockwiseGemm(Gemm):
    """fp8 with f32 scales, which several rows or columns may share."""

    operation = "blockwise_gemm"
    families = (Family.BLOCKSCALED,)
    magnitude = _magnitude
