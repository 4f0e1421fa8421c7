"""The two main kinds of input data. Every value is representable in its format.

Patterns see each operation as dot products: a line of a with a line of b.
"""

import abc
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.numerics.bounds import Contract, ReductionLength
from pytest_cutlass.numerics.formats import Format, Values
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


def representable(format: Format, values: Values) -> Values:
    """Patterns draw with signs, which an unsigned format drops."""
    return np.abs(values) if format.is_unsigned else values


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
    def zeros(self, format: Format, shape: Shape, side: int) -> Values:
        """Zero points for elements of that format, which are within its range."""

    def operand(self, format: Format, lines: Values, side: int) -> Operand:
        """Like `with_scales`, for any format."""
        lines = representable(format, lines)
        if not format.scale:
            return Operand(lines)
        zeros = self.zeros(format, scales_shape(format, lines.shape), side) if format.zero else None
        return replace(self.with_scales(format, lines, side), zeros=zeros)

    @abc.abstractmethod
    def addends(self, format: Format, shape: Shape) -> Values:
        """Elements of c."""

    def bias(self, format: Format, shape: Shape) -> Values:
        return self.addends(format, shape)

    def scalars(self, alpha: float, beta: float) -> tuple[float, float]:
        """What to use for the problem's own."""
        alpha, beta = self.contract.epilogue.round(np.array([alpha, beta], np.float64)).tolist()
        return alpha, beta


class Random(Pattern):
    """Values that use every bit of their format."""

    _INTEGER_RANGE = 2**20  # leaves an int32 epilogue room for alpha and beta
    _EXPONENTS = -3, 1  # of the scales

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        limit = math.inf
        if contract.d.is_integer and contract.d.bits == 8:  # or every sum would saturate
            products = max(extents.reduction_length.products, 1)
            limit = math.ceil(math.sqrt(3 * contract.d.largest / math.sqrt(products)))
        a, b = (
            self._draw(format, shape, math.inf if format.scale else limit)
            for format, shape in ((contract.a, extents.a), (contract.b, extents.b))
        )
        # A zero point meets the sums of the other operand's lines, so some of those are large.
        for lines, format, other in (a, contract.a, contract.b), (b, contract.b, contract.a):
            if other.zero:
                lines[..., ::4, :] = np.minimum(np.abs(lines[..., ::4, :]), format.largest)
        return a, b

    def scales(self, format: Format, shape: Shape) -> Values:
        return format.round(2 ** self.rng.uniform(*self._EXPONENTS, shape))

    def with_scales(self, format: Format, lines: Values, side: int) -> Operand:
        """Integers stand for numbers of about 1, as they do in a model."""
        operand = super().with_scales(format, lines, side)
        if not format.is_integer:
            return operand
        assert format.scale is not None and operand.scales is not None  # noqa: PT018
        scales = format.scale.round(operand.scales * 2.0 ** (2 - format.top_exponent))
        return replace(operand, scales=scales)

    def zeros(self, format: Format, shape: Shape, side: int) -> Values:
        return self._draw(format, shape)

    def addends(self, format: Format, shape: Shape) -> Values:
        return self._draw(format, shape)

    def _draw(self, format: Format, shape: Shape, limit: float = math.inf) -> Values:
        if format.is_integer:
            stop = int(min(format.largest + 1, self._INTEGER_RANGE, limit))
            return self.rng.integers(max(-stop, int(format.lowest)), stop, shape).astype(np.float64)
        # Unit-normal values would hardly reach the top codes of a 4-bit format.
        values = self.rng.standard_normal(shape)
        return format.round(values * (format.largest / 2) if format.bits < 8 else values)


