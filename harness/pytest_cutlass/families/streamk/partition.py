"""A Stream-K partition against what any partition must satisfy. Needs no GPU."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.checks.needs import accepted, query
from pytest_cutlass.core.cases import Decomposition, Expect
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.deferred import scipy
from pytest_cutlass.core.shapes import ceil_div, spell_extents
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Check, Finding, Verdict
from pytest_cutlass.families.streamk.walk import Partition, Pieces, walk
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.subjects.mma import MAX_BLOCKS_AN_SM

_TILE = ["batch", "row", "column"]


def check_partition(context: Context) -> Verdict:
    subject, mma, options = context.subject, context.subject.mma, context.options
    (batch, rows, columns), tile = context.problem.view, mma.block_tile
    tiles = batch, ceil_div(rows, tile.m), ceil_div(columns, tile.n)
    k_tiles = ceil_div(context.problem.extents.length, tile.k)
    # The 2.x partition depends on how many blocks fit an SM, which only a GPU can tell.
    unknown = mma.schedule.is_2x and not subject.executor.gpu
    # With fewer SMs than it asks for, its tiles may be whole waves.
    has_its_sms = options.sm_count <= subject.sm_count
    if subject.executor.stage is Stage.SIM and not options.sm_count:
        has_its_sms = False  # it asks for all of a real GPU's
    must_split = context.case.expect is Expect.SPLIT and has_its_sms
    for occupancy in range(MAX_BLOCKS_AN_SM, 0, -1) if unknown else [0]:
        with watched(context.check):
            partition = walk(subject, context.problem, options, occupancy)
        work = Work(partition, tiles, k_tiles, mma.cluster, mma.transposed)
        fault = next(work.faults(), "")
        split = 0 if fault else work.split_tiles
        if not fault and not split and must_split:
            fault = "no tile's K is split, so the case does not test what it is meant to"
        if split and options.decomposition is Decomposition.DATA_PARALLEL:
            fault = f"{split:,} tiles are split, although the mode is data-parallel"
        if fault:
            facts = f"{spell_extents(tiles)} tiles in batch, M and N, of {k_tiles} K tiles each;"
            facts += f" a grid of {spell_extents(partition.grid)}"
            if unknown:
                facts += f", at {occupancy} blocks an SM"
            return context.verdict(Finding(fault).noting("with", facts))
    sm_count = min(options.sm_count or subject.sm_count, subject.sm_count)
    return context.verdict(measures={"split_tiles": split, "balance": work.balance(sm_count)})


PARTITION = Checker(Check.PARTITION, check_partition, Phase.PROBLEM, (query("partition"), accepted))


@dataclass(frozen=True)
class Work:
    partition: Partition
    tiles: tuple[int, int, int]
    """The problem's own. Clusters and swizzles add empty ones past its rows and columns."""
    k_tiles: int
    cluster: tuple[int, int]
    transposed: bool = False
    """The cluster's first extent runs along the columns."""

    def faults(self) -> Iterator[str]:
        """Only the first can be trusted: each step takes the ones before it for granted."""
        yield from self._grid()
        yield from self._coverage()
        yield from self._lockstep()
        if len(self._shared):
            yield from self._workspace()
            yield from self._handover()
            yield from self._progress()

    @property
    def split_tiles(self) -> int:
        """How many of the problem's own, once `faults` has found none."""
        starts = _places(self._shared)[:, self._shared.first == 0]
        return int(np.less(starts.T, self.tiles).all(axis=1).sum())

    def balance(self, sm_count: int) -> float:
        """The share of the SMs' time that is useful, if each block goes to the first free SM."""
        pieces, ends = self.partition.pieces, [0.0] * sm_count
        for load in np.bincount(pieces.block, pieces["count"]).tolist():
            heapq.heapreplace(ends, ends[0] + load)
        return math.prod(self.tiles) * self.k_tiles / (sm_count * max(ends))

    @cached_property
    def _shared(self) -> Pieces:
        """The pieces of split tiles."""
        pieces: Pieces = self.partition.pieces
        return pieces[pieces["count"] < self.k_tiles].view(np.recarray)

    @cached_property
    def _along_k(self) -> Indices:
        """The order of those, tile by tile."""
        return np.lexsort([self._shared.first, *_places(self._shared)[::-1]])

    def _grid(self) -> Iterator[str]:
        grid = self.partition.grid
        if any(extent % size for extent, size in zip(grid, self.cluster, strict=False)):
            yield f"the grid is not whole clusters of {spell_extents(self.cluster)}"

    def _coverage(self) -> Iterator[str]:
        pieces = self.partition.pieces
        places, ends = _places(pieces), pieces.first + pieces["count"]
        is_outside = (places < 0).any(axis=0) | (pieces.batch >= self.tiles[0])
        is_outside |= (pieces.first < 0) | (ends <= pieces.first) | (ends > self.k_tiles)
        for piece, end in zip(pieces[is_outside], ends[is_outside], strict=True):
            work = f"K tiles {piece.first}..{end - 1} of {_name(piece)}"
            yield f"block {piece.block} is given {work}, outside the problem"
        # Every tile that the problem has or that a block is given, in one list.
        wanted = np.indices(self.tiles).reshape(3, -1)
        extents = np.maximum(places.max(axis=1, initial=0) + 1, self.tiles)
        keys = np.ravel_multi_index(tuple(np.concatenate([places, wanted], axis=1)), extents)
        distinct, index = np.unique(keys, return_inverse=True)
        index = index[: len(pieces)]
        steps = np.zeros((len(distinct), self.k_tiles + 1), np.int32)
        np.add.at(steps, (index, pieces.first), 1)
        np.add.at(steps, (index, ends), -1)
        times = steps.cumsum(axis=1)[:, :-1]
        writes = np.bincount(index, pieces.writes, len(distinct)).astype(int)

        def name(index: np.intp) -> str:
            return f"tile {tuple(map(int, np.unravel_index(distinct[index], extents)))}"

        for tile, k in np.argwhere(times != 1)[:1]:
            total = f"{np.count_nonzero(times != 1):,} of {times.size:,} are not done exactly once"
            yield f"K tile {k} of {name(tile)} is done {times[tile, k]} times; {total}"
        for tile in np.flatnonzero(writes != 1):
            yield f"the epilogue of {name(tile)} runs {writes[tile]} times"

    def _lockstep(self) -> Iterator[str]:
        """The blocks of a cluster load each other's operands, so they must do the same steps."""
        pieces, (x_size, y_size) = self.partition.pieces, self.cluster
        if x_size * y_size == 1:
            return
        z, y, x = np.unravel_index(pieces.block, self.partition.grid[::-1])
        step = np.arange(len(pieces)) - np.searchsorted(pieces.block, pieces.block)
        down, across = (pieces.row, pieces.column)[:: -1 if self.transposed else 1]
        corner = down - x % x_size, across - y % y_size
        fields = x // x_size, y // y_size, z, step, *corner, pieces.batch, pieces.first
        _, index, counts = np.unique(
            np.stack([*fields, pieces["count"]], axis=1), True, axis=0, return_counts=True
        )
        for piece in pieces[index[counts != x_size * y_size]]:
            yield f"block {piece.block} is out of step with its cluster, at {_name(piece)}"

    def _workspace(self) -> Iterator[str]:
        partition, shared = self.partition, self._shared
        for piece in shared[(shared.slot < 0) | (shared.lock < 0)]:
            yield f"block {piece.block} keeps its part of {_name(piece)} to itself"
        start, end = partition.locks_offset, partition.workspace_bytes
        if (used := (int(shared.slot.max()) + 1) * partition.slot_bytes) > start:
            yield f"the workspace is too small: its partial sums reach byte {used:,}, of {start:,}"
        if (used := start + (int(shared.lock.max()) + 1) * partition.lock_bytes) > end:
            yield f"the workspace is too small: its locks reach byte {used:,}, of {end:,}"
        first = partition.cleared_offset
        cleared = range(first, first + partition.cleared_bytes)
        if start not in cleared or used - 1 not in cleared:
            yield (
                f"the workspace has its locks in bytes {start:,}..{used - 1:,},"
                f" and the host clears {len(cleared):,} bytes from {cleared.start:,}"
            )
        places = _places(shared)
        for kind in "slot", "lock":
            _, firsts, index = np.unique(shared[kind], return_index=True, return_inverse=True)
            for later in np.flatnonzero((places != places[:, firsts[index]]).any(axis=0)):
                tiles = (tuple(places[:, each].tolist()) for each in (firsts[index[later]], later))
                number = shared[kind][later]
                yield f"tiles {' and '.join(map(str, tiles))} share workspace {kind} {number}"

    def _handover(self) -> Iterator[str]:
        """A lock counts what the earlier pieces of its tile have added. The last waits for all."""
        same = ["lock"] if self.partition.own_slots else ["lock", "slot"]
        along_k = self._shared[self._along_k]
        rows = along_k[["block", "first", "count", "writes", "awaited", "added"]].tolist()
        places, place, total = along_k[same].tolist(), None, 0
        for index, (block, first, count, writes, awaited, added) in enumerate(rows):
            own, is_last = places[index], first + count == self.k_tiles
            place, total = (place, total) if first else (own, 0)
            if writes != is_last:
                fault = "runs the epilogue, but does not end K"
            elif own != place:
                fault = "has another slot or lock than the first piece"
            elif is_last and not total:
                fault = "is told of no earlier piece"
            elif (is_last or awaited >= 0) and awaited != total:
                fault = f"waits for its lock to reach {awaited}, and it reaches {total}"
            else:
                total += added
                continue
            yield f"in {_name(along_k[index])}, block {block} {fault}"

    def _progress(self) -> Iterator[str]:
        """A piece waits for the one before it in its block, and for the one before it in K."""
        shared, along_k = self._shared, self._along_k
        in_k = np.flatnonzero(shared.first[along_k])
        in_block = np.flatnonzero(np.diff(shared.block) == 0)
        waits = np.append(along_k[in_k], in_block + 1), np.append(along_k[in_k - 1], in_block)
        graph = scipy.sparse.csr_array((np.ones(len(waits[0])), waits), (len(shared),) * 2)
        count, cycles = scipy.sparse.csgraph.connected_components(graph, connection="strong")
        if count < len(shared):
            stuck = np.unique(shared.block[cycles == np.bincount(cycles).argmax()])
            yield f"blocks {', '.join(map(str, stuck[:8]))} would wait for each other for ever"


def _places(pieces: Pieces) -> Indices:
    """[3, pieces]: the tile of each."""
    return np.stack([pieces[name] for name in _TILE])


def _name(piece: np.record) -> str:
    return f"tile {tuple(int(piece[name]) for name in _TILE)}"
