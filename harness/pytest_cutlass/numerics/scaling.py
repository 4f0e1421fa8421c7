"""The interleaved layout in which Blackwell's tensor cores read block scales."""

import numpy as np

from pytest_cutlass.numerics.formats import Bytes, Format, Values
from pytest_cutlass.numerics.storage import ceil_div

_ATOM_ROWS = 128
_ATOM_BLOCKS = 4
_ATOM_BYTES = _ATOM_ROWS * _ATOM_BLOCKS


def swizzle(scales: Values, format: Format) -> Bytes:
    """Lay out scales [L, rows, blocks]. Padding is zero: a NaN there would reach real rows."""
    batches, rows, blocks = scales.shape
    atoms_rows, atoms_blocks = ceil_div(rows, _ATOM_ROWS), ceil_div(blocks, _ATOM_BLOCKS)
    batch, row, block = np.ogrid[:batches, :rows, :blocks]
    atom = (batch * atoms_rows + row // _ATOM_ROWS) * atoms_blocks + block // _ATOM_BLOCKS
    within = 16 * (row % 32) + 4 * (row % _ATOM_ROWS // 32) + block % _ATOM_BLOCKS
    memory = np.zeros(max(batches * atoms_rows * atoms_blocks, 1) * _ATOM_BYTES, np.uint8)
    memory[atom * _ATOM_BYTES + within] = scales.astype(format.dtype).view(np.uint8)
    return memory
