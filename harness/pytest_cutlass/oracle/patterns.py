"""The two main kinds of input data. Every value is representable in its format.

Patterns see each operation as dot products: a line of a with a line of b.
"""

import abc
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.numerics.bounds import Contract, ReductionLength
from pytest_cutlass.numerics.formats import F32, Format, Values
from pytest_cutlass.oracle.operand import Operand, scales_shape

Shape = tuple[int, ...]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Extents:
    """A problem's extents, as far as patterns need them."""

    rows: int
    """Lines of a, in all batches."""
    batch: int
    columns: int
    """The last extent of d. Each column has one line of b for each batch and each run."""
    length: int
    """The elements in a line, with its pruned entries."""
    reduction_length: ReductionLength

    @property
    def runs(self) -> int:
        return self.reduction_length.runs

    @property
    def a(self) -> Shape:
        return self.rows, self.length

    @property
    def b(self) -> Shape:
        return self.batch, self.runs, self.columns, self.length


class Pattern(abc.ABC):
    def __init__(self, contract: Contract, extents: Extents, rng: np.random.Generator) -> None:
        self.contract = contract
        self.extents = extents
        self.rng = rng

    @abc.abstractmethod
    def factors(self) -> tuple[Values, Values]:
        """a and b, in the shapes of the extents."""

    @abc.abstractmethod
    def scales(self, format: Format, shape: Shape) -> Values:
        """[L, lines, blocks], in a scale's format."""

    def with_scales(self, format: Format, lines: Values, side: int) -> Operand:
        """Makes an operand of one of the factors, as [L, count, K]. `side` is 1 for a, -1 for b."""
        assert format.scale is not None
        scales = self.scales(format.scale, scales_shape(format, lines.shape))
        return Operand.in_format(format, lines, scales)

    @abc.abstractmethod
    def addends(self, shape: Shape) -> Values:
        """Elements of c."""

    def scalars(self, alpha: float, beta: float) -> tuple[float, float]:
        """What to use for the problem's own."""
        alpha, beta = self.contract.epilogue.round(np.array([alpha, beta], np.float64)).tolist()
        return alpha, beta


class Random(Pattern):
    """Values that use every bit of their format."""

    _INTEGER_RANGE = 2**20  # leaves an int32 epilogue room for alpha and beta

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        return self._draw(contract.a, extents.a), self._draw(contract.b, extents.b)

    def scales(self, format: Format, shape: Shape) -> Values:
        return format.round(2 ** self.rng.uniform(-3, 1, shape))

    def addends(self, shape: Shape) -> Values:
        return self._draw(self.contract.c, shape)

    def _draw(self, format: Format, shape: Shape) -> Values:
        if format.is_integer:
            limit = int(min(format.largest + 1, self._INTEGER_RANGE))
            return self.rng.integers(-limit, limit, shape).astype(np.float64)
        # Unit-normal values would hardly reach the top codes of a 4-bit format.
        spread = format.largest / 2 if format.bits < 8 else 1
        return format.round(self.rng.normal(0, spread, shape))


class Exact(Pattern):
    """Integers so small that no order of summation rounds, and nor does the epilogue."""

    LARGEST_ADDEND = 8
    _SCALAR_LIMIT = 4  # alpha and beta are multiples of its inverse, up to it
    _LARGEST_SCALE = 4

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        products = max(extents.reduction_length.products, 1)
        gain = self._LARGEST_SCALE**2 if contract.a.scale else 1
        # Such a sum, times such a scalar, plus c, is still exact in the epilogue.
        epilogue_room = min(contract.epilogue.largest_count, 2**24) / (2 * self._SCALAR_LIMIT**2)
        sum_room = contract.accumulator.exact_below - self._SCALAR_LIMIT * self.LARGEST_ADDEND
        sum_room *= gain if contract.a.scale == F32 else 1  # applied after the narrow sums
        room = (min(sum_room, epilogue_room) - 1) / gain
        # Outputs that d holds without rounding show a single wrong product.
        unrounded = contract.d.largest_count / (gain * math.sqrt(products))
        largest = math.sqrt(min(room / products, unrounded))
        a = self._nonzero(min(largest, contract.a.largest_count), extents.a)
        b = self._nonzero(min(largest, contract.b.largest_count), extents.b)
        if products > room:  # even ones would overflow
            kept = self._scattered(self.rng.permutation(extents.length), room / extents.runs)
            a = self._lines(kept, np.take_along_axis(a, kept, axis=1))
        return a, b

    def scales(self, format: Format, shape: Shape) -> Values:
        return format.round(np.abs(self._nonzero(self._LARGEST_SCALE, shape)))

    def addends(self, shape: Shape) -> Values:
        return self._nonzero(self.LARGEST_ADDEND, shape)

    def scalars(self, alpha: float, beta: float) -> tuple[float, float]:
        limit = self._SCALAR_LIMIT
        steps = (math.copysign(min(math.ceil(abs(x) * limit), limit**2), x) for x in (alpha, beta))
        return super().scalars(*(each / limit for each in steps))

    def _nonzero(self, largest: float, shape: Shape) -> Values:
        """No zeros, so that every product counts."""
        values = self.rng.integers(-max(int(largest), 1), max(int(largest), 1), shape, np.int16)
        return np.asarray(values + (values >= 0), np.float64)

    def _scattered(self, places: Indices, count: float) -> Indices:
        """For each line of a, up to `count` of `places` that follow each other there."""
        starts = self.rng.integers(max(len(places), 1), size=(self.extents.rows, 1))
        return places.take(starts + np.arange(min(int(count), len(places))), mode="wrap")

    def _lines(self, places: Indices, values: Values) -> Values:
        """An a that is zero elsewhere."""
        a = np.zeros(self.extents.a)
        np.put_along_axis(a, places, values, axis=1)
        return a
