"""How a tensor's values lie in memory."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.numerics.formats import Bytes, Format, Values

POISON = 0xFF
"""A NaN in every floating-point format that has one."""


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def pack_nibbles(nibbles: Bytes) -> Bytes:
    """Two to a byte, the earlier one in the low half."""
    return ((nibbles[0::2] & 0xF) | (nibbles[1::2] << 4)).astype(np.uint8, copy=False)


@dataclass(frozen=True)
class Strided:
    format: Format
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""

    @classmethod
    def row_major(
        cls, format: Format, shape: tuple[int, ...], alignment: int = 1, pad: int = 0
    ) -> Self:
        """Rows start on multiples of `alignment`, with `pad` more such steps between them."""
        strides = [1, round_up(max(shape[-1], 1), alignment) + pad * alignment]
        for extent in shape[-2:0:-1]:
            strides.append(strides[-1] * max(extent, 1))
        strides[-1] += pad * alignment  # nor do batches follow each other closely
        return cls(format, shape, tuple(reversed(strides)))

    def transposed(self) -> "Strided":
        """The same memory with the last two dimensions exchanged."""
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return Strided(self.format, shape, strides)

    def encode(self, values: Values | None = None) -> Bytes:
        """Memory that holds `values`, which must be representable. All else is poison."""
        # Never empty, so that a tensor without elements still has an address.
        elements = round_up(max(self.shape[0], 1) * self.strides[0], 2)
        memory = np.full(elements * self.format.dtype.itemsize, POISON, np.uint8)
        if values is not None:
            self._view(memory)[...] = values
        return pack_nibbles(memory) if self.format.bits == 4 else memory

    def decode(self, memory: Bytes) -> Values:
        if self.format.bits == 4:
            memory = np.stack([memory & 0xF, memory >> 4], axis=-1).ravel()
        return self._view(memory).astype(np.float64, order="C")

    def _view(self, memory: Bytes) -> NDArray[Any]:
        dtype = self.format.dtype
        strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, memory, strides=strides)
