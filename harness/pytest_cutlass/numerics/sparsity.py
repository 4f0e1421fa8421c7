"""2:4 sparsity along K: the stored values, and Hopper's metadata layout for 16-bit types."""

import numpy as np

from pytest_cutlass.numerics.formats import Bytes, Values
from pytest_cutlass.numerics.storage import ceil_div, pack_nibbles

GROUP = 4
KEPT = 2

_ATOM_ROWS = 64
_MAX_ATOM_COLUMNS = 128
_WORD = 16  # columns whose metadata shares one 16-bit word


def compress(dense: Values) -> tuple[Values, Bytes]:
    """[L, M, K] into values [L, M, K/2] and one nibble of positions a group, [L, M, K/4]."""
    groups = dense.reshape(*dense.shape[:-1], dense.shape[-1] // GROUP, GROUP)
    overfull = np.argwhere(np.count_nonzero(groups, axis=-1) > KEPT)
    if len(overfull):
        *_, row, group = overfull[0]
        raise ValueError(f"row {row} has more than {KEPT} values from column {group * GROUP}")
    kept = np.sort(np.argsort(groups == 0, axis=-1, kind="stable")[..., :KEPT])
    values = np.take_along_axis(groups, kept, axis=-1)
    nibbles = (kept[..., 0] + GROUP * kept[..., 1]).astype(np.uint8)
    return values.reshape(*dense.shape[:-1], dense.shape[-1] // KEPT), nibbles


def sm90_metadata(nibbles: Bytes, tile_k: int) -> Bytes:
    """Lay out nibbles [L, M, K/4] for a kernel with that K tile. Padding is zero."""
    batches, rows, groups = nibbles.shape
    columns = min(tile_k, _MAX_ATOM_COLUMNS)
    atoms_m, atoms_k = ceil_div(rows, _ATOM_ROWS), ceil_div(groups * GROUP, columns)
    batch, m, group = np.ogrid[:batches, :rows, :groups]
    k = group * GROUP
    r, c = m % _ATOM_ROWS, k % columns
    within = (
        c % _WORD
        + _WORD * (r // 8 % 2)
        + 2 * _WORD * (c // (2 * _WORD))
        + columns * (r % 8 + 8 * (c // _WORD % 2) + 16 * (r // 16))
    )
    atom = (batch * atoms_k + k // columns) * atoms_m + m // _ATOM_ROWS
    atom_size = _ATOM_ROWS * columns
    memory = np.zeros(max(batches * atoms_k * atoms_m, 1) * atom_size // GROUP, np.uint8)
    memory[(atom * atom_size + within) // GROUP] = nibbles
    return pack_nibbles(memory)
