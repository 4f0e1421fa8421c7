"""A tensor core's sums, bit for bit. docs/tolerances.md states the rule.

Everything is float64, which holds each product and each block's sum exactly. Importing numba is
slow, so only the check that needs this module imports it.
"""

import numba
import numpy as np

from pytest_cutlass.numerics.bounds import Accumulator
from pytest_cutlass.numerics.formats import EXPONENT_MASK, F32, Format, Values, binade
from pytest_cutlass.numerics.loops import compiled

_STRIP = 64  # columns of b that stay in the cache while every row of a passes them
_UNROLL = 4  # every block is a multiple of it
_LEAST_NORMAL, _OVERFLOW = 2.0**-126, 2.0**128  # of the fp32 register


def multiply(
    a: Values, b: Values, formats: tuple[Format, Format], unit: Accumulator, start: float = 0
) -> Values:
    """Compute start + a [M, K] . b [K, N], block by block along K. Operands must be finite."""
    (m, k), n = a.shape, b.shape[1]
    a = np.pad(a, [(0, 0), (0, -k % unit.block)])
    b = np.pad(b, [(0, -k % unit.block), (0, -n % _STRIP)])
    total = np.zeros((m, b.shape[1]))
    scales = 2.0**unit.aligned_bits, 2.0**unit.kept_bits, 2.0**unit.least_exponent
    span = unit.chain * unit.block or max(len(b), 1)
    for first in range(0, k, span):
        rows = _with_powers(a[:, first : first + span], formats[0])
        for strip in (slice(left, left + _STRIP) for left in range(0, n, _STRIP)):
            columns = _with_powers(b[first : first + span, strip], formats[1])
            sums = np.full((m, _STRIP), start if first == 0 else 0, np.float64)
            _accumulate(*rows, *columns, sums, unit.block, *scales)
            total[:, strip] = F32.round(total[:, strip] + sums)
    return total[:, :n]


def _with_powers(factors: Values, format: Format) -> tuple[Values, Values]:
    """Return the factors, and 2 to the exponent that the tensor core sees in each (0 for 0)."""
    factors = np.ascontiguousarray(factors)
    return factors, np.maximum(binade(factors), format.least_normal) * (factors != 0)


# Each inner loop runs along a strip, so that it compiles to vector instructions.
@compiled
def _accumulate(
    a: Values,
    a_power: Values,
    b: Values,
    b_power: Values,
    sums: Values,
    block: int,
    aligned: float,
    kept: float,
    least_power: float,
) -> None:
    top, scale, total = np.empty(_STRIP), np.empty(_STRIP), np.empty(_STRIP)
    for m in range(len(a)):
        total[:] = sums[m]
        for first in range(0, len(b), block):
            for n in range(_STRIP):
                top[n] = _register_power(total[n]) if total[n] else least_power
            for k in range(first, first + block, _UNROLL):
                for n in range(_STRIP):
                    largest = top[n]
                    for i in range(_UNROLL):
                        power = a_power[m, np.uintp(k + i)] * b_power[np.uintp(k + i), n]
                        largest = power if power > largest else largest
                    top[n] = largest
            for n in range(_STRIP):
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
    power = np.uint64(np.float64(value).view(np.uint64) & EXPONENT_MASK).view(np.float64)
    return min(max(float(power), _LEAST_NORMAL), _OVERFLOW)