class Exact(Pattern):
    """Integers so small that no order of summation rounds, and nor does the epilogue."""

    LARGEST_ADDEND = 8
    _SCALAR_LIMIT = 4  # alpha and beta are multiples of its inverse, up to it
    _LARGEST_SCALE = 4
    _LARGEST_ZERO = 3
    _LEAST_PRODUCTS = 8

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        products = max(extents.reduction_length.products, 1)
        gain = self._gain(contract.a) * self._gain(contract.b)
        # Such a sum, times such a scalar, plus c, is still exact in the epilogue.
        epilogue_room = min(contract.epilogue.largest_count, 2**24) / (2 * self._SCALAR_LIMIT**2)
        sum_room = contract.accumulator.exact_below - self._SCALAR_LIMIT * self.LARGEST_ADDEND
        sum_room -= self.LARGEST_ADDEND if contract.bias else 0
        for format in contract.a, contract.b:
            if format.scale and not (format.is_block_scaled or contract.widened(format)):
                sum_room *= self._LARGEST_SCALE  # it is applied after the narrow sums
        room = (min(sum_room, epilogue_room) - 1) / gain
        if contract.a.is_unsigned and contract.b.is_unsigned:  # no product cancels another
            room = min(room, max(2 * contract.d.largest_count / gain, self._LEAST_PRODUCTS))
        # Outputs that d holds without rounding show a single wrong product.
        unrounded = contract.d.largest_count / (gain * math.sqrt(products))
        largest = math.sqrt(min(room / products, unrounded))
        a = self._elements(contract.a, largest, extents.a)
        b = self._elements(contract.b, largest, extents.b)
        if products > room:  # even ones would overflow
            kept = self._scattered(self.rng.permutation(extents.length), room / extents.runs)
            a = self._lines(kept, np.take_along_axis(a, kept, axis=1))
        return a, b

    def scales(self, format: Format, shape: Shape) -> Values:
        if self.contract.a.is_block_scaled:
            return format.round(np.abs(self._nonzero(self._LARGEST_SCALE, shape)))
        # Powers of two, so that a subject may divide by them. A lone scale is never 1.
        levels = self.rng.permutation([2.0, self._LARGEST_SCALE])
        return self._unlike_neighbours(np.append(levels, 1), shape)

    def zeros(self, format: Format, shape: Shape, side: int) -> Values:
        levels = [1, 2, self._LARGEST_ZERO, 0 if format.is_unsigned else -1]
        return self._unlike_neighbours(np.array(levels, np.float64), shape)

    def addends(self, format: Format, shape: Shape) -> Values:
        return self._nonzero(self.LARGEST_ADDEND, shape)

    def scalars(self, alpha: float, beta: float) -> tuple[float, float]:
        limit = self._SCALAR_LIMIT
        steps = (math.copysign(min(math.ceil(abs(x) * limit), limit**2), x) for x in (alpha, beta))
        return super().scalars(*(each / limit for each in steps))

    def _gain(self, format: Format) -> int:
        """By how much an element may stand for more than `_elements` is asked for."""
        scale = self._LARGEST_SCALE if format.scale else 1
        return scale * (1 + self._LARGEST_ZERO if format.zero else 1) * (1 + format.is_unsigned)

    def _elements(self, format: Format, largest: float, shape: Shape) -> Values:
        """An unsigned format has as many values as a signed one, and so goes twice as far."""
        most = format.largest_count
        if wide := self.contract.widened(format):  # dequantising must not round
            scale = self._LARGEST_SCALE if format.scale else 1
            most = min(most, wide.largest_count / scale - self._LARGEST_ZERO * bool(format.zero))
        if not format.is_unsigned:
            return self._nonzero(min(largest, most), shape)
        return np.abs(self._nonzero(max(min(2 * largest, most), 2), shape))

    def _unlike_neighbours(self, levels: Values, shape: Shape) -> Values:
        """The first level comes first, and each step along any axis leads to another."""
        index = np.zeros(shape, np.intp)
        for axis, extent in enumerate(reversed(shape)):
            steps = self.rng.integers(1, len(levels), extent)
            index += (steps.cumsum() - steps).reshape(extent, *[1] * axis)
        return levels[index % len(levels)]

    def _nonzero(self, largest: float, shape: Shape) -> Values:
        """No zeros, so that every product counts."""
        from pytest_cutlass.numerics.loops import converted, skip_zero

        values = self.rng.integers(-max(int(largest), 1), max(int(largest), 1), shape, np.int16)
        return converted(skip_zero, values, np.float64)[0]

    def _scattered(self, places: Indices, count: float) -> Indices:
        """For each line of a, up to `count` of `places` that follow each other there."""
        starts = self.rng.integers(max(len(places), 1), size=(self.extents.rows, 1))
        return places.take(starts + np.arange(min(int(count), len(places))), mode="wrap")

    def _lines(self, places: Indices, values: Values) -> Values:
        """An a that is zero elsewhere."""
        a = np.zeros(self.extents.a)
        np.put_along_axis(a, places, values, axis=1)
        return a
