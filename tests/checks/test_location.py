import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pytest_cutlass.checks.diagnosis.location import picture
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.oracle.product import View

extents, tiles = st.integers(1, 700), st.sampled_from([1, 8, 24, 128, 256])


@given(st.integers(1, 2), extents, extents, tiles, tiles, st.sampled_from([0.001, 0.9, 1]))
def test_a_cell_of_the_picture_says_whether_none_some_or_all_are_wrong(batch, m, n, p, q, share):
    mask = np.random.default_rng(0).random((batch, m, n)) < share
    mask[-1, -1, -1] = True
    found = picture(View(batch, m, n), MNK(p, q, 1), np.flatnonzero(mask))
    down, across = found.cell
    cells = [
        [mask[:, i : i + down, j : j + across] for j in range(0, n, across)]
        for i in range(0, m, down)
    ]
    assert [[(each == "0", each == "9") for each in row] for row in found.rows] == [
        [(not each.any(), each.all()) for each in row] for row in cells
    ]
    assert max(len(cells), len(cells[0])) <= 48
    assert all(max(pair) % min(pair) == 0 for pair in ((down, p), (across, q)))
