"""Compiled loops, each of which makes one pass over memory where NumPy would make several.

Importing numba is slow, so other modules import this one only when they need it.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

Flat = NDArray[np.float64]

_CHUNK = 2**12
FRACTION_BITS, BIAS, _MAGNITUDE, _INFINITY = 52, 1023, 2**63 - 1, 0x7FF << 52  # of a float64
_NEARLY_ONE = 1 - 2.0**-53


class Grid(NamedTuple):
    """The numbers of a format."""

    least_binade: float
    top_binade: float
    step: float
    """Between two numbers, as a share of their binade."""
    lowest: float
    largest: float
    below: float
    above: float
    """What a value becomes that rounds past either end."""


def compiled(function: Function) -> Function:
    loop = numba.njit(error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # numba finds no folder that it may write to
        loop.enable_caching()
    return cast(Function, loop)


def converted(
    loop: Callable[..., Any], values: NDArray[Any], dtype: DTypeLike, *more: object
) -> tuple[NDArray[Any], Any]:
    """The array that one of the loops below fills, and what it returns. A transpose stays one."""
    is_transposed = values.ndim > 1 and values.mT.flags.c_contiguous
    source = np.asarray(values.mT if is_transposed else values, order="C")
    target = np.empty(source.shape, dtype)
    result = loop(source.ravel(), target.ravel(), *more)
    return target.mT if is_transposed else target, result


@compiled
def narrow_integers(values: Flat, narrow: NDArray[np.float32]) -> float:
    """Copy, and return the largest magnitude. At a fraction, stop and return infinity."""
    top = 0
    for first in range(0, len(values), _CHUNK):
        part, target, fractions = values[first : first + _CHUNK], narrow[first:], 0
        for i in range(len(part)):
            target[i] = part[i]
            fractions |= np.trunc(part[i]) != part[i]
            top = max(top, int(np.float64(part[i]).view(np.int64)) & _MAGNITUDE)
        if fractions:
            return np.inf
    return float(np.int64(top).view(np.float64))


@compiled
def encode_floats(values: Flat, codes: NDArray[Any], form: tuple[int, int, int, int, int]) -> None:
    """Of values that the format can represent.

    `form` is its bits, its fraction bits, its least normal exponent, and its codes of Inf and NaN.
    """
    width, fraction_bits, least_exponent, infinity, nan = form
    least = (BIAS + least_exponent) << FRACTION_BITS
    least_normal = np.int64(least).view(np.float64)
    for i in range(len(values)):
        bits = int(np.float64(values[i]).view(np.int64))
        size = bits & _MAGNITUDE
        # The least normal number, added to a subnormal one, shifts its bits into place.
        lifted = int(np.float64(abs(values[i]) + least_normal).view(np.int64))
        code = lifted if size < least else size + (1 << FRACTION_BITS)
        code = (code - least) >> (FRACTION_BITS - fraction_bits)
        code = code if size < _INFINITY else infinity if size == _INFINITY else nan
        codes[i] = code | (bits >> 63 & 1) << (width - 1)


@compiled
def look_up(codes: NDArray[Any], values: Flat, table: Flat) -> None:
    for i in range(len(codes)):
        values[i] = table[codes[i]]


@compiled
def skip_zero(integers: NDArray[Any], values: Flat) -> None:
    """Add 1 to those that are not negative."""
    for i in range(len(integers)):
        values[i] = integers[i] + (integers[i] >= 0)


@compiled
def floor_sizes(values: Flat, sizes: Flat, least: float) -> None:
    """The magnitudes, of which all but the zeros count as at least `least`."""
    for i in range(len(values)):
        size = abs(values[i])
        sizes[i] = least if 0 < size < least else size


@compiled
def prune(lines: Flat, mask: NDArray[np.bool_], group: int, unit: int, most: int) -> None:
    """Where a group's units with a value have over `most` elements, keep those of the mask."""
    for row in range(len(lines)):
        line = lines[row]
        for first in range(0, len(line), group):
            taken, stop = 0, min(first + group, len(line))
            for i in range(first, stop, unit):
                taken += unit * ((line[i] != 0) | (line[min(i + unit, stop) - 1] != 0))
            if taken > most:
                for i in range(first, stop):
                    bits = np.float64(line[i]).view(np.int64)
                    line[i] = np.int64(bits & (~_MAGNITUDE | -int(mask[row, i]))).view(np.float64)


@compiled
def round_all(values: Flat, rounded: Flat, grid: Grid) -> None:
    for i in range(len(values)):
        rounded[i] = _rounded(values[i], grid)


@compiled
def find_wrong(
    actual: Flat, expected: Flat, bound: Flat, wrong: NDArray[np.bool_], grid: Grid, nan: float
) -> float:
    """Flag what no number within the bound rounds to. `nan` is what the format makes of a NaN.

    Returns the largest share of its bound that any element needs.
    """
    for i in range(len(actual)):  # with no branch, so that it compiles to vector instructions
        wrong[i] = (actual[i] != expected[i]) & (actual[i] != _rounded(expected[i], grid))
    # Where overflow gives an infinity, that stands for the number after the largest.
    overflow, most = grid.largest + _spacing(grid.largest, grid), 0.0
    for i in range(len(actual)):
        if not wrong[i]:
            continue
        found, right = actual[i], nan if np.isnan(expected[i]) else expected[i]
        if found == right or (np.isnan(found) and np.isnan(right)):
            wrong[i] = False
            continue
        if np.isinf(found) and np.isinf(grid.above):
            found = np.copysign(overflow, found)
        # Below a power of two, the numbers are twice as close.
        is_inward = right < found if found > 0 else right > found
        rounding = _spacing(found * _NEARLY_ONE if is_inward else found, grid) / 2
        share = (abs(found - right) - rounding) / bound[i]
        share = np.inf if np.isnan(share) else share
        wrong[i], most = share > 1, max(most, share)
    return most


@numba.njit(inline="always")
def binade(value: float) -> float:
    return float(np.int64(np.float64(value).view(np.int64) & _INFINITY).view(np.float64))


@numba.njit(inline="always")
def _spacing(value: float, grid: Grid) -> float:
    return min(max(binade(value), grid.least_binade), grid.top_binade) * grid.step


@numba.njit(inline="always")
def _rounded(value: float, grid: Grid) -> float:
    spacing = _spacing(value, grid)
    rounded = float(np.rint(value / spacing)) * spacing
    rounded = grid.below if rounded < grid.lowest else rounded
    return grid.above if rounded > grid.largest else rounded


skip_zero(np.empty(0, np.int16), np.empty(0))  # numba sets itself up now, for every fork
