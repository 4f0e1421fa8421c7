"""The functions that an epilogue applies last, and how far a correct one can be from the truth."""

import enum
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pytest_cutlass.numerics.formats import Format, Values

_SATURATED = 32.0
"""Below its negative, the gate of each smooth function is under 2^-46, in any way to compute it."""
_GATE_ROUNDINGS = 16
"""In absolute terms. exp and erf are within 3 ulp, and up to 5 operations lead to and from them."""
_FAST_TANH = 2.0**-11
"""Half of the error of tanh.approx.f32, which is 2^-10.987, and the other roundings."""


class Activation(enum.StrEnum):
    NONE = enum.auto()
    RELU = enum.auto()
    GELU = enum.auto()
    GELU_TANH = enum.auto()
    SILU = enum.auto()

    @property
    def rounds(self) -> bool:
        return self in _SMOOTH

    def of(self, x: Values) -> Values:
        """At -Inf, its limit."""
        if not self.rounds:
            return x if self is Activation.NONE else np.maximum(x, 0)
        with np.errstate(all="ignore"):
            return np.where(x == -np.inf, 0, x * _SMOOTH[self].gate(x))

    def bound(self, x: Values, error: Values, format: Format) -> Values:
        """The error of the result in that type's arithmetic, from an x that is within `error`."""
        if not self.rounds:
            return error if self is Activation.NONE else np.minimum(error, (x + error).clip(0))
        _, slope, gate_error = _SMOOTH[self]
        sizes = np.abs(x.clip(-_SATURATED)) + error
        own = max(gate_error, _GATE_ROUNDINGS * format.roundoff)
        return np.asarray(slope * error + own * sizes)


class _Gated(NamedTuple):
    """x times a gate that rises from 0 to 1."""

    gate: Callable[[Values], Values]
    slope: float
    """The steepest, of the whole function."""
    gate_error: float = 0


def _sigmoid(x: Values) -> Values:
    return np.asarray(1 / (1 + np.exp(-x)))


def _normal(x: Values) -> Values:
    from scipy.special import ndtr

    return np.asarray(ndtr(x))


_SMOOTH = {
    Activation.GELU: _Gated(_normal, 1.13),
    Activation.GELU_TANH: _Gated(
        lambda x: _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), 1.13, _FAST_TANH
    ),
    Activation.SILU: _Gated(_sigmoid, 1.1),
}
