"""Sizes at which a subject with unknown tiles may change its ways, for every operation."""

import itertools
from collections.abc import Iterator

from pytest_cutlass.core.terms import Level
from pytest_cutlass.oracle.problem import Problem

BORDERS = 2**8 + 5, 2**15 + 7, 2**16 + 3
"""Just past what an index of 8, 15 or 16 bits holds. Each is tried, since a subject may leave the
largest to other code."""
POWERS = 4, 16, 32, 64, 128, 256, 512, 1024, 2048
"""Libraries switch paths at such sizes."""

_QUICK_ELEMENTS = {False: 5 * 2**19, True: 2**24}
"""In a, b and d together, by whether the subject is on a GPU."""
_FAR_ELEMENTS = 2**25


def ragged(power: int, turn: int) -> int:
    """A little more, by another odd amount on each turn. No `multiple_of` below 64 evens it out."""
    return power + 1 + 2 * (turn % min(power // 2, 7))


def pairwise() -> Iterator[tuple[int, int, int]]:
    """Three ragged sizes at a time, so that any two of them meet in every pair of `POWERS`."""
    for turn, (x, y) in enumerate(itertools.product(range(len(POWERS)), repeat=2)):
        z = (-x - y - 1) % len(POWERS)
        yield ragged(POWERS[x], turn), ragged(POWERS[y], turn + 2), ragged(POWERS[z], turn + 4)


def level_for_size(level: Level, problem: Problem, on_gpu: bool) -> Level:
    """A large problem is left to nightly."""
    return Level.NIGHTLY if problem.elements > _QUICK_ELEMENTS[on_gpu] else level


def level_for_far(level: Level, problem: Problem) -> Level:
    """The same for one that is there for its size, and that a `multiple_of` has made far larger."""
    return Level.NIGHTLY if problem.elements > _FAR_ELEMENTS else level
