"""Convolutions for a subject whose tiles are unknown, such as a user's function.

Sizes and settings are written with a depth, which a 2-D convolution leaves out.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.terms import Level
from pytest_cutlass.families.conv.geometry import Conv
from pytest_cutlass.families.sizes import BORDERS, pairwise
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.oracle.problem import Edge

Row = tuple[int, Shape, int, int, Shape, Shape, Shape, Shape]
"""N, the image, C, K, the filter, the stride, the padding and the dilation."""

_N, _SIZE, _C, _K, _TAPS, _STRIDE, _PADDING, _DILATION = range(8)
_0, _1, _2, _3 = ((n, n, n) for n in range(4))
_SMOKE: list[Row] = [
    # The first failure should have enough elements to show its cause.
    (6, (4, 8, 8), 16, 16, _3, _1, _1, _1),
    (3, (5, 13, 18), 33, 19, (2, 3, 2), (1, 2, 3), (2, 1, 0), _1),
    (2, (7, 15, 12), 5, 37, (3, 2, 3), _1, (1, 0, 2), (2, 3, 2)),
    (2, (3, 5, 4), 3, 2, (2, 5, 3), (3, 1, 2), (0, 5, 3), (1, 1, 2)),
    (1, _1, 1, 1, _1, _1, _0, _1),
]
_STANDARD: list[Row] = [
    # Layers that often have code of their own.
    (2, (5, 23, 23), 3, 32, (3, 7, 7), (1, 2, 2), (1, 3, 3), _1),
    (4, (2, 7, 7), 128, 64, _1, _1, _0, _1),
    (4, (3, 8, 8), 64, 128, _1, _2, _0, _1),
    (2, (4, 14, 14), 32, 32, _3, _2, _1, _1),
    (2, (4, 9, 9), 32, 64, _3, _1, _1, _1),
    (3, (4, 12, 12), 3, 48, (2, 4, 4), (2, 4, 4), _0, _1),
    (2, (5, 11, 11), 8, 8, (5, 5, 5), _1, _2, _1),
    (2, (5, 11, 11), 16, 24, _3, _1, _2, _2),
    (2, (2, 9, 9), 24, 16, (1, 1, 7), _1, (0, 0, 3), _1),
    (2, (2, 9, 9), 16, 24, (1, 7, 1), _1, (0, 3, 0), _1),
    # One channel or one filter; one pixel of x or of y; padding alone; pixels that no tap reaches.
    (2, (4, 9, 10), 1, 17, _3, _1, _1, _1),
    (2, (4, 10, 9), 17, 1, _2, _1, _0, _1),
    (40, _1, 9, 11, _3, _1, _1, _1),
    (40, (2, 4, 6), 9, 11, (2, 4, 6), _1, _0, _1),
    (2, (2, 3, 4), 9, 11, _1, _1, (1, 2, 3), _1),
    (2, (6, 11, 13), 9, 11, (1, 2, 1), (3, 4, 5), _0, _1),
    # Long sums, over channels, filters and images; many tiles; indices past 16 bits.
    (1, (1, 4, 5), 1031, 7, (1, 3, 3), _1, (0, 1, 1), _1),
    (1, (1, 5, 4), 7, 1031, (1, 3, 3), _1, (0, 1, 1), _1),
    (1031, (1, 3, 2), 9, 10, (1, 2, 2), _1, _0, _1),
    (2, (1, 260, 257), 2, 3, (1, 2, 3), _1, (0, 0, 1), _1),
    (8, (2, 40, 56), 72, 136, _3, _1, _1, _1),
]
_EMPTY: Row = (0, (3, 5, 7), 9, 11, _3, _1, _1, _1)
_WIDE: list[Row] = [
    # More taps than a mask of 32, 64, 128 or 256 bits has.
    *((2, (2, n + 2, n + 3), 3, 2, (1, n, n), _1, (0, 1, 2), _1) for n in (7, 9, 13, 17)),
    # A frame of video, and a late layer.
    (1, (1, 1085, 1925), 2, 3, (1, 3, 3), _2, (0, 1, 1), _1),
    (37, (1, 7, 7), 517, 523, (1, 3, 3), _1, (0, 1, 1), _1),
]
_WIDEST: list[Row] = [(1, (1, n + 1, n + 2), 2, 1, (1, n, n), _1, _0, _1) for n in (182, 257)]
"""Past 2^15 and 2^16 taps, for each of which the reference takes a turn."""
_MOST_ELEMENTS = 2**19  # of x or y, in a problem from the whole range

_REMAINDERS = 16
_SCALARS = (1, 0), (-1.7, 0.3), (1, 1), (0.3, 0), (2, -1)
_PADDINGS = Options(), Options(ld_pad=1), *(Options(ld_pad=2, padded=name) for name in "abcd")


def default_shapes(kind: type[Conv]) -> Iterator[tuple[Level, Edge]]:
    settings = zip(itertools.cycle(_SCALARS), itertools.cycle(_PADDINGS))
    for level, rows, expect, is_brief in (
        (Level.SMOKE, _SMOKE, Expect.ACCEPT, False),
        (Level.STANDARD, [*_STANDARD, *_remainders()], Expect.ACCEPT, False),
        (Level.STANDARD, [_EMPTY], Expect.EITHER, False),
        (
            Level.STANDARD,
            [*_whole_range(kind.rank), *_WIDE, *_one_tap(kind.rank)],
            Expect.ACCEPT,
            True,
        ),
        (Level.STANDARD, [*_past_borders(kind.rank)], Expect.EITHER, True),
        (Level.NIGHTLY, _WIDEST, Expect.EITHER, True),
    ):
        for row, ((alpha, beta), options) in zip(rows, settings, strict=False):
            problem = kind.of(*row[:5], stride=row[5], padding=row[6], dilation=row[7])
            problem = replace(problem, alpha=alpha, beta=beta)
            # A dgrad may generate code for each step of its stride, which oneDNN does for minutes.
            is_slow = kind.direction == "Dgrad" and max(problem.stride) > BORDERS[0]
            yield Level.NIGHTLY if is_slow else level, Edge(problem, options, expect, is_brief)


def _whole_range(rank: int) -> Iterator[Row]:
    """The pixels come in as many images as there is room for, so that both counts are large."""
    for turn, (side, c, k) in enumerate(pairwise()):
        pixels = min(side * side, _MOST_ELEMENTS // max(c, k))
        images = max(pixels // side**rank, 1 + turn % 3)
        size = min(side, round((pixels / images) ** (1 / rank)))
        taps, padding = (_1, _0) if turn % 2 or c * k > _MOST_ELEMENTS // 8 else (_3, _1)
        yield images, (size, size + 1, size + 2), c, k, taps, (_1, _1, _2)[turn % 3], padding, _1


def _one_tap(rank: int) -> Iterator[Row]:
    """A filter of size 1, along one axis or all, with a stride or a padding along one axis."""
    axes = range(3 - rank, 3)
    plain: Row = 2, (5, 6, 7), 8, 8, _3, _1, _0, _1
    filters = (
        *(_with(plain, _TAPS, 1, axis) for axis in axes),
        (*plain[:_TAPS], _1, *plain[_STRIDE:]),
    )
    for row, place, axis in itertools.product(filters, (_STRIDE, _PADDING), axes):
        yield _with(cast(Row, row), place, 2, axis)


def _with(row: Row, place: int, value: int, axis: int = 0) -> Row:
    parts: list[Any] = list(row)
    old = parts[place]
    parts[place] = (*old[:axis], value, *old[axis + 1 :]) if isinstance(old, tuple) else value
    return cast(Row, tuple(parts))


def _past_borders(rank: int) -> Iterator[Row]:
    """One thing at a time is large."""
    small: Row = 2, (3, 4, 5), 3, 2, _2, _1, _0, _1
    for border in BORDERS:
        yield from (_with(small, place, border) for place in (_N, _C, _K))
        for axis in range(3 - rank, 3):
            yield _with(small, _SIZE, border, axis)
            long = _with(small, _SIZE, border + 4, axis)
            yield from (_with(long, place, border, axis) for place in (_STRIDE, _DILATION))
            yield _with(small, _PADDING, border, axis)
            if border == BORDERS[0]:
                yield _with(long, _TAPS, border, axis)


def _remainders() -> Iterator[Row]:
    """C and K leave every remainder of 16, and each axis meets every pair of small settings."""
    for i in range(_REMAINDERS):
        c, k = 1 + i + 16 * (i % 3), 1 + (7 * i + 3) % 16 + 16 * (i // 3 % 3)
        # The columns of an orthogonal array, in which each axis starts at another row.
        rows = [divmod((i + 4 * axis) % 9, 3) for axis in range(3)]
        taps, stride, padding, dilation = (
            tuple(least + (p * x + q * y) % 3 for x, y in rows)
            for least, p, q in ((1, 1, 0), (1, 0, 1), (0, 1, 1), (1, 1, 2))
        )
        size = 3 + i % 4, 5 + 3 * i % 8, 5 + i
        yield 1 + i % 4, size, c, k, taps, stride, padding, dilation
