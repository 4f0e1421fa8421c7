"""Structured sparsity along K, and where CUTLASS's kernels keep the two parts of such a matrix.

Half of each group of elements is stored. A nibble of metadata says which half.
"""

import enum
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.numerics.formats import Format

Offsets = NDArray[np.int64]

SPARSITY = 2
SM90_ATOM_COLUMNS = 128
"""The most. A kernel with a smaller K tile has that."""

# Metadata is a transposition of the nibbles. A row is ((M * _ + r2) * 2 + r1) * 8 + r0, where M
# counts atoms; a group along K is likewise (K, c2, c1, c0), where c0 runs within a word.
AXES = ("L", "M", "r2", "r1", "r0", "K", "c2", "c1", "c0")
_BY_ROWS = ("L", "K", "M", "r2", "r1", "r0", "c2", "c1", "c0")
_INTERLEAVED = ("L", "K", "M", "r2", "c1", "r0", "c2", "r1", "c0")
_FOR_LDMATRIX = ("L", "K", "M", "r0", "r2", "c2", "c1", "r1", "c0")


def group_size(format: Format) -> int:
    """tf32 keeps 1 of 2, block-scaled FP4 and int4 2 pairs of 4, and the other types 2 of 4."""
    return 8 if format.is_paired else 2 if format.bits == 32 else 4


class Metadata(enum.StrEnum):
    """The layouts of metadata, each named after the first architecture that has it."""

    SM80 = enum.auto()
    SM90 = enum.auto()
    SM100 = enum.auto()


@dataclass(frozen=True)
class SparseLayout:
    format: Format
    style: Metadata
    tile_k: int = SM90_ATOM_COLUMNS
    """The kernel's, which matters only on sm90."""
    row_major: bool = True

    @staticmethod
    def tile_k_step(format: Format) -> int:
        """What sm90's K tile is a multiple of."""
        return 512 // format.bits

    @property
    def group(self) -> int:
        return group_size(self.format)

    @cached_property
    def atom(self) -> tuple[int, int]:
        """The rows and columns of the dense matrix that the metadata is padded to."""
        if self.style is Metadata.SM80:
            return 128 // self._word, 2 * self._word * self.group
        if self.style is Metadata.SM90:
            return 64, min(self.tile_k, SM90_ATOM_COLUMNS)
        return 128, 32 * self.group

    @property
    def order(self) -> list[int]:
        """The order of `AXES` in memory, the outermost first."""
        if self.style is Metadata.SM80:
            names = _FOR_LDMATRIX
        else:
            names = _INTERLEAVED if self.format.bits >= 16 else _BY_ROWS
        return [AXES.index(name) for name in names]

    @property
    def has_null_nibbles(self) -> bool:
        """CUTLASS's compressor marks padding and empty groups with 0, which PTX does not define.

        sm80 has no compressor to follow, so there they name the first elements.
        """
        return self.style is not Metadata.SM80

    def extents(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The extents of `AXES`, for a dense [L, M, K]."""
        (batch, m, k), (rows, columns) = shape, self.atom
        words = columns // self.group // self._word
        across = ceil_div(k, columns), words // 2, 2, self._word
        return batch, ceil_div(m, rows), rows // 16, 2, 8, *across

    def metadata_bytes(self, shape: tuple[int, ...]) -> int:
        return math.prod(self.extents(shape)) // 2

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        """The shape of the stored values of a dense [L, M, K], with their padding."""
        (batch, m, k), bits = shape, self.format.bits
        # TMA moves 16 bytes, or 128 elements where it widens them to bytes.
        line = 128 if bits < 8 and not self.format.is_paired else 128 // bits
        if self.style is Metadata.SM80:
            rows, columns = self.atom
        else:
            rows, columns = (1, line * SPARSITY) if self.row_major else (line, self.group)
        return batch, round_up(m, rows), round_up(k, columns) // SPARSITY

    def offsets(self, shape: tuple[int, ...], places: Offsets) -> Offsets:
        """For groups that start at [count, 3] places: of the first value, and of the nibble."""
        (batch, m, k), extents = places.T, self.extents(shape)
        _, rows, columns = self.stored_shape(shape)
        within = m * columns + k // SPARSITY if self.row_major else m + rows * (k // SPARSITY)
        digits = batch, *np.unravel_index(m, extents[1:5])
        digits += np.unravel_index(k // self.group, extents[5:])
        in_memory = [digits[axis] for axis in self.order]
        nibbles = np.ravel_multi_index(in_memory, [extents[axis] for axis in self.order])
        return np.stack([batch * rows * columns + within, nibbles], axis=1)

    @property
    def _word(self) -> int:
        """The nibbles of one row that stay together."""
        return 8 if self.style is Metadata.SM80 and self.format.bits <= 8 else 4
