"""Sets of voxels by name, and which of them a convolution connects.

A name always gives the same coordinates, in the same shuffled order.
"""

import itertools
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.deferred import scipy
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput

Coords = NDArray[np.int64]
"""[N, 3], or with a batch index first, [N, 4]."""

ABSENT = -1
_MOST_SITES = 2**24
_INT32 = np.iinfo(np.int32)
_SCATTERED = re.compile(r"([0-9]{1,10}) *of *([0-9]{1,10})", re.IGNORECASE)


def morton(numbers: NDArray[np.int64]) -> Coords:
    """x takes the lowest bit. The first n numbers fill a box, nearly a cube."""
    bits = np.arange(int(numbers.max(initial=0)).bit_length())
    coords = np.zeros((len(numbers), 3), np.int64)
    for bit in bits:
        coords[:, bit % 3] |= (numbers >> bit & 1) << bit // 3
    return coords


def _box(*extents: int) -> Coords:
    return np.indices(extents).reshape(3, -1).T


def _at_corners(low: int, high: int) -> Coords:
    """Eight clumps. Their coordinates agree in the low bits, as those that collide do."""
    corners = np.array(list(itertools.product((low, high), repeat=3)))
    return np.reshape(corners[:, None] + np.delete(_box(2, 2, 2), [2, 7], axis=0), (-1, 3))


def _shell() -> Coords:
    sites = _box(25, 25, 25) - 12
    return sites.compress(np.abs(np.linalg.norm(sites, axis=1) - 11) < 0.5, axis=0)


_NAMED: Mapping[str, Callable[[], Coords]] = {
    "empty": lambda: _box(0, 0, 0),
    "single": lambda: np.array([[-1, 8, -8]]),
    "full": lambda: _box(16, 8, 16) - 8,  # four whole leaves
    "shell": _shell,  # a surface, as a scan is
    "far": lambda: _at_corners(-(2**17) - 1, 2**17 - 1),
    "extremes": lambda: _at_corners(_INT32.min, _INT32.max - 1),
}


def parse_set(text: str) -> str:
    """The usual spelling of a name, or of a count of voxels among sites, such as "300of4096"."""
    if not (match := _SCATTERED.fullmatch(text.strip())):
        return lookup('set of voxels, besides such as "300of4096",', text, {n: n for n in _NAMED})
    count, sites = map(int, match.groups())
    if not count <= sites <= _MOST_SITES:
        raise BadInput(f"{text!r}: the voxels are at most the sites, and those {_MOST_SITES:,}")
    return f"{count}of{sites}"


def count_voxels(name: str) -> int:
    return len(voxels(name)) if name in _NAMED else int(name.partition("of")[0])


@lru_cache(16)
def voxels(name: str) -> Coords:
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if name in _NAMED:
        return rng.permutation(_NAMED[name]())
    count, sites = map(int, name.split("of"))
    centre = morton(np.array([max(sites - 1, 0)])) // 2 + 1  # so that leaves are cut unevenly
    return morton(rng.choice(sites, count, replace=False)) - centre


def scenes(source: Coords, count: int) -> list[Coords]:
    """As many voxels in all. Each scene starts halfway through the last, so they share sites."""
    starts = np.cumsum([0, *map(len, parts := np.array_split(source, count))]) // 2
    return [source[start : start + len(part)] for start, part in zip(starts, parts, strict=False)]


def batched(scenes: Sequence[Coords]) -> Coords:
    indices = np.repeat(np.arange(len(scenes)), list(map(len, scenes)))
    return np.column_stack([indices, np.concatenate(scenes)])


def reached(source: Coords, kernel_size: int, stride: int) -> Coords:
    """Each output that has an input, ordered by x, y and z."""
    scaled = (source[:, None] - _box(*[kernel_size] * 3) + (kernel_size - 1) // 2).reshape(-1, 3)
    outputs = scaled[(scaled % stride == 0).all(axis=1)] // stride
    outputs = outputs[np.lexsort(outputs.T[::-1])]
    is_new = np.diff(outputs, axis=0, prepend=outputs[:1] - 1).any(axis=1)
    return np.asarray(outputs[is_new])


def mixed(source: Coords, kernel_size: int, stride: int) -> Coords:
    """About as many as the source has: most with an input, and a few just out of reach."""
    rng = np.random.default_rng(len(source))
    near = source // stride + rng.integers(-kernel_size, kernel_size + 1, source.shape) // 2
    sites = np.concatenate([near, near[:8] + kernel_size, [[3, -4, 5]]])
    return rng.permutation(np.unique(sites.clip(_INT32.min, _INT32.max), axis=0))


def neighbours(source: Coords, target: Coords, kernel_size: int, stride: int) -> NDArray[np.intp]:
    """[outputs, taps]: the row of the source that each reads, or `ABSENT`.

    An output's inputs lie in a cube, which is a ball under the largest-coordinate distance.
    """
    corners, radius = stride * target - (kernel_size - 1) // 2, (kernel_size - 1) / 2
    outputs, inputs = map(scipy.spatial.KDTree, (corners + radius, source))
    near = outputs.sparse_distance_matrix(inputs, radius + 0.25, p=np.inf, output_type="ndarray")
    table = np.full((len(target), *[kernel_size] * 3), ABSENT, np.intp)
    table[near["i"], *(source[near["j"]] - corners[near["i"]]).T] = near["j"]
    return table.reshape(len(target), kernel_size**3)
