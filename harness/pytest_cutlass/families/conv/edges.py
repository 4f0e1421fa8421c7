"""The convolutions on which a subject with a known tiling is most likely to go wrong.

Sizes and settings are written with a depth, which a 2-D convolution leaves out.
"""

import math
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.families.conv.geometry import Conv
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.oracle.product import HUGE_ELEMENTS

_ONES, _THREES = (1, 1, 1), (3, 3, 3)
_PADDED = Options(ld_pad=1)
_HUGE_SIDE = 520  # keeps a huge problem's tiles within a grid's 65,535
_IMAGE_CHANNELS = 8
_HUGE_PERIOD = 3  # odd, so that an offset that wraps lands on other data


def over_taps(kind: type[Conv], tiling: Tiling) -> list[Edge]:
    """For fprop and dgrad, whose M runs over pixels."""
    (tm, tn, tk), (_, sn, sk) = tiling.tile, tiling.step
    _, short_n, short_k = tiling.short_of_a_tile
    cm, cn = tiling.cluster
    wave_m, wave_n = tiling.past_one_wave
    depth = kind.rank - 1
    tile, tall = (depth, tm // 8 // depth, 8), (1, tm + 1, 1)
    deep = ceil_div(2 * tiling.stages + 1, 3**kind.rank) * tk + sk

    def conv(images: int, size: Shape, k: int, n: int, taps: Shape, **settings: Any) -> Conv:
        """With the channels that lie along the GEMM's K and N."""
        c, filters = ((0, n, k)[axis] for axis in kind.channel_axes)
        return kind.of(images, size, c, filters, taps, **settings)

    edges = [
        # Smaller than a tile; whole tiles; one pixel and one step either side.
        Edge(conv(1, _ONES, sk, sn, _ONES)),
        Edge(conv(1, tile, tk, 2 * tn, _ONES)),
        Edge(conv(1, (1, 1, tm - 1), short_k, short_n, (1, 1, 3), padding=(0, 0, 1), beta=1)),
        Edge(conv(1, tall, tk + sk, tn + sn, (1, 3, 1), padding=(0, 1, 0), alpha=-2), _PADDED),
        # Odd tile counts under a cluster; K twice round the pipeline; more than one wave.
        Edge(conv(2 * cm + 1, tile, sk, (2 * cn + 1) * tn, _THREES, padding=_ONES)),
        Edge(conv(2, (3, 9, 11), deep, tn + sn, _THREES, padding=_ONES, alpha=2, beta=-1)),
        Edge(conv(ceil_div(wave_m, tm), tile, sk, wave_n, (1, 1, 2), padding=(0, 0, 1), beta=1)),
    ]
    return _with_geometry(kind, tiling, edges)


def over_pixels(kind: type[Conv], tiling: Tiling) -> list[Edge]:
    """For wgrad, whose K runs over pixels. Some have many images, which is what probes need."""
    (tm, tn, tk), (sm, sn, _) = tiling.tile, tiling.step
    short_m, short_n, _ = tiling.short_of_a_tile
    cm, cn = tiling.cluster
    wave_m, wave_n = tiling.past_one_wave
    c, k, conv = tm + sm, tn + sn, kind.of
    deep = ceil_div((2 * tiling.stages + 1) * tk, 15 * (kind.rank - 1))
    edges = [
        # Smaller than a tile; whole tiles; one pixel and one step either side.
        Edge(conv(1, _ONES, sm, sn, _ONES)),
        Edge(conv(tk // 2, (1, 1, 2), tm, 2 * tn, _ONES)),
        Edge(conv(1, (1, 1, tk - 1), short_m, short_n, (1, 1, 3), padding=(0, 0, 1), beta=1)),
        Edge(conv(tk + 1, _ONES, c, k, (1, 3, 1), padding=(0, 1, 0), alpha=-2), _PADDED),
        # Odd tile counts under a cluster; K twice round the pipeline; more than one wave.
        Edge(conv(7, (1, 4, 3), (2 * cm + 1) * tm, (2 * cn + 1) * tn, (1, 3, 1))),
        Edge(conv(deep, (2, 3, 5), c, k, (2, 3, 3), padding=_ONES, alpha=2, beta=-1)),
        Edge(conv(3, (1, 2, 5), ceil_div(wave_m, 2 * tm) * tm, wave_n, (1, 1, 2), beta=1)),
    ]
    return _with_geometry(kind, tiling, edges)


def _with_geometry(kind: type[Conv], tiling: Tiling, around_tiles: list[Edge]) -> list[Edge]:
    c_step, k_step = (tiling.step[axis] for axis in kind.channel_axes)
    c, k = (tiling.tile[axis] + tiling.step[axis] for axis in kind.channel_axes)
    conv, size = kind.of, (4, 5, 7)
    wide: dict[str, Any] = {"stride": (3, 1, 2), "dilation": (1, 1, 2), "padding": (2, 5, 3)}
    dilated: dict[str, Any] = {"dilation": (4, 3, 2), "padding": (1, 0, 2)}
    edges = [
        *around_tiles,
        # Tiles that span images, with each setting unequal in its directions.
        Edge(conv(3, (4, 13, 18), c, k, (2, 3, 2), stride=(4, 2, 3), padding=(2, 1, 0), beta=2)),
        Edge(conv(2, (5, 15, 12), c, k, (2, 2, 3), **dilated), Options(ld_pad=2)),
        # Pixels of y that see only padding; pixels of x that no tap reaches.
        Edge(conv(2, (3, 5, 4), c, k_step, (2, 5, 3), **wide)),
        Edge(conv(5, (4, 9, 8), c_step, k, (1, 1, 2), stride=(2, 3, 4), beta=-1), _PADDED),
        # An even filter that is as large as the image.
        Edge(conv(11, (2, 4, 6), 3 * c_step, k, (2, 4, 6))),
        # Gaps between both pixels and images, which not every kernel can address.
        *(
            Edge(conv(2, size, c, k, (2, 2, 3)), replace(_PADDED, padded=name), Expect.EITHER)
            for name in "bd"
        ),
        Edge(conv(0, size, c, k, _THREES), expect=Expect.EITHER),
        *(
            Edge(conv(1, size, c + dc, k + dk, _THREES), expect=Expect.REFUSE)
            for dc, dk in ((c_step // 2, 0), (0, k_step // 2))
            if dc or dk
        ),
    ]
    refused = (conv(1, (6, 7, 9), c, k, _THREES, **{name: (2, 2, 2)}) for name in tiling.fixed)
    return [
        *(replace(each, problem=cast(Conv, each.problem).under(tiling.fixed)) for each in edges),
        *(Edge(each, expect=Expect.REFUSE) for each in refused),
    ]


def many_images(kind: type[Conv], tiling: Tiling) -> Edge:
    summed = tiling.tile.k + tiling.step.k
    extents = 0, round_up(summed + 1, tiling.step.n), summed
    c, k = (extents[axis] for axis in kind.channel_axes)
    size = (11, 16) if kind.rank == 2 else (4, 5, 9)
    two = kind.of(2, size, c, k, _THREES, padding=_ONES, beta=1).under(tiling.fixed)
    return _repeated(two, _HUGE_PERIOD)


def one_image(kind: type[Conv], tiling: Tiling) -> Edge:
    """Its data repeats along its first spatial axis."""
    c, k = (round_up(_IMAGE_CHANNELS, tiling.step[axis]) for axis in kind.channel_axes)
    size = (1, 1, 1037) if kind.rank == 2 else (1, 31, 37)
    one = kind.of(1, size, c, k, _THREES, padding=_ONES).under(tiling.fixed)
    period = _HUGE_PERIOD * one.dilation[0] * one.taps[0] * one.stride[0]
    lines = ceil_div(HUGE_ELEMENTS * period, math.prod(one.with_outer(period).shapes.a))
    return Edge(one.with_outer(round_up(lines, period)), Options(period=period), Expect.EITHER)


def many_channels(kind: type[Conv], tiling: Tiling) -> Edge:
    k = round_up(_HUGE_SIDE, tiling.step.n)
    one = kind.of(ceil_div(2 * k, 12), (1, 3, 4), 1, k, (1, 1, 2), beta=1).under(tiling.fixed)
    return _repeated(one, _HUGE_PERIOD * tiling.step.m)


def _repeated(like: Conv, period: int) -> Edge:
    a, _, d = like.shapes
    elements = min(math.prod(a), math.prod(d)) // a[like.outer_axis]
    problem = like.with_outer(round_up(HUGE_ELEMENTS // elements, period))
    return Edge(problem, Options(period=period), Expect.EITHER)
