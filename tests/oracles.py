"""The tensor cores' block rule of docs/tolerances.md, in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np


def exponent(value, least):
    return max(math.frexp(value)[1] - 1, least)


def truncated(value, unit):
    return math.trunc(value / unit) * unit


def block_rule(a, b, unit, least=-126):
    """`least` is the exponent of the operands' least normal number."""
    total = partial = Fraction(0)
    for step, start in enumerate(range(0, len(a), unit.block), start=1):
        pairs = list(zip(a, b, strict=True))[start : start + unit.block]
        exponents = [exponent(x, least) + exponent(y, least) for x, y in pairs if x and y]
        top = max(unit.least_exponent, *exponents, exponent(partial, -126) if partial else -999)
        terms = [partial, *(Fraction(x) * Fraction(y) for x, y in pairs)]
        partial = sum(truncated(each, Fraction(2) ** (top - unit.aligned_bits)) for each in terms)
        partial = truncated(partial, Fraction(2) ** (exponent(partial, -126) - unit.kept_bits))
        if unit.chain and (step % unit.chain == 0 or start + unit.block >= len(a)):
            total, partial = Fraction(float(np.float32(float(total + partial)))), Fraction(0)
    return total + partial
