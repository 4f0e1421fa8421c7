"""A matrix product in which each run of elements along K shares one scale."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pytest_cutlass.numerics.formats import Format, Values
from pytest_cutlass.numerics.storage import ceil_div
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.patterns import Indices, Pattern
from pytest_cutlass.operations.product import Inputs, Operand, Scales
from pytest_cutlass.terms import Family


@dataclass(frozen=True)
class BlockScaledGemm(Gemm):
    """The reference starts from the quantised values, so it has no quantisation error."""

    operation: ClassVar[str] = "blockscaled_gemm"
    family: ClassVar[Family] = Family.BLOCKSCALED

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        def scaled(operand: Operand, format: Format, rows: int) -> Operand:
            assert format.scale is not None
            blocks = ceil_div(self.k, format.scale_vector)
            scales = pattern.scales(format.scale, (self.batch, rows, blocks))
            return Operand(operand.values, Scales(scales, format.scale_vector))

        a, b = super().operands(pattern)
        return scaled(a, pattern.contract.a, self.m), scaled(b, pattern.contract.b, self.n)

    def product(self, a: Operand, b: Operand) -> Values:
        return (a.values * self._spread(a)) @ (b.values * self._spread(b).mT)

    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        a, b = super().lines(inputs, batch, rows, columns)
        scale_a, scale_b = self._spread(inputs.a), self._spread(inputs.b)
        return a * scale_a[batch, rows, None], b * scale_b[batch, columns, None]

    def magnitude(self, a: Operand, b: Operand) -> Values:
        """A block is aligned by its scales, however small its elements are."""
        top_a, top_b = (self._spread(each).max(-1, keepdims=True, initial=0) for each in (a, b))
        return np.asarray(np.maximum(self.product(a, b), top_a * top_b.mT))

    def _spread(self, operand: Operand) -> Values:
        """The scale of every element, [L, rows, K]."""
        assert operand.scales is not None
        return np.repeat(operand.scales.values, operand.scales.vector, axis=-1)[..., : self.k]
