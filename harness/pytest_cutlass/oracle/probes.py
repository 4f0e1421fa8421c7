"""Data with one exact answer, each kind made so that one loss of precision changes that answer.

An error bound widens with K. These stay as sharp at any K, for any order of summation. The last two
have the bound of one product.
"""

import math
from dataclasses import replace

import numpy as np

from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.numerics.formats import BF16, F32, UE4M3, Format, Values, binade
from pytest_cutlass.oracle.operand import Operand, block_maxima, scales_shape
from pytest_cutlass.oracle.patterns import Exact, Indices, Random, Shape


class Probe(Exact):
    def scales(self, format: Format, shape: Shape) -> Values:
        return np.ones(shape)

    def zeros(self, format: Format, shape: Shape, side: int) -> Values:
        return np.zeros(shape)

    def scalars(self, alpha: float, beta: float) -> tuple[float, float]:
        """-1 takes a subject's path for any scalar, and rounds nothing."""
        return 1.0 if alpha == 1 else -1.0, float(beta) if beta in (0, 1) else -1.0

    def _largest(self, format: Format) -> float:
        """Of the values that stay as they are if the subject widens them."""
        wide = self.contract.widened(format) if format.is_integer else None
        return min(format.largest, wide.largest_count) if wide else format.largest


class _HeavyAndLight(Probe):
    """A few large products among small ones, whose magnitudes together fill the accumulator."""

    _MOST_LIGHTS = 64
    _LARGEST_LIGHT = 3
    _LEAST_PLACES = 8  # for heavy products, so that rows differ in where they have theirs
    _SCALE_EXPONENT = 8  # the most, of a block with heavy values

    def with_scales(self, format: Format, lines: Values, side: int) -> Operand:
        """Heavy values have blocks of their own, whose scales bring them into the format."""
        if not self._has_block_scales:
            return super().with_scales(format, lines, side)
        scales = binade(block_maxima(format, np.abs(lines))) / 2 ** (format.top_exponent - 1)
        operand = Operand.in_format(format, lines, scales.clip(1))
        return replace(operand, values=lines / operand.element_scales)

    @property
    def _has_block_scales(self) -> bool:
        """Scales that the tensor cores apply, and so a part of the range of their sums."""
        return self.contract.a.is_block_scaled

    @property
    def _block(self) -> int:
        """The places that are all heavy or all light."""
        return self.contract.a.scale_vector if self._has_block_scales else 1

    def _budget(self, limit: float) -> float:
        """What the magnitudes in one run may add up to. The light ones take a quarter."""
        return (
            limit - 1 - self.LARGEST_ADDEND * (1 + bool(self.contract.bias))
        ) / self.extents.runs

    def _exponents(self, total: float) -> tuple[int, int, int]:
        """The exponents of a heavy a and b, and how many such products stay within `total`."""
        bits = math.floor(math.log2(max(total, 1)))
        # An integer type's largest value stands in for the power of two just past it.
        formats = self.contract.a, self.contract.b
        gain = self._SCALE_EXPONENT if self._has_block_scales else 0
        top_a, top_b = (each.top_exponent - (not each.is_integer) + gain for each in formats)
        a = min(top_a, bits - min(top_b, bits // 2))
        b = min(top_b, bits - a)
        return a, b, 2 ** (bits - a - b) if total >= 1 else 0

    def _heavy(self, format: Format, exponent: int, spread: int, lines: int) -> Values:
        """[lines, 1]. Half of them have the full exponent, and the others up to `spread` less."""
        shape = lines, 1
        less = self.rng.integers(spread + 1, size=shape) * self.rng.integers(2, size=shape)
        largest = self._largest(format) if format.is_integer else np.inf
        return np.minimum(2.0 ** (exponent - less), largest) * self._nonzero(1, shape)

    def _lights(self, heavy_places: int, count: float) -> tuple[Values, Values, Indices]:
        """a and b with light values, and the places that are left for heavy ones, in order."""
        length, size = self.extents.length, self._block
        blocks = self.rng.permutation(ceil_div(length, size))
        order = (size * blocks[:, None] + np.arange(size)).ravel()
        parts = np.split(order, [min(round_up(heavy_places, size), max(len(order) - size, 0))])
        heavy, light = (part[part < length] for part in parts)
        places = self._scattered(light, min(count / self._LARGEST_LIGHT, self._MOST_LIGHTS))
        a = self._lines(places, self._nonzero(1, places.shape))
        return a, self._nonzero(self._LARGEST_LIGHT, self.extents.b), np.sort(heavy)


class Cancelling(_HeavyAndLight):
    """An early heavy product cancels a late one. The sum is small, and the partial sums are not."""

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        limit = contract.accumulator.exact_below
        if contract.a.is_unsigned:  # nothing cancels, so the epilogue must hold the sum as well
            limit = min(limit, contract.epilogue.largest_count)
        budget = self._budget(limit)
        exponent_a, exponent_b, count = self._exponents(budget * 3 / 8)
        pairs = min(max(count, self._LEAST_PLACES), extents.length // 3)
        unrounded = max(contract.d.largest_count * 3 / 4 / extents.runs, self._LARGEST_LIGHT)
        a, b, places = self._lights(2 * round_up(pairs, self._block), min(budget / 4, unrounded))
        pairs = len(places) // 2
        b[..., places] = self._heavy(contract.b, exponent_b, exponent_b, extents.columns)
        heavy = self._heavy(contract.a, exponent_a, exponent_a, extents.rows)
        chosen = self._scattered(np.arange(pairs), count)
        np.put_along_axis(a, places[chosen], heavy, axis=1)
        np.put_along_axis(a, places[chosen + pairs], -heavy, axis=1)
        return a, b


class Ties(_HeavyAndLight):
    """Sums a few bits longer than d holds, so that many fall on a tie or beside one."""

    _EXTRA_BITS = 6
    _ODD_SCALE = 0.75

    def scales(self, format: Format, shape: Shape) -> Values:
        """Where fp32 has room for it, one that shows a sum that is rounded before it is scaled."""
        contract = self.contract
        is_plain = contract.a.bits == contract.b.bits and not contract.a.is_block_scaled
        if is_plain and format.bits >= 16 >= contract.d.bits and contract.epilogue == F32:
            return self._unlike_neighbours(self.rng.permutation([self._ODD_SCALE, 1]), shape)
        return super().scales(format, shape)

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        limit = min(contract.accumulator.exact_below, contract.epilogue.largest_count)
        budget = self._budget(limit)
        wanted = contract.d.largest_count * 2**self._EXTRA_BITS
        in_range = contract.d.largest / 2 / math.sqrt(extents.runs)  # their signs are random
        if contract.d.is_integer and contract.d.bits == 8:  # it has no ties, and must saturate
            wanted = in_range = math.inf
        exponent_a, exponent_b, count = self._exponents(min(budget * 3 / 4, wanted, in_range))
        spread = min(max(exponent_a + exponent_b - contract.d.precision, 0), exponent_a)
        heavy_places = min(max(count, self._LEAST_PLACES), extents.length // 2)
        a, b, places = self._lights(heavy_places, budget / 4)
        b[..., places] = self._heavy(contract.b, exponent_b, 0, extents.columns)
        heavy = self._heavy(contract.a, exponent_a, spread, extents.rows)
        np.put_along_axis(a, self._scattered(places, count), heavy, axis=1)
        return a, b


class Singles(Probe):
    """Each output is one product, or one element of c, from the whole range of their formats.

    That takes in every bit of an operand, subnormals, underflow and overflow.
    """

    _POOL = 2**12  # values to choose from: drawing each anew would take most of the time
    _ADDEND_EVERY = 8  # columns
    _SMALL_ALPHA = -(2.0**-4)
    _SPREAD = 32  # of the exponents of the lines' scales, either way
    _SHIFTS = 32, -95, -32, 95  # of the blocks' exponents, so that together they reach every code

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        a_places = self._scattered(self.rng.permutation(extents.length), 1)
        a_values, b = self._any(contract.a, a_places.shape), self._any(contract.b, extents.b)
        precisions = contract.a.precision + contract.b.precision
        if precisions > self._bits:
            # The product would round, so the two take turns at being a power of two.
            a_values = np.where(a_places % 2, np.copysign(binade(a_values), a_values), a_values)
            b[..., ::2] = np.copysign(binade(b[..., ::2]), b[..., ::2])
        run, column = np.ogrid[: extents.runs, : extents.columns]
        b[:, (column % extents.runs != run) | self._is_addend(column)] = 0
        return self._lines(a_places, a_values), b

    def with_scales(self, format: Format, lines: Values, side: int) -> Operand:
        """Scales of every finite code. For one output, their product is the same in every block.

        So it stays in fp32's range, and the blocks of zeros cannot shift the one term's alignment.
        """
        contract = self.contract
        has_room = contract.a.precision + contract.b.precision + 2 * BF16.precision <= F32.precision
        is_late = format.scale == F32 and has_room and not contract.widened(format)
        if not (contract.a.is_block_scaled or is_late):
            return super().with_scales(format, lines, side)
        batch, count, blocks = scales_shape(format, lines.shape)
        exponents, shifts = np.arange(-self._SPREAD, self._SPREAD + 1.0), np.zeros(blocks)
        if format.scale == UE4M3:
            pool = np.unique(np.abs(UE4M3.by_code[np.isfinite(UE4M3.by_code)]))
        elif format.scale == F32:  # with as many bits as leave the product exact
            pool = BF16.round(np.exp2(exponents + self.rng.random(len(exponents))))
        else:
            pool, shifts = np.exp2(exponents), side * np.resize(self._SHIFTS, blocks)
        scales = np.resize(self.rng.permutation(pool), (batch, count, 1)) * np.exp2(shifts)
        # Beside the extreme scales, only ones keep every order of the multiplications in range.
        block = np.arange(lines.shape[-1]) // format.scale_vector
        is_extreme = np.abs(shifts[block]) > self._SPREAD
        return Operand.in_format(format, np.where(is_extreme, np.sign(lines), lines), scales)

    def bias(self, format: Format, shape: Shape) -> Values:
        return np.zeros(shape)

    def addends(self, format: Format, shape: Shape) -> Values:
        c = np.full(shape, -0.0)
        columns = self._is_addend(np.arange(shape[-1]))
        c[..., columns] = self._any(format, c[..., columns].shape)
        return c

    def scalars(self, alpha: float, beta: float) -> tuple[float, float]:
        """Where no product can overflow, a small alpha brings some back into d's range."""
        alpha, beta = super().scalars(alpha, beta)
        a, b, epilogue = self.contract.a, self.contract.b, self.contract.epilogue
        fits = a.top_exponent + b.top_exponent <= self._top_exponent and not epilogue.is_integer
        return self._SMALL_ALPHA if fits and alpha != 1 else alpha, beta

    @property
    def _top_exponent(self) -> int:
        """The largest exponent that a term can have on its way to the output's rounding."""
        contract = self.contract
        return min(contract.accumulator.format.top_exponent, contract.epilogue.top_exponent)

    @property
    def _bits(self) -> int:
        """The bits that a term keeps on its way to the output's rounding."""
        accumulator = math.ceil(math.log2(self.contract.accumulator.exact_below))
        return min(accumulator, self.contract.epilogue.precision)

    def _is_addend(self, column: Indices) -> np.typing.NDArray[np.bool_]:
        return np.asarray(column % self._ADDEND_EVERY == 2)

    def _any(self, format: Format, shape: Shape) -> Values:
        size = min(math.prod(shape), self._POOL)
        least = 0 if format.is_integer else math.log2(format.least_normal) - format.precision
        top = format.top_exponent
        # Where d has the wider range, what an overflow inside the subject gives is not specified.
        if self._top_exponent < self.contract.d.top_exponent:
            top = min(top, self._top_exponent // 2)
        if self.contract.activation.rounds:  # x + x, on the way, must not overflow
            top = min(top, F32.top_exponent // 2 - 1)
        powers = np.exp2(self.rng.uniform(least, top, size))
        if format.precision > F32.precision:  # the last bit of exp2 depends on the processor
            fractions, exponents = np.frexp(powers)
            powers = np.ldexp(F32.round(fractions), exponents)
        sizes = powers * self.rng.uniform(0.5, 1, size)
        if format.is_integer:
            sizes = self.rng.uniform(0, 2.0**top, size)
        step = np.maximum(format.read_spacing(sizes), binade(sizes) * 2.0 ** (1 - self._bits))
        pool = np.trunc(sizes / step) * step * self._nonzero(1, (size,))
        pool = pool.clip(-self._largest(format), self._largest(format))
        return np.asarray(pool[self.rng.integers(max(size, 1), size=shape, dtype=np.uint16)])


class Specials(Probe):
    """Small integers with NaN, Inf and both zeros among them, and whole blocks of zeros."""

    _LINES_A_SPECIAL = 6
    _LINES_A_NAN_SCALE = 50  # few, since each poisons a block of a block-scaled d in every row
    _LINES_A_PLAIN_BLOCK = 16
    """Such lines start with a block of ones. Elsewhere an Inf in place of a NaN scale would meet a
    zero or both signs, and give a NaN all the same."""
    _ELEMENTS_A_ZERO = 8
    _ADDENDS_A_SPECIAL = 32

    def factors(self) -> tuple[Values, Values]:
        contract, extents = self.contract, self.extents
        a, b = super().factors()
        for lines in (a, b):
            self._replace(lines, self._ELEMENTS_A_ZERO, np.array([0.0, -0.0]))
        self._mark(a, contract.a)
        self._mark(b.reshape(math.prod(extents.b[:-1]), extents.length), contract.b)
        # A kernel that skips blocks of zeros loses their product with an Inf.
        rows, length = (int(self.rng.integers(extent * 3 // 4 + 1)) for extent in extents.a)
        a[:rows, :length] = -0.0
        a[self.rng.random(extents.rows) < 1 / self._ELEMENTS_A_ZERO] = 0
        if vector := max(it.scale_vector * it.is_block_scaled for it in (contract.a, contract.b)):
            a[:: self._LINES_A_PLAIN_BLOCK, :vector] = b[
                ..., :: self._LINES_A_PLAIN_BLOCK, :vector
            ] = 1
        return a, b

    def scales(self, format: Format, shape: Shape) -> Values:
        scales = super().scales(format, shape)
        if self.extents.length:
            self._replace(scales, self._LINES_A_NAN_SCALE * shape[-1], np.array([np.nan]))
            if format.bits == 8 and shape[1] > 2 * self._LINES_A_NAN_SCALE:
                scales[0, 0, 0] = np.nan
        return scales

    def addends(self, format: Format, shape: Shape) -> Values:
        c = super().addends(format, shape)
        self._replace(c, self._ADDENDS_A_SPECIAL, np.append(format.non_finite, -0.0))
        return c

    def _replace(self, values: Values, one_in: int, choices: Values) -> None:
        count = values.size // one_in
        values.put(self.rng.integers(values.size or 1, size=count), self.rng.choice(choices, count))

    def _mark(self, lines: Values, format: Format) -> None:
        """Some lines get one special value or two, often at an end: that is where masks work."""
        if not (lines.size and len(specials := format.non_finite)):
            return
        share = 1 / (self._LINES_A_SPECIAL * self.extents.runs)
        chosen = np.flatnonzero(self.rng.random(len(lines)) < share)
        chosen = np.append(chosen, chosen[::4])
        length = self.extents.length
        places = self.rng.integers(-length, 2 * length, len(chosen)).clip(0, length - 1)
        lines[chosen, places] = self.rng.choice(specials, len(chosen))


class _OneTerm(Random):
    """Each output is one product of random values, so that only a few roundings make its bound."""

    def scalars(self, alpha: float, beta: float) -> tuple[float, float]:
        return 1.0, 0.0

    def factors(self) -> tuple[Values, Values]:
        a, b = super().factors()
        places = self.rng.integers(max(self.extents.length, 1), size=(len(a), 1))
        return np.where(np.arange(self.extents.length) == places, a, 0), b

    def zeros(self, format: Format, shape: Shape, side: int) -> Values:
        """A zero point of a would bring back the other products."""
        return np.zeros(shape) if side > 0 else super().zeros(format, shape, side)

    def bias(self, format: Format, shape: Shape) -> Values:
        return np.zeros(shape)


class Scales(_OneTerm):
    """Scales that use every bit of their format. Some are far from 1, or subnormal."""

    _EXPONENTS = -4, 4
    _FAR_SHARE = 1 / 4

    def with_scales(self, format: Format, lines: Values, side: int) -> Operand:
        operand = super().with_scales(format, lines, side)
        assert format.scale is not None and operand.scales is not None  # noqa: PT018
        exponents = self.rng.uniform(*self._reach(format, format.scale), operand.scales.shape)
        is_far = self.rng.random(exponents.shape) < self._FAR_SHARE
        scales = np.where(is_far, format.scale.round(2**exponents), operand.scales)
        return replace(operand, scales=scales)

    def _reach(self, format: Format, scale: Format) -> tuple[float, float]:
        """The exponents with which no product leaves a type that it may pass through."""
        span = float(self.contract.epilogue.top_exponent // 5)
        least, most = max(-span, _least_exponent(scale)), min(span, scale.top_exponent - 1.0)
        if wide := self.contract.widened(format):
            top = min(wide.top_exponent, scale.top_exponent if scale.bits >= 16 else math.inf)
            least = max(least, _least_exponent(wide) + 1)
            most = min(most, top - format.top_exponent - 2)
        return least, most


class Bias(_OneTerm):
    """A bias that uses every bit of its format, beside products of about its size."""

    def scales(self, format: Format, shape: Shape) -> Values:
        return np.ones(shape)

    def bias(self, format: Format, shape: Shape) -> Values:
        return self._draw(format, shape)


def _least_exponent(format: Format) -> float:
    """Of its least subnormal number."""
    return math.log2(format.least_normal) + 1 - format.precision
