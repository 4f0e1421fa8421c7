"""GEMM problems for a subject whose tiles are unknown, such as a user's function."""

import itertools
from collections.abc import Iterator

from pytest_cutlass.numerics.storage import round_up
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.problem import MNK, Edge
from pytest_cutlass.records import Expect, Options
from pytest_cutlass.terms import Level

Row = tuple[int, int, int, float, float, int]
"""M, N, K, alpha, beta and ld_pad."""

_SMOKE: list[Row] = [
    # The first failure should have enough elements to show its cause.
    (64, 64, 64, 1, 0, 0),
    (127, 129, 255, 0.3, -1.7, 1),
    (257, 130, 65, 1, 1, 0),
    (2, 3, 5, -1.7, 0.3, 1),
    (1, 1, 1, 1, 0, 0),
]
_STANDARD: list[Row] = [
    # Vectors and squares often have code of their own.
    (1, 67, 130, -1.7, 0.3, 2),
    (1, 128, 256, 1, 0, 0),
    (67, 1, 130, 0.3, 1, 1),
    (67, 130, 1, 0.3, 0, 1),
    (33, 33, 33, 2, -0.7, 0),
    # So have whole tiles.
    (16, 16, 16, -1.7, 0.3, 3),
    (64, 128, 32, 0.3, 0, 8),
    (128, 128, 128, -1.7, 0.3, 1),
    (256, 256, 256, 1, 1, 0),
    (37, 41, 43, 0, -1.7, 1),
    (41, 43, 37, 0, 0, 0),
    # A long K is split, and outgrows a narrow accumulator.
    (16, 32, 2048, 1, 0, 0),
    (10, 13, 8267, -1.7, 0.3, 1),
    (140, 150, 1100, 0.3, 0, 0),
    # Many tiles; indices past 16 bits.
    (1160, 1030, 20, 1, 0, 0),
    (520, 530, 70, -1.7, 0.3, 1),
    (65_601, 2, 3, 0.3, 0, 0),
    (2, 65_601, 3, 1, 1, 0),
    (2200, 2440, 136, -1.7, 0.3, 1),  # more than a wave of any GPU's tiles
    (1024, 1024, 1024, 1, 0, 0),
    (16, 1024, 4096, 0.3, 0, 0),
]
_NIGHTLY: list[Row] = [(24, 40, 70_001, 0.3, 1, 0), (2048, 2048, 2048, 1, 1, 8)]
_EMPTY: list[Row] = [
    (0, 9, 17, 1, 0, 0),
    (9, 0, 17, 1, 1, 0),
    (9, 17, 0, 1, 0, 0),
    (17, 9, 0, 2, 2, 1),
]

_QUICK_ELEMENTS = {False: 5 * 2**19, True: 2**24}
"""In a, b and d together, by whether the subject is on a GPU."""
_REMAINDERS = 32
_SCALARS = (1, 0), (-1.7, 0.3), (1, 1), (0.3, 0), (2, -1), (1, -0.7), (-0.6, 1)


def gemm_survey(step: MNK, on_gpu: bool) -> Iterator[tuple[Level, Edge]]:
    """Extents are rounded up to `step`. A problem that is then large is left to nightly."""
    for level, rows, expect in (
        (Level.SMOKE, _SMOKE, Expect.ACCEPT),
        (Level.STANDARD, [*_remainders(), *_STANDARD], Expect.ACCEPT),
        (Level.STANDARD, _EMPTY, Expect.EITHER),
        (Level.NIGHTLY, _NIGHTLY, Expect.ACCEPT),
    ):
        for *extents, alpha, beta, pad in rows:
            m, n, k = map(round_up, extents, step)
            edge = Edge(Gemm(m, n, k, alpha=alpha, beta=beta), Options(ld_pad=pad), expect)
            is_slow = m * n + (m + n) * k > _QUICK_ELEMENTS[on_gpu]
            yield Level.NIGHTLY if is_slow else level, edge


def _remainders() -> Iterator[Row]:
    """Each extent leaves every remainder of 32 once, after none to several whole tiles."""
    for i, (alpha, beta) in zip(range(_REMAINDERS), itertools.cycle(_SCALARS)):
        m, n, k = (
            1 + (stride * i + start) % _REMAINDERS + _REMAINDERS * (i // slowness % tiles)
            for stride, start, slowness, tiles in ((1, 0, 1, 3), (7, 3, 3, 3), (13, 5, 1, 5))
        )
        yield m, n, k, alpha, beta, i % 4 % 3
