"""The two kinds of input data. Every value is representable in its format."""

import abc
import math

import numpy as np

from pytest_cutlass.numerics.bounds import Contract, Depth
from pytest_cutlass.numerics.formats import Format, Values

Shape = tuple[int, ...]


class Pattern(abc.ABC):
    def __init__(self, contract: Contract, depth: Depth, rng: np.random.Generator) -> None:
        self.contract = contract
        self.depth = depth
        self.rng = rng

    @abc.abstractmethod
    def factors(self, format: Format, shape: Shape) -> Values:
        """Elements of a or b."""

    @abc.abstractmethod
    def scales(self, format: Format, shape: Shape) -> Values: ...

    @abc.abstractmethod
    def addends(self, format: Format, shape: Shape) -> Values:
        """Elements of c."""

    @abc.abstractmethod
    def scalar(self, value: float) -> float:
        """The alpha or beta to use for the problem's `value`."""


class Random(Pattern):
    """Values that use every bit of their format."""

    _INTEGER_RANGE = 2**20  # leaves an int32 epilogue room for alpha and beta

    def factors(self, format: Format, shape: Shape) -> Values:
        if format.is_integer:
            limit = int(min(format.largest + 1, self._INTEGER_RANGE))
            return self.rng.integers(-limit, limit, shape).astype(np.float64)
        # Unit-normal values would hardly reach the top codes of a 4-bit format.
        spread = format.largest / 2 if format.bits < 8 else 1
        return format.round(self.rng.normal(0, spread, shape))

    def scales(self, format: Format, shape: Shape) -> Values:
        return format.round(2 ** self.rng.uniform(-3, 1, shape))

    addends = factors

    def scalar(self, value: float) -> float:
        return float(self.contract.epilogue.round(np.array([value], np.float64))[0])


class Exact(Pattern):
    """Integers so small that no order of summation rounds, and nor does the epilogue."""

    _SCALAR_LIMIT = 4  # alpha and beta are multiples of its inverse, up to it
    _EPILOGUE_ROOM = 2**19  # a sum below this, times such a scalar, plus c, fits in 24 bits
    _LARGEST_SCALE = 4
    _LARGEST_ADDEND = 8

    def factors(self, format: Format, shape: Shape) -> Values:
        products = max(self.depth.products, 1)
        gain = self._LARGEST_SCALE**2 if format.scale else 1
        room = (min(self.contract.accumulator.exact_below, self._EPILOGUE_ROOM) - 1) / gain
        # Outputs that d holds without rounding show a single wrong product.
        unrounded = self.contract.d.largest_count / (gain * math.sqrt(products))
        largest = min(math.sqrt(min(room / products, unrounded)), format.largest_count)
        values = self._nonzero(max(int(largest), 1), shape)
        if products > room:
            # Even ones would overflow. Keep half as many products as fit: that count is in the
            # thousands, and cannot double by chance.
            values *= self.rng.random(shape) < math.sqrt(room / products / 2)
        return values

    def scales(self, format: Format, shape: Shape) -> Values:
        return np.abs(self._nonzero(self._LARGEST_SCALE, shape))

    def addends(self, format: Format, shape: Shape) -> Values:
        return self._nonzero(self._LARGEST_ADDEND, shape)

    def scalar(self, value: float) -> float:
        limit = self._SCALAR_LIMIT
        steps = min(math.ceil(abs(value) * limit), limit**2)
        return math.copysign(steps / limit, value)

    def _nonzero(self, largest: int, shape: Shape) -> Values:
        """No zeros, so that every product counts."""
        values = self.rng.integers(-largest, largest, shape, np.int16)
        return np.asarray(values + (values >= 0), np.float64)
