"""The geometry of the page's pictures, as SVG coordinates and paths."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from pytest_cutlass.core.measurements import Trend, WrongTiles

_PICTURE_PIXELS = 168
_THINNEST_PIXELS = 14
PLOT_WIDTH, PLOT_HEIGHT = 240, 64
_LABEL_HEIGHT = 11
_BAR_PIXELS = 32


@dataclass(frozen=True)
class TilePicture:
    """Its paths count in cells."""

    columns: int
    rows: int
    width: int
    height: int
    shades: dict[int, str]
    """For each digit but 0, lines one cell thick along the middle of its cells."""
    borders: str
    """Between tiles. Empty where cells do not divide them."""


def tile_picture(tiles: WrongTiles) -> TilePicture:
    rows, columns = len(tiles.rows), max(map(len, tiles.rows), default=0)
    shades: dict[int, str] = defaultdict(str)
    for y, row in enumerate(tiles.rows):
        for run in re.finditer(r"([1-9])\1*", row):
            shades[int(run[1])] += f"M{run.start()} {y}.5h{len(run[0])}"
    borders = [f"M0 {y}h{columns}" for y in _borders(tiles.tile[0], tiles.cell[0], rows)]
    borders += (f"M{x} 0v{rows}" for x in _borders(tiles.tile[1], tiles.cell[1], columns))
    scale = _PICTURE_PIXELS // max(rows, columns, 1)
    width, height = (max(cells * scale, _THINNEST_PIXELS) for cells in (columns, rows))
    return TilePicture(columns, rows, width, height, dict(shades), "".join(borders))


def _borders(tile: int, cell: int, cells: int) -> range:
    if not 0 < cell < tile or tile % cell:
        return range(0)
    return range(tile // cell, cells, tile // cell)


@dataclass(frozen=True)
class TrendPlot:
    """In a box of `PLOT_WIDTH` by `PLOT_HEIGHT`, with more time higher up."""

    points: tuple[tuple[float, float], ...]
    baseline: float
    limit: float
    limit_label: float
    """The limit's height, or as near as keeps its label clear of the baseline's."""
    step: float | None
    """Just before the first run that was slower or faster."""


def trend_plot(trend: Trend) -> TrendPlot:
    # The limit sets the least range, so that harmless noise looks as flat as it is.
    low = min(-trend.limit / 2, *trend.points, 0)
    high = max(trend.limit, *trend.points, low + 0.01)

    def y(change: float) -> float:
        return round(PLOT_HEIGHT * (high - change) / (high - low), 1)

    def x(index: float) -> float:
        return round(PLOT_WIDTH * (index + 0.5) / len(trend.points), 1)

    points = tuple((x(index), y(change)) for index, change in enumerate(trend.points))
    step = x(trend.step - 0.5) if trend.step is not None and points else None
    label = round(min(y(trend.limit), y(0) - _LABEL_HEIGHT), 1)
    return TrendPlot(points, y(0), y(trend.limit), label, step)


def factor_bar(factor: float) -> int:
    """The signed length of a bar that starts at 1 and is full at a half and at twice."""
    return round(_BAR_PIXELS * math.log2(min(max(factor, 0.5), 2)))
