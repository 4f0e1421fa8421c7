"""The elementwise functions that a fused GEMM can apply to y.

A new one takes a member and a row here, under torch's name for it, and a struct in
`transforms.cuh`, in the same order.
"""

import enum
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_cutlass.numerics.formats import F32, Format, Values

_OWN_ERROR = 2.0**-16
"""Relative: it admits the hardware's fp32 approximations, over their whole range."""
_FAR = 1024.0  # every operand type holds it, and exp(-_FAR) is 0 even in float64


class Transform(enum.StrEnum):
    NONE = enum.auto()
    EXP = enum.auto()
    RELU = enum.auto()
    SIGMOID = enum.auto()

    @property
    def rounds(self) -> bool:
        return _DEFINITIONS[self].zero_and_one is not None

    def of(self, y: Values) -> Values:
        with np.errstate(over="ignore"):
            return _DEFINITIONS[self].function(y)

    def exact_arguments(self, y: Values) -> Values:
        """`y`, with each finite value moved to where the result is exact in every type."""
        if (points := _DEFINITIONS[self].zero_and_one) is None:
            return y
        return np.where(np.isfinite(y), np.where(y > 0, points[1], points[0]), y)


@dataclass(frozen=True)
class _Definition:
    function: Callable[[Values], Values]
    zero_and_one: tuple[float, float] | None = None
    """Arguments that give exactly 0 and 1, for a function that rounds elsewhere."""


_DEFINITIONS = {
    Transform.NONE: _Definition(lambda y: y),
    Transform.EXP: _Definition(np.exp, (-_FAR, 0)),
    Transform.RELU: _Definition(lambda y: np.maximum(y, 0)),
    Transform.SIGMOID: _Definition(lambda y: 1 / (1 + np.exp(-y)), (-_FAR, _FAR)),
}


def largest_error(results: Values, format: Format) -> Values:
    """Each result's error, once it is computed in fp32, perhaps flushed, and rounded."""
    sizes = np.abs(results)
    rounding = format.roundoff * np.maximum(sizes, format.least_normal)
    return np.asarray(_OWN_ERROR * sizes + rounding + F32.least_normal)
