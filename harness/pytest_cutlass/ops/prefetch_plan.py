"""Which tiles a device owns, and where their bytes lie. This needs no GPU."""

import math
import operator
from collections.abc import Iterable, Iterator
from typing import SupportsIndex

from pytest_cutlass.core.shapes import ceil_div

_MOST_LISTED = 2**20  # channels or devices: each costs an element of the result


def prefetch_ranges(
    shape: Iterable[SupportsIndex],
    itemsize: SupportsIndex,
    tile_size: SupportsIndex,
    first_tile: SupportsIndex,
    tile_count: SupportsIndex,
    *,
    channels_first: bool = False,
) -> list[tuple[int, int]]:
    """The bytes of a contiguous `[cameras, height, width, ...]` tensor that hold a span of tiles.

    Tiles are squares of `tile_size` pixels, clipped at the edges, and numbered by camera, row and
    column. With `channels_first`, the shape is `[cameras, ..., height, width]`. A per-tile tensor,
    `[cameras, tile_rows, tile_columns, ...]`, takes a `tile_size` of 1.

    Each camera, or each of its channels if they come first, gives the smallest interval that holds
    the span's pixels. The `(start, stop)` pairs are half-open, sorted, merged and never empty.
    """
    extents = extents_of(shape)
    if len(extents) < 3:
        raise ValueError(f"shape must have cameras, a height and a width, and is {extents}")
    item, tile = _whole("itemsize", itemsize, 1), _whole("tile_size", tile_size, 1)
    first, count = _whole("first_tile", first_tile), _whole("tile_count", tile_count)
    if channels_first:
        cameras, *channels, height, width = extents
        planes, pixel = math.prod(channels), item
    else:
        cameras, height, width, *channels = extents
        planes, pixel = 1, item * math.prod(channels)
    rows, columns = ceil_div(height, tile), ceil_div(width, tile)
    if first + count > (total := cameras * rows * columns):
        raise ValueError(
            f"first_tile + tile_count is {first + count:,}, and there are only {total:,} tiles"
            f" ({cameras} cameras x {rows} rows x {columns} columns)"
        )
    if count == 0 or 0 in channels:
        return []

    first_camera, within = divmod(first, rows * columns)
    row, column = divmod(within, columns)
    begin = (row * width + column) * tile
    last_camera, within = divmod(first + count - 1, rows * columns)
    row, column = divmod(within, columns)
    end = (min((row + 1) * tile, height) - 1) * width + min((column + 1) * tile, width)
    pixels = _intervals(planes, height * width, (first_camera, begin), (last_camera, end))
    return _merged((start * pixel, stop * pixel) for start, stop in pixels)


def split_tiles(total_tiles: SupportsIndex, devices: SupportsIndex) -> list[tuple[int, int]]:
    """Each device's `(first_tile, tile_count)`.

    In turn, each takes `ceil(total_tiles / devices)` tiles while they last, so some may get none.
    """
    total, count = _whole("total_tiles", total_tiles), _whole("devices", devices, 1)
    if count > _MOST_LISTED:
        raise ValueError(f"{count:,} devices are past the limit of {_MOST_LISTED:,}")
    share = ceil_div(total, count)
    firsts = (min(device * share, total) for device in range(count))
    return [(first, min(share, total - first)) for first in firsts]


def _intervals(
    planes: int, area: int, first: tuple[int, int], last: tuple[int, int]
) -> Iterator[tuple[int, int]]:
    """Yield pixel intervals between two (camera, pixel) ends. A camera has `planes` of `area`."""
    (first_camera, begin), (last_camera, end), size = first, last, planes * area

    def part(camera: int, start: int, stop: int) -> Iterable[tuple[int, int]]:
        base = camera * size
        if stop - start == area:
            return [(base, base + size)]
        if planes > _MOST_LISTED:
            raise ValueError(f"{planes:,} channels are past the limit of {_MOST_LISTED:,}")
        return ((plane + start, plane + stop) for plane in range(base, base + size, area))

    if first_camera == last_camera:
        yield from part(first_camera, begin, end)
    else:
        yield from part(first_camera, begin, area)
        yield (first_camera + 1) * size, last_camera * size  # if empty, it merges away
        yield from part(last_camera, 0, end)


def _merged(ascending: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for start, stop in ascending:
        touches = ranges and ranges[-1][1] == start
        ranges.append((ranges.pop()[0] if touches else start, stop))
    return ranges


def extents_of(shape: Iterable[SupportsIndex]) -> list[int]:
    if not isinstance(shape, Iterable):
        raise TypeError(f"shape must be a sequence of integers, and is {type(shape).__name__}")
    return [_whole(f"shape[{axis}]", each) for axis, each in enumerate(shape)]


def _whole(name: str, value: SupportsIndex, least: int = 0) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, and is {type(value).__name__}")
    if number < least:
        raise ValueError(f"{name} must be at least {least}, and is {number}")
    return number
