"""The geometry of the page's plots: their axes, and SVG paths."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from pytest_cutlass.core.measurements import Trend, WrongTiles

_PICTURE_PIXELS, _THINNEST_PIXELS = 168, 14
_PIXELS_A_DIGIT = 9  # with its share of the space between two labels


@dataclass(frozen=True)
class Axis:
    """A linear scale, with the value `start` at the left or the top of the plot."""

    start: float
    end: float
    pixels: int
    step: float
    """There is a tick at each multiple of the step."""
    format: str = ",.0f"

    def at(self, value: float) -> float:
        return round(self.pixels * abs(value - self.start) / abs(self.end - self.start), 1)

    @property
    def ticks(self) -> dict[float, str]:
        """The label at each position."""
        low, high = sorted(round(each / self.step, 6) for each in (self.start, self.end))
        values = (n * self.step for n in range(math.ceil(low), math.floor(high) + 1))
        return {self.at(each): format(each, self.format).replace("+0%", "0%") for each in values}


def _round_step(span: float, steps: int, least: float = 1) -> float:
    """Return the least of 1, 2 or 5 times a power of ten that covers `span` in that many steps."""
    wanted = max(span / steps, least)
    power = 10.0 ** math.floor(math.log10(wanted))
    return next(each * power for each in (1, 2, 5, 10) if each * power >= wanted)


def trend_axes(trend: Trend) -> tuple[Axis, Axis]:
    """Return the axis of the runs, counted from 1, and that of the change in time."""
    # The limit sets the least range, so that harmless noise looks as flat as it is.
    low, high = min(-trend.limit / 2, *trend.points, 0), max(trend.limit, *trend.points, 0.01)
    step, runs = _round_step(high - low, 5, least=0.01), len(trend.points)
    changes = Axis(high + step / 4, low - step / 4, 88, step, "+,.0%")
    return Axis(0.5, runs + 0.5, 210, _round_step(runs, 7)), changes


def histogram_axes(tallest: int) -> tuple[Axis, Axis]:
    """Return the axis of the share of the bound, and that of the number of tests."""
    return Axis(0, 1, 320, 0.2, ".0%"), Axis(tallest, 0, 120, _round_step(tallest, 5))


@dataclass(frozen=True)
class TilePicture:
    """A map of the wrong elements. Its axes count elements, and its paths count cells."""

    x: Axis
    y: Axis
    shades: dict[int, str]
    """For each digit but 0, lines one cell thick along the middle of its cells."""
    borders: str
    """The lines between tiles. There are none where cells do not divide a tile."""


def tile_picture(tiles: WrongTiles) -> TilePicture:
    rows, columns = len(tiles.rows), max(map(len, tiles.rows), default=0)
    shades: dict[int, str] = defaultdict(str)
    for y, row in enumerate(tiles.rows):
        for run in re.finditer(r"([1-9])\1*", row):
            shades[int(run[1])] += f"M{run.start()} {y}.5h{len(run[0])}"
    borders = [f"M0 {y}h{columns}" for y in _borders(tiles.tile[0], tiles.cell[0], rows)]
    borders += (f"M{x} 0v{rows}" for x in _borders(tiles.tile[1], tiles.cell[1], columns))

    def axis(cells: int, cell: int) -> Axis:
        pixels = max(cells * (_PICTURE_PIXELS // max(rows, columns, 1)), _THINNEST_PIXELS)
        extent = max(cells * cell, 1)
        label = _PIXELS_A_DIGIT * max(len(f"{extent:,}"), 3)
        # Ticks at powers of two fall on the borders of most tiles.
        return Axis(0, extent, pixels, 1 << (extent * label // pixels).bit_length())

    across, down = axis(columns, tiles.cell[1]), axis(rows, tiles.cell[0])
    return TilePicture(across, down, dict(shades), "".join(borders))


def _borders(tile: int, cell: int, cells: int) -> range:
    if not 0 < cell < tile or tile % cell:
        return range(0)
    return range(tile // cell, cells, tile // cell)


def factor_bar(factor: float) -> int:
    """Return where a speed bar ends, in pixels from 1. The scale runs from 0.1 to 10."""
    return round(64 * math.log10(min(max(factor, 0.1), 10)))
