"""How far a correct result can lie from the true one. docs/tolerances.md has the derivation."""

import math
from dataclasses import dataclass

import numpy as np

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, S32, WHOLE, Format, Values


@dataclass(frozen=True)
class ReductionLength:
    """The products behind one output: `runs` of `length`, each run starting a new block."""

    length: int
    runs: int = 1

    @property
    def products(self) -> int:
        return self.length * self.runs

    def blocks(self, size: int) -> int:
        return self.runs * ceil_div(self.length, size)


@dataclass(frozen=True)
class Accumulator:
    """A unit that adds products in blocks: it aligns the terms, adds them, and truncates."""

    format: Format
    block: int = 1
    """Products that one step adds."""
    aligned_bits: float = math.inf
    """Fraction bits that a term keeps when it is aligned to the largest."""
    kept_bits: float = math.inf
    """Fraction bits that the sum keeps."""
    presummed: int = 1
    """Products that are added exactly to make one term."""
    chain: int = 0
    """Steps after which the sum moves into a full-width total; 0 if it never does."""
    split: int = 0
    """The fewest products in a partial sum that another thread block may hold; 0 if none."""
    scalings: int = 0
    """Multiplications by scales that round, when a sum moves into the total."""
    least_exponent: int = -133
    """Terms are never aligned to a smaller exponent than this."""

    @property
    def exact_below(self) -> float:
        """Sums of integers are exact in any order while their magnitudes total less than this."""
        return min(2 ** (min(self.kept_bits, self.aligned_bits) + 1), self.format.largest)

    def error(self, reduction: ReductionLength) -> float:
        """Return the largest error of a dot product, as a share of the sum of |a||b|."""
        steps = reduction.blocks(self.block)
        terms = self.block // self.presummed + 1
        each_step = terms * 2**-self.aligned_bits + 2**-self.kept_bits
        partial_sums = reduction.blocks(self.split) if self.split else 0
        if self.chain:
            partial_sums += ceil_div(steps, self.chain)
            steps = min(steps, self.chain)
        scaling = self.scalings * max(self.format.roundoff, F32.roundoff)
        return steps * each_step + partial_sums * self.format.roundoff + scaling


_KEPT_BITS = {BF16: 7, F16: 10, F32: 23, F64: 52, S32: math.inf}
PLAIN = {format: Accumulator(format, kept_bits=bits) for format, bits in _KEPT_BITS.items()}
"""Ordinary arithmetic in each type. In any order, fused or not, a product costs under one ulp."""

Addend = Values | float
"""beta * c + bias, which is 0 where there is neither."""

_EPILOGUE_ROUNDINGS = 4  # a conversion, a product and a sum, and one for their second-order terms


@dataclass(frozen=True)
class Contract:
    """The arithmetic that a subject promises for activation(alpha * (a . b) + beta * c + bias)."""

    a: Format
    b: Format
    c: Format
    d: Format
    accumulator: Accumulator
    open_epilogue: bool = False
    """An addend may join the sum at any point, and an fp8 output need not saturate."""
    bias: Format | None = None
    activation: Activation = Activation.NONE
    scalars: Format | None = None
    """The type of alpha and beta, where it is not the usual one."""
    bias_by_row: bool = False
    """The bias has a number for each row of d, and not for each column."""

    @property
    def id(self) -> str:
        return f"{self.a}-{self.b}-{self.d}" + (f"-c_{self.c}" if self.c != self.d else "")

    @property
    def terms(self) -> list[str]:
        """Its scales, zero points, bias and activation as parts of an id, in a registry's words."""
        operands = {name: it for name, it in (("a", self.a), ("b", self.b)) if it.scale}
        scaled = {name: it for name, it in operands.items() if not it.is_block_scaled}
        parts = [f"scale{name}_{_spell_block(name, it)}" for name, it in scaled.items()]
        parts += {f"scales_{it.scale}" for it in scaled.values() if it.scale != F32}
        parts += (f"zero{name}" for name, it in scaled.items() if it.zero)
        parts += [f"{'row' if self.bias_by_row else ''}bias_{self.bias}"] if self.bias else []
        return parts if self.activation is Activation.NONE else [*parts, self.activation]

    @property
    def epilogue(self) -> Format:
        """The type of alpha and beta, and of the arithmetic on them."""
        if self.scalars or self.d in (S32, F64):
            return self.scalars or self.d
        return min(F32, self.accumulator.format, key=lambda format: format.bits)

    def widened(self, operand: Format) -> Format | None:
        """The other's type, if that operand may be dequantised to it before it is multiplied."""
        wide = max(self.a, self.b, key=lambda format: format.bits)
        is_mixed = operand.bits < wide.bits and not (wide.is_integer or wide.is_block_scaled)
        return wide.element if is_mixed else None

    def bound(
        self,
        reduction: ReductionLength,
        product: Values,
        magnitude: Values,
        alpha: float,
        addend: Addend,
    ) -> Values:
        """The largest error of each output before its activation and its one rounding to `d`.

        `product` is a . b in float64, `magnitude` is |a| . |b|, and `addend` |beta * c| + |bias|.
        """
        if self.epilogue.is_integer and self.accumulator.format.is_integer:
            return np.zeros_like(product)
        read = (1 + self.a.input_error) * (1 + self.b.input_error)
        share = (read - 1) + read * self.accumulator.error(reduction)
        if not self.accumulator.format.is_integer:
            share += PLAIN[F64].error(reduction)  # the reference's own error
        summation = abs(alpha) * share * magnitude
        if self.open_epilogue:
            summation += self.accumulator.error(reduction) * np.abs(addend)
        operands = abs(alpha) * np.abs(product) + summation + np.abs(addend)
        roundings = _EPILOGUE_ROUNDINGS + bool(self.bias)
        epilogue = roundings * (self.epilogue.roundoff + F64.roundoff) * operands
        bound: Values = summation + epilogue + self.epilogue.least_normal
        return bound


def _spell_block(operand: str, format: Format) -> str:
    lines, vector = format.scale_lines, format.scale_vector
    if vector == WHOLE:
        return "tensor" if lines == WHOLE else "row" if operand == "a" else "column"
    return f"{lines}x{vector}" if operand == "a" else f"{vector}x{lines}"
