"""The tables of `grid.cuh` and `tiles.cuh`, made on the host for the simulator.

On a GPU, CUB sorts the leaves and the rows, and the simulator has no answers for CUB's host code.
"""

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.families.voxel.sets import ABSENT, Coords
from pytest_cutlass.ops.voxel.abi import LEAF_WORDS, SLAB_ROWS, SLABS, SLOT_WORDS, TILE_ROWS

_SIDE, _WORD_BITS = 8, 32


def leaves_of(coords: Coords) -> tuple[Coords, NDArray[np.intp]]:
    """The key of each leaf, and the leaf of each voxel."""
    keys, leaves = np.unique(_batched(coords) // (1, *[_SIDE] * 3), axis=0, return_inverse=True)
    return keys, leaves.ravel()


def grid_tables(coords: Coords) -> dict[str, NDArray[np.int32]]:
    """By their names in `Grid`."""
    keys, leaves = leaves_of(coords)
    sites = leaves * _SIDE**3 + np.ravel_multi_index(tuple(coords.T[-3:]), [_SIDE] * 3, "wrap")
    bits = np.zeros((len(keys) * LEAF_WORDS, _WORD_BITS), np.int64)
    bits.flat[sites] = 1
    words = np.stack([bits @ 2 ** np.arange(_WORD_BITS), bits.sum(axis=1).cumsum()], axis=1)
    slots = np.full((2 << len(keys).bit_length(), SLOT_WORDS), ABSENT)
    for leaf, key in enumerate(keys.tolist()):
        probe = _hash(*key)
        while slots[probe % len(slots), len(key)] != ABSENT:
            probe += 1
        slots[probe % len(slots), : len(key) + 1] = *key, leaf
    return _as_words(coords=_batched(coords), slots=slots, words=words, rows=np.argsort(sites))


def tile_tables(inputs: NDArray[np.intp], blocks: int) -> dict[str, NDArray[np.int32]]:
    """By their names in `Tiles`, from the input of each output and tap."""
    (rows, taps), tiles = inputs.shape, ceil_div(len(inputs), TILE_ROWS)
    outputs = np.full(tiles * TILE_ROWS, ABSENT)
    outputs[:rows] = np.lexsort((inputs != ABSENT).T)
    padded = np.pad(inputs, [(0, 1), (0, -taps % _WORD_BITS)], constant_values=ABSENT)
    by_slab = padded[outputs].reshape(tiles * SLABS, SLAB_ROWS, -1).swapaxes(1, 2)
    live = np.packbits((by_slab != ABSENT).any(axis=2), bitorder="little").view(np.int32)
    schedule = np.full((tiles + blocks) * SLABS, ABSENT)
    schedule[: tiles * SLABS] = np.arange(tiles * SLABS)
    return _as_words(outputs=outputs, inputs=by_slab[:, :taps], live=live, schedule=schedule)


def _as_words(**tables: NDArray[np.integer]) -> dict[str, NDArray[np.int32]]:
    return {name: np.ascontiguousarray(table, np.int32) for name, table in tables.items()}


def _batched(coords: Coords) -> Coords:
    return np.pad(coords, [(0, 0), (4 - coords.shape[1], 0)])


def _hash(batch: int, x: int, y: int, z: int) -> int:
    mixed = (batch * 0x27D4EB2F + x * 0x9E3779B1 + y * 0x85EBCA77 + z * 0xC2B2AE3D) % 2**32
    mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6D % 2**32
    return mixed ^ mixed >> 14
