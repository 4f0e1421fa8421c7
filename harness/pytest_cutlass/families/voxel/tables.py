"""A grid's tables as `grid.cuh` lays them out, made on the host for the simulator.

On a GPU, CUB sorts the leaves, and the simulator has no answers for CUB's host code.
"""

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.families.voxel.sets import ABSENT, Coords
from pytest_cutlass.ops.voxel.abi import LEAF_WORDS

_SIDE, _WORD_BITS = 8, 32


def leaves_of(coords: Coords) -> tuple[Coords, NDArray[np.intp]]:
    """The key of each leaf, and the leaf of each voxel."""
    keys, leaves = np.unique(coords // _SIDE, axis=0, return_inverse=True)
    return keys, leaves.ravel()


def grid_tables(coords: Coords) -> dict[str, NDArray[np.int32]]:
    """By their names in `Grid`."""
    keys, leaves = leaves_of(coords)
    sites = leaves * _SIDE**3 + np.ravel_multi_index(tuple(coords.T), [_SIDE] * 3, "wrap")
    bits = np.zeros((len(keys) * LEAF_WORDS, _WORD_BITS), np.int64)
    bits.flat[sites] = 1
    words = np.stack([bits @ 2 ** np.arange(_WORD_BITS), bits.sum(axis=1).cumsum()], axis=1)
    slots = np.full((2 << len(keys).bit_length(), 4), ABSENT)
    for leaf, key in enumerate(keys.tolist()):
        probe = _hash(*key)
        while slots[probe % len(slots), 3] != ABSENT:
            probe += 1
        slots[probe % len(slots)] = *key, leaf
    tables = {"coords": coords, "slots": slots, "words": words, "rows": np.argsort(sites)}
    return {name: np.ascontiguousarray(table, np.int32) for name, table in tables.items()}


def _hash(x: int, y: int, z: int) -> int:
    mixed = (x * 0x9E3779B1 + y * 0x85EBCA77 + z * 0xC2B2AE3D) % 2**32
    mixed = (mixed ^ mixed >> 15) * 0x2C1B3C6D % 2**32
    return mixed ^ mixed >> 14
