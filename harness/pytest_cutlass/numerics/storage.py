"""How a tensor's values lie in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.numerics.formats import Bytes, Format, Values

POISON = 0xFF
"""A NaN in every floating-point format that has one."""
_CACHED_ELEMENTS, _STRIP = 2**18, 32
_POISON_BYTE = np.uint8(POISON).view("i1")


def pack_bits(codes: Bytes, bits: int) -> Bytes:
    """Pack the low `bits` of each byte end to end. Earlier codes take the lower bits."""
    if bits >= 8:
        return codes
    if bits == 4 and len(codes) % 2 == 0:  # a fast path with the same result
        return ((codes[0::2] & 0xF) | (codes[1::2] << 4)).astype(np.uint8, copy=False)
    spread = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(spread, bitorder="little")


def unpack_bits(memory: Bytes, bits: int) -> Bytes:
    if bits >= 8:
        return memory
    spread = np.unpackbits(memory, count=8 * len(memory) // bits * bits, bitorder="little")
    return np.packbits(spread.reshape(-1, bits), axis=1, bitorder="little").ravel()


def _copy(target: NDArray[Any], source: NDArray[Any]) -> None:
    """In strips, since NumPy would transpose with a miss of the cache for each element."""
    if source.size <= _CACHED_ELEMENTS:
        target[...] = source
        return
    axis = int(np.argmin(np.where(np.equal(target.shape, 1), np.inf, target.strides)))
    is_transposed = source.strides[axis] > _STRIP * source.itemsize
    starts = range(_STRIP, target.shape[axis] * is_transposed, _STRIP)
    for strip, part in zip(*(np.split(it, starts, axis) for it in (target, source)), strict=True):
        strip[...] = part


@dataclass(frozen=True)
class Strided:
    format: Format
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """Strides count elements, not bytes."""
    start: int = field(default=0, kw_only=True)
    """The unused elements before the first."""

    @classmethod
    def row_major(
        cls,
        format: Format,
        shape: tuple[int, ...],
        alignment: int = 1,
        pad: int = 0,
        gap: int | None = None,
    ) -> Self:
        """Rows start on multiples of `alignment`, with `pad` more such steps between them.

        Batches have `gap` steps between them, and by default `pad` as well.
        """
        strides = [1, round_up(max(shape[-1], 1), alignment) + pad * alignment]
        for extent in shape[-2:0:-1]:
            strides.append(strides[-1] * max(extent, 1))
        strides[-1] += (pad if gap is None else gap) * alignment
        return cls(format, shape, tuple(reversed(strides)))

    @classmethod
    def in_order(
        cls, format: Format, shape: tuple[int, ...], row_major: bool, *padding: int
    ) -> "Strided":
        """Lay out matrices [L, rows, columns] in either order. `padding` is as for `row_major`."""
        if row_major:
            return cls.row_major(format, shape, *padding)
        return cls.row_major(format, (shape[0], shape[2], shape[1]), *padding).transposed()

    def transposed(self) -> "Strided":
        """The same memory with the last two dimensions exchanged."""
        return self.permuted([*range(len(self.shape) - 2), -1, -2])

    def permuted(self, order: Sequence[int]) -> "Strided":
        """The same memory, with the dimension `order[i]` in place i."""
        shape, strides = (tuple(each[i] for i in order) for each in (self.shape, self.strides))
        return Strided(self.format, shape, strides, start=self.start)

    @property
    def span(self) -> int:
        """The elements up to the last. An empty tensor has one, so that it has an address."""
        if not all(self._allocated):
            return self.start + 1
        steps = zip(self._allocated, self.strides, strict=True)
        return self.start + 1 + sum((extent - 1) * stride for extent, stride in steps)

    @property
    def is_dense(self) -> bool:
        """No stride leaves a gap, not even that of an extent of 1."""
        steps = zip(self._allocated, self.strides, strict=True)
        return max(extent * stride for extent, stride in steps) == math.prod(self.shape) > 0

    def encode(self, values: NDArray[Any] | None = None, gaps: int = POISON) -> Bytes:
        """Return memory that holds `values`, which must be representable; poison if None."""
        dtype, bits = self.format.codes_dtype, self.format.bits
        whole_bytes = round_up(self.span, math.lcm(bits, 8) // bits)
        memory = np.full(whole_bytes * dtype.itemsize, gaps, np.uint8)
        if values is None:
            self._view(memory, np.dtype(f"i{dtype.itemsize}"))[self._used] = _POISON_BYTE
        elif self._used is ...:
            _copy(self._view(memory, dtype), self.format.codes(values))
        else:
            self._view(memory, dtype)[self._used] = self.format.codes(values)
        return pack_bits(memory, bits)

    def elements(self, memory: Bytes) -> NDArray[Any]:
        """In their own type."""
        return np.asarray(
            self._view(unpack_bits(memory, self.format.bits), self.format.dtype)[self._used]
        )

    def decode(self, memory: Bytes) -> Values:
        codes = self.elements(memory).view(self.format.codes_dtype)
        if not codes.flags.c_contiguous:
            _copy(in_order := np.empty(codes.shape, codes.dtype), codes)
            codes = in_order
        return self.format.values(codes)

    def changed_gaps(self, memory: Bytes, gaps: int) -> NDArray[np.intp]:
        """The offsets of the bytes between the elements that no longer hold `gaps`."""
        if self.span == math.prod(self.shape):
            return np.empty(0, np.intp)
        untouched = self.encode(gaps=gaps)
        return np.flatnonzero((memory != untouched) & (untouched != POISON))

    @property
    def _allocated(self) -> tuple[int, ...]:
        """The shape of the allocation, which the strides describe."""
        return self.shape

    @property
    def _used(self) -> Any:
        """The index that selects the tensor from its allocation."""
        return ...

    def _view(self, memory: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self._allocated, dtype, memory, self.start * dtype.itemsize, strides)


@dataclass(frozen=True)
class Leading(Strided):
    """A tensor that is the first lines of a larger one. The unused lines count as gaps."""

    axis: int
    lines: int
    """The extent of the larger tensor along `axis`."""

    @classmethod
    def among(cls, larger: Strided, axis: int, count: int) -> Self:
        shape = *larger.shape[:axis], count, *larger.shape[axis + 1 :]
        return cls(larger.format, shape, larger.strides, axis, larger.shape[axis])

    @property
    def larger(self) -> Strided:
        return Strided(self.format, self._allocated, self.strides, start=self.start)

    @property
    def index(self) -> NDArray[np.intp]:
        """The position of each line in the larger tensor."""
        return np.arange(self.shape[self.axis])

    @property
    def _allocated(self) -> tuple[int, ...]:
        return *self.shape[: self.axis], self.lines, *self.shape[self.axis + 1 :]

    @property
    def _used(self) -> Any:
        return *[slice(None)] * self.axis, self.index


class Indexed(Leading):
    """A tensor whose lines are scattered in a larger one."""

    @property
    def index(self) -> NDArray[np.intp]:
        return np.random.default_rng(self.lines).permutation(self.lines)[super().index]
