"""A tensor core's sums, bit for bit. docs/tolerances.md states the rule.

Everything is float64, which holds each product and each block's sum exactly. Importing numba is
slow, so only the check that needs this module imports it.
"""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.numerics.bounds import Accumulator
from pytest_cutlass.numerics.formats import F32, Format, Values
from pytest_cutlass.numerics.loops import BIAS, FRACTION_BITS, binade, compiled

Exponents = NDArray[np.int16]

_STRIP = 64  # columns of b that stay in the cache while every row of a passes them
_UNROLL = 4  # every block is a multiple of it
_LEAST_NORMAL, _OVERFLOW = 2.0**-126, 2.0**128  # of the fp32 register
_OF_ZERO = -(2**13)  # an exponent so low that its products never count


def multiply(
    a: Values, b: Values, formats: tuple[Format, Format], unit: Accumulator, start: float = 0
) -> Values:
    """Compute start + a [M, K] . b [K, N], block by block along K. Operands must be finite."""
    (m, k), n = a.shape, b.shape[1]
    a = np.pad(a, [(0, 0), (0, -k % unit.block)])
    b = np.pad(b, [(0, -k % unit.block), (0, -n % _STRIP)])
    total = np.zeros((m, b.shape[1]))
    scales = 2.0**unit.aligned_bits, 2.0**unit.kept_bits, unit.least_exponent
    span = unit.chain * unit.block or max(len(b), 1)
    for first in range(0, k, span):
        rows = _with_exponents(a[:, first : first + span], formats[0])
        for strip in (slice(left, left + _STRIP) for left in range(0, n, _STRIP)):
            columns = _with_exponents(b[first : first + span, strip], formats[1])
            sums = np.full((m, _STRIP), start if first == 0 else 0, np.float64)
            _accumulate(*rows, *columns, sums, unit.block, *scales)
            total[:, strip] = F32.round(total[:, strip] + sums)
    return total[:, :n]


def _with_exponents(factors: Values, format: Format) -> tuple[Values, Exponents]:
    """Return the factors, and the exponent that the tensor core sees in each."""
    factors = np.ascontiguousarray(factors)
    exponents = np.empty(factors.shape, np.int16)
    _find_exponents(factors.ravel(), exponents.ravel(), round(math.log2(format.least_normal)))
    return factors, exponents


@compiled
def _find_exponents(factors: Values, exponents: Exponents, least: int) -> None:
    for i in range(len(factors)):
        exponent = (np.float64(abs(factors[i])).view(np.int64) >> FRACTION_BITS) - BIAS
        exponents[i] = max(int(exponent), least) if factors[i] else _OF_ZERO


# Each inner loop runs along a strip, so that it compiles to vector instructions.
@compiled
def _accumulate(
    a: Values,
    a_exponents: Exponents,
    b: Values,
    b_exponents: Exponents,
    sums: Values,
    block: int,
    aligned: float,
    kept: float,
    least_exponent: int,
) -> None:
    top, scale, total = np.empty(_STRIP), np.empty(_STRIP), np.empty(_STRIP)
    highest = np.empty(_STRIP, np.int16)
    for m in range(len(a)):
        total[:] = sums[m]
        for first in range(0, len(b), block):
            highest[:] = _OF_ZERO
            for k in range(first, first + block, _UNROLL):
                for n in range(_STRIP):
                    most = highest[n]
                    for i in range(_UNROLL):
                        at = np.uintp(k + i)
                        most = max(most, np.int16(a_exponents[m, at] + b_exponents[at, n]))
                    highest[n] = most
            for n in range(_STRIP):
                of_sum = _register_power(total[n]) if total[n] else _power(least_exponent)
                top[n] = max(of_sum, _power(max(highest[n], 1 - BIAS)))
                scale[n] = aligned / top[n]
                total[n] = np.trunc(total[n] * scale[n])
            for k in range(first, first + block, _UNROLL):
                for n in range(_STRIP):
                    steps = total[n]
                    for i in range(_UNROLL):
                        steps += np.trunc(a[m, np.uintp(k + i)] * b[np.uintp(k + i), n] * scale[n])
                    total[n] = steps
            for n in range(_STRIP):
                value = total[n] * top[n] * (1 / aligned)
                step = _register_power(value) * (1 / kept)
                value = np.trunc(value / step) * step
                total[n] = value * np.inf if abs(value) >= _OVERFLOW else value
        sums[m] = total


@numba.njit(inline="always")
def _register_power(value: float) -> float:
    return min(max(binade(value), _LEAST_NORMAL), _OVERFLOW)


@numba.njit(inline="always")
def _power(exponent: int) -> float:
    return float(np.int64((exponent + BIAS) << FRACTION_BITS).view(np.float64))
