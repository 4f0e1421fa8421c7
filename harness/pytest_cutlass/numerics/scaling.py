"""The interleaved layout in which Blackwell's kernels keep block scales."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.numerics.formats import Bytes, Format, Values
from pytest_cutlass.numerics.storage import POISON

_ATOM_ROWS = 128
_ATOM_BLOCKS = 4
_ATOM_BYTES = _ATOM_ROWS * _ATOM_BLOCKS


@dataclass(frozen=True)
class Interleaved:
    """A layout of scales with the methods of `Strided`. It pads rows to 128 and blocks to 4."""

    format: Format
    shape: tuple[int, ...]
    """Batches, rows and blocks."""
    gap: int = 0
    """Unused atoms between two batches."""

    @property
    def batch_bytes(self) -> tuple[int, int]:
        """The size of one batch, with its padding, and the stride."""
        size = math.prod(self._atoms[1:]) * _ATOM_BYTES
        return size, size + self.gap * _ATOM_BYTES

    @property
    def size(self) -> int:
        """The size in bytes, with the padding."""
        size, stride = self.batch_bytes
        return (self.shape[0] - 1) * stride + size

    def encode(self, values: NDArray[Any] | None = None, gaps: int = POISON) -> Bytes:
        memory = np.full(max(self.size, 1), gaps, np.uint8)
        memory[self._offsets] = POISON if values is None else self.format.codes(values)
        return memory

    def decode(self, memory: Bytes) -> Values:
        return self.format.by_code[memory[self._offsets]]

    def changed_gaps(self, memory: Bytes, gaps: int) -> NDArray[np.intp]:
        """Report nothing: an epilogue stores up to four scales at once, into the padding too."""
        return np.empty(0, np.intp)

    @property
    def _atoms(self) -> tuple[int, int, int]:
        batches, rows, blocks = self.shape
        return batches, ceil_div(rows, _ATOM_ROWS), ceil_div(blocks, _ATOM_BLOCKS)

    @property
    def _offsets(self) -> NDArray[np.intp]:
        (batches, rows, blocks), (*_, across) = self.shape, self._atoms
        batch, row, block = np.ogrid[:batches, :rows, :blocks]
        atom = row // _ATOM_ROWS * across + block // _ATOM_BLOCKS
        within = 16 * (row % 32) + 4 * (row % _ATOM_ROWS // 32) + block % _ATOM_BLOCKS
        return np.asarray(batch * self.batch_bytes[1] + atom * _ATOM_BYTES + within)
