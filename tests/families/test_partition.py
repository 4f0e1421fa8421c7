"""Partitions made by hand, whole and with one fault each."""

from dataclasses import replace

import numpy as np
import pytest

from pytest_cutlass.families.streamk.partition import Work
from pytest_cutlass.families.streamk.walk import Partition

FIELDS = "block batch row column first count writes slot lock awaited added"


def pieces_of(*clusters):
    """Each (cluster, column, first, count) is done by two blocks, on two rows of 6 K tiles."""
    pieces = (
        (2 * cluster + row, 0, row, column, first, count, is_last, tile, tile, first or -1, count)
        for cluster, column, first, count in clusters
        for row in range(2)
        for tile, is_last in [(2 * column + row, first + count == 6)]
    )
    return sorted(pieces, key=lambda piece: piece[0])


PIECES = pieces_of((0, 0, 0, 4), (1, 1, 0, 2), (1, 0, 4, 2), (2, 1, 2, 4))
# Both clusters start with a piece that waits for the other's second one.
CROSSED = pieces_of((0, 0, 3, 3), (0, 1, 0, 3), (1, 1, 3, 3), (1, 0, 0, 3))


def work(pieces=PIECES, edits=(), tiles=(1, 2, 2), **changes):
    array = np.array(pieces, [(name, np.int32) for name in FIELDS.split()]).view(np.recarray)
    for index, name, value in edits:
        array[name][index] = value
    partition = Partition(
        (2, 3, 1), array, 100, 8, 400, 432, cleared_offset=400, cleared_bytes=32, own_slots=0
    )
    return Work(replace(partition, **changes), tiles, k_tiles=6, cluster=(2, 1))


def test_a_sound_partition_has_its_cuts_and_its_balance():
    sound = work()
    assert list(sound.faults()) == []
    assert sound.partition.cuts == {(0, 0, 0): [4], (0, 1, 0): [4], (0, 0, 1): [2], (0, 1, 1): [2]}
    assert (sound.balance(6), sound.balance(4), sound.balance(12)) == (1, 0.75, 0.5)


def test_tiles_past_the_problem_are_work_but_not_use():
    padded = work(tiles=(1, 1, 2))
    assert list(padded.faults()) == []
    assert (padded.split_tiles, padded.balance(6)) == (2, 0.5)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (work(grid=(3, 2, 1)), "the grid is not whole clusters of 2x1"),
        (work(edits=[(0, "count", 3)]), "K tile 3 of tile (0, 0, 0) is done 0 times; 1 of 24"),
        (work(edits=[(0, "count", 5)]), "K tile 4 of tile (0, 0, 0) is done 2 times"),
        (work(edits=[(7, "count", 5)]), "block 5 is given K tiles 2..6 of tile (0, 1, 1), outside"),
        (work(edits=[(0, "batch", 1)]), "block 0 is given K tiles 0..3 of tile (1, 0, 0), outside"),
        (work(tiles=(1, 2, 3)), "K tile 0 of tile (0, 0, 2) is done 0 times; 12 of 36"),
        (work([]), "24 of 24 are not done exactly once"),
        (work(edits=[(0, "writes", 1)]), "the epilogue of tile (0, 0, 0) runs 2 times"),
        (work(edits=[(7, "writes", 0)]), "the epilogue of tile (0, 1, 1) runs 0 times"),
        (work(edits=[(0, "row", 1), (1, "row", 0)]), "out of step with its cluster"),
        (work(edits=[(0, "slot", -1)]), "block 0 keeps its part of tile (0, 0, 0)"),
        (work(locks_offset=399), "its partial sums reach byte 400, of 399"),
        (work(workspace_bytes=431), "its locks reach byte 432, of 431"),
        (
            work(cleared_offset=401),
            "locks in bytes 400..431, and the host clears 32 bytes from 401",
        ),
        (work(cleared_bytes=31), "the host clears 31 bytes"),
        (work(edits=[(1, "slot", 0)]), "tiles (0, 0, 0) and (0, 1, 0) share workspace slot 0"),
        (work(edits=[(1, "lock", 0)]), "share workspace lock 0"),
        (work(edits=[(0, "writes", 1), (3, "writes", 0)]), "block 0 runs the epilogue, but does"),
        (
            work(edits=[(0, "slot", 4)], locks_offset=500, workspace_bytes=532, cleared_offset=500),
            "block 2 has another slot or lock",
        ),
        (work(edits=[(0, "added", 1)]), "block 2 waits for its lock to reach 4, and it reaches 1"),
        (work(edits=[(3, "awaited", -1)]), "block 2 waits for its lock to reach -1"),
        (work(edits=[(0, "added", 0), (3, "awaited", 0)]), "block 2 is told of no earlier piece"),
        (work(CROSSED), "blocks 0, 2 would wait for each other"),
    ],
)
def test_each_fault_is_named(faulty, message):
    assert message in next(faulty.faults())
