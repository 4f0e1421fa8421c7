"""Compiled passes over large arrays. Importing numba is slow, so small ones do without."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

_CHUNK = 2**12
_FRACTION_BITS, _BIAS, _MAGNITUDE, _INFINITY = 52, 1023, 2**63 - 1, 0x7FF << 52  # of a float64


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
    source = np.ascontiguousarray(values.mT if is_transposed else values, np.float64)
    target = np.empty(source.shape, dtype)
    result = loop(source.ravel(), target.ravel(), *more)
    return target.mT if is_transposed else target, result


@compiled
def narrow_integers(values: NDArray[np.float64], narrow: NDArray[np.float32]) -> float:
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
def encode_floats(
    values: NDArray[np.float64], codes: NDArray[Any], form: tuple[int, int, int, int, int]
) -> None:
    """Of values that the format can represent.

    `form` is its bits, its fraction bits, its least normal exponent, and its codes of Inf and NaN.
    """
    width, fraction_bits, least_exponent, infinity, nan = form
    least = (_BIAS + least_exponent) << _FRACTION_BITS
    least_normal = np.int64(least).view(np.float64)
    for i in range(len(values)):
        bits = int(np.float64(values[i]).view(np.int64))
        size = bits & _MAGNITUDE
        # The least normal number, added to a subnormal one, shifts its bits into place.
        lifted = int(np.float64(abs(values[i]) + least_normal).view(np.int64))
        code = lifted if size < least else size + (1 << _FRACTION_BITS)
        code = (code - least) >> (_FRACTION_BITS - fraction_bits)
        code = code if size < _INFINITY else infinity if size == _INFINITY else nan
        codes[i] = code | (bits >> 63 & 1) << (width - 1)
