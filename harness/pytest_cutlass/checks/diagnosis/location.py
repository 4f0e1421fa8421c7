"""Where in an output the wrong elements are."""

import numpy as np

from pytest_cutlass.core.measurements import WrongTiles
from pytest_cutlass.core.shapes import MNK, ceil_div, round_up
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.product import Product, View

_MOST_CELLS = 48  # along a picture's side


def element(problem: Product, place: int) -> str:
    """Such as "d[128, 0]", from a flat index. A GEMM of one batch has no batch index."""
    shape = problem.shapes.d
    index = [int(each) for each in np.unravel_index(place, shape)]
    if names := problem.index_names:
        return f"d[{', '.join(f'{name}={at}' for name, at in zip(names, index, strict=True))}]"
    return f"d{index[1:] if shape == problem.view and shape[0] == 1 else index}"


def where(view: View, tile: MNK, wrong: Indices) -> str:
    batches, rows, columns = np.unravel_index(wrong, view)
    spans = [_span("batch", "batches", batches, view.batch)] if view.batch > 1 else []
    spans.append(_span("row", "rows", rows, view.rows))
    spans.append(_span("column", "columns", columns, view.columns))
    down, across = ceil_div(view.rows, tile.m), ceil_div(view.columns, tile.n)
    in_last_row, in_last_column = rows // tile.m == down - 1, columns // tile.n == across - 1
    partial_row = in_last_row & bool(view.rows % tile.m) & (down > 1)
    partial_column = in_last_column & bool(view.columns % tile.n) & (across > 1)
    tiles = len(np.unique(rows // tile.m * across + columns // tile.n))
    size = f"{tile.m}x{tile.n} tiles"
    if tiles == down * across:
        return ", ".join(spans)
    if tiles == 1:
        by_tile = f"only in tile ({rows[0] // tile.m}, {columns[0] // tile.n}) of the {size}"
    elif partial_row.all():
        by_tile = f"only in the last, partial row of {size}"
    elif partial_column.all():
        by_tile = f"only in the last, partial column of {size}"
    elif (partial_row | partial_column).all():
        by_tile = f"only in partial {size}"
    else:
        by_tile = f"in {tiles:,} of {down * across:,} {size}"
    return f"{by_tile}: {', '.join(spans)}"


def among_groups(problem: Product, wrong: Indices) -> str:
    """Tiles start anew in each group, so this counts rows from the start of the first wrong one."""
    view = problem.view
    _, rows, columns = np.unravel_index(wrong, view)
    groups = problem.groups_of(np.arange(view.rows))
    group = groups[rows[0]]
    own, first = np.flatnonzero(groups == group), groups[rows] == group
    inside = _span("row", "rows", rows[first] - own[0], len(own))
    across = _span("column", "columns", columns[first], view.columns)
    text = f"group {group}, which is {_span('row', 'rows', own, -1)} of d: {inside}, {across}"
    if first.all():
        return f"only in {text}"
    return f"{_span('group', 'groups', groups[rows], len(np.unique(groups)))}; first in {text}"


def picture(view: View, tile: MNK, wrong: Indices) -> WrongTiles:
    _, *places = np.unravel_index(wrong, view)
    cell = _cell(view.rows, tile.m), _cell(view.columns, tile.n)
    down, across = (np.bincount(np.arange(n) // it) for n, it in zip(view[1:], cell, strict=True))
    cells = places[0] // cell[0] * len(across) + places[1] // cell[1]
    counts = np.bincount(cells, minlength=len(down) * len(across)).reshape(len(down), -1)
    shares = counts / (view.batch * np.outer(down, across))
    digits = np.ceil(8 * shares).astype(int) + (shares == 1)
    rows = tuple("".join(map(str, row)) for row in digits)
    return WrongTiles(rows, cell, (tile.m, tile.n), (view.rows, view.columns))


def _cell(extent: int, tile: int) -> int:
    """The least that is a whole part of a tile, or whole tiles."""
    least = ceil_div(extent, _MOST_CELLS)
    return next((n for n in range(least, tile) if tile % n == 0), round_up(least, tile))


def _span(one: str, many: str, indices: Indices, extent: int) -> str:
    distinct = np.unique(indices)
    first, last = distinct[0], distinct[-1]
    if len(distinct) == 1:
        return f"{one} {first}"
    if len(distinct) == extent:
        return f"all {many}"
    whole = len(distinct) == last - first + 1
    return f"{many} {first}..{last}" if whole else f"{len(distinct):,} of {many} {first}..{last}"
