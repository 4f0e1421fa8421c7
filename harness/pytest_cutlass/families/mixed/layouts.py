"""The forms in which Hopper's mixed-input kernels take a narrow operand [L, lines, K]."""

import numpy as np

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.numerics.formats import Bytes, Format, Values
from pytest_cutlass.numerics.storage import POISON, pack_bits

ATOM = 16
"""The lines, and the stretch of K, that one warp gives to one MMA."""
TABLE_ENTRIES = 8
_ORDERS = {4: [0, 2, 4, 6, 1, 3, 5, 7], 8: [0, 2, 1, 3, 4, 6, 5, 7]}
"""Of a thread's values in memory, by their width. The converters then need fewer instructions."""


def shuffled(format: Format, lines: Values) -> Bytes:
    """Each thread's eight values of an atom lie together, and atoms run along the lines first."""
    batch, count, length = lines.shape
    down, across = ceil_div(count, ATOM), ceil_div(length, ATOM)
    codes = np.full((batch, down * ATOM, across * ATOM), POISON, np.uint8)
    codes[..., length:] = 0  # the kernel multiplies by them
    codes[:, :count, :length] = format.codes(lines)
    # A line is (atom, half, thread), and an element of K is (atom, half, thread, pair).
    parts = codes.reshape(batch, down, 2, 8, across, 2, 4, 2).transpose(0, 4, 1, 3, 6, 5, 2, 7)
    memory = parts.reshape(-1, 8)[:, _ORDERS[format.bits]].ravel()
    return pack_bits(memory if memory.size else np.zeros(2, np.uint8), format.bits)


def for_a_table(lines: Values) -> Values:
    """An s4 is looked up by its last three bits, so a positive one takes its negative's."""
    return np.where(lines > 0, TABLE_ENTRIES - lines, lines)


def tables(format: Format, scales: Values) -> Values:
    """Each scale times -8 to -1."""
    return format.round(scales[..., None] * np.arange(-TABLE_ENTRIES, 0))
