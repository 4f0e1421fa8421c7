"""Problems and options that make a kernel split its tiles along K: listed ones, and drawn ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.cases import SCHEDULING, Decomposition, Expect, Options, Raster, Reduction
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import Level
from pytest_cutlass.oracle.problem import Choose, Edge, one_of
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.search_space import SearchSpace, Sweep
from pytest_cutlass.subjects.subject import Subject

_HEURISTIC, _DATA_PARALLEL, _SPLIT_K, _STREAM_K = Decomposition
_UNORDERED = Reduction.NONDETERMINISTIC
_SWIZZLES = 1, 2, 4, 8
_K_TILES = 7  # of the problems that vary the split count
_UNEVEN = {Level.SMOKE: (256, 512, 16384), Level.STANDARD: (1536, 1536, 4096)}
"""Where Stream-K should gain: far less than a wave of tiles, and a little more than one."""


def _edges(subject: MmaKernel, operation: type[Any]) -> Iterator[tuple[Level, Edge]]:
    """Every option, in pairs. The caller leaves out those that the kernel lacks."""
    mma, tiling, blocks = subject.mma, subject.tiling, math.prod(subject.mma.cluster)
    tk, (cm, cn), short = tiling.tile.k, tiling.cluster, tiling.short_of_a_tile
    never_splits = mma.tile.n in mma.architecture.unsplit_widths

    def edge(
        tiles: tuple[int, int],
        k_tiles: int,
        clusters: int = 0,
        expect: Expect = Expect.SPLIT,
        batch: int = 1,
        **options: Any,
    ) -> Edge:
        """The last tiles are short, and so is K's where their count is odd."""
        k = k_tiles * tk - (tk - short.k if k_tiles % 2 else 0)
        problem = operation(*tiling.ragged(*tiles), k, batch, alpha=-1, beta=2)
        sm_count = clusters * blocks
        # Of each 18 SMs, Hopper's scheduler leaves 2 idle under a larger cluster.
        if mma.architecture.instruction is Instruction.WGMMA and blocks > 2:
            sm_count += sm_count // 16 * 2
        if expect is Expect.SPLIT and (never_splits or sm_count > mma.architecture.sm_count):
            expect = Expect.ACCEPT  # with fewer SMs than asked for, the tiles may be whole waves
        return Edge(problem, Options(sm_count=sm_count, **options), expect)

    few, past_two_waves, square = (cm, 2 * cn), (3 * cm, 5 * cn), (3 * cm, 3 * cn)
    yield Level.SMOKE, edge(past_two_waves, 37, clusters=7)
    yield Level.SMOKE, edge(few, _K_TILES, decomposition=_SPLIT_K, splits=3)
    others = [
        # Many blocks in one tile. sm80 then reduces in blocks of their own.
        edge(few, 129),
        edge(few, 129, reduction=_UNORDERED),
        edge(past_two_waves, 38, clusters=7),
        edge(past_two_waves, 37, clusters=7, reduction=_UNORDERED),
        edge(past_two_waves, 37, 7, Expect.ACCEPT, decomposition=_DATA_PARALLEL),
        edge(past_two_waves, 37, 1, Expect.ACCEPT),
        # The heuristic would leave a last wave this full alone.
        edge(square, 24, clusters=5, decomposition=_STREAM_K),
        edge(square, 21, clusters=7, batch=2, decomposition=_STREAM_K),
        edge(few, _K_TILES, 0, Expect.ACCEPT, decomposition=_SPLIT_K),
        *(
            edge(few, _K_TILES, decomposition=_SPLIT_K, splits=splits)
            for splits in (2, _K_TILES - 1, _K_TILES, _K_TILES + 2, 1000)
        ),
        edge(few, 16, splits=4),
        edge(few, 16, batch=3, splits=5),
        edge(few, 16, decomposition=_SPLIT_K, splits=5, reduction=_UNORDERED),
        # More parts than blocks, so that a block waits for one from an earlier round.
        edge(square, 16, clusters=4, decomposition=_SPLIT_K, splits=3),
        *(
            edge(few, 16, 0, Expect.REFUSE, decomposition=mode, splits=2)
            for mode in (_DATA_PARALLEL, _STREAM_K)
        ),
    ]
    # A swizzle of 8 needs 6 tiles each way, and pads them to 8.
    modes = {Raster.ALONG_M: (_STREAM_K, _SPLIT_K), Raster.ALONG_N: (_SPLIT_K, _STREAM_K)}
    for raster in modes:
        for swizzle, mode in zip(_SWIZZLES, modes[raster] * 2, strict=True):
            splits = 2 if mode is _SPLIT_K else 1
            choices: dict[str, Any] = {"decomposition": mode, "raster": raster, "swizzle": swizzle}
            others.append(edge((6, 7), 32, clusters=13, splits=splits, **choices))
    others.append(edge((6, 7), 4, 13, Expect.ACCEPT, decomposition=_DATA_PARALLEL, swizzle=4))
    yield from ((Level.STANDARD, each) for each in others)


def _serial_edges(subject: Subject, operation: type[Any]) -> Iterator[tuple[Level, Edge]]:
    """Slices of equal length, a shorter last one, one K tile each, and more slices than those."""
    tk, short = subject.tiling.tile.k, subject.tiling.short_of_a_tile
    ragged = (_K_TILES - 1) * tk + short.k
    for k, splits in (4 * tk, 2), *((ragged, each) for each in (2, 3, _K_TILES, _K_TILES + 2)):
        for alpha, beta in (1, 0), (-1, 2):
            problem = operation(*subject.tiling.ragged(2, 3), k, alpha=alpha, beta=beta)
            yield Level.SMOKE, Edge(problem, Options(splits=splits))


class SerialSpace(SearchSpace):
    """With a drawn count of slices."""

    def _draw(self, subject: Subject, choose: Choose) -> tuple[Any, Options]:
        problem, options = super()._draw(subject, choose)
        is_batched = problem.batch > 1
        return problem, replace(options, splits=1 if is_batched else 1 + choose(_K_TILES))


class SplitSpace(SearchSpace):
    """With a K that is worth splitting, and with drawn options unless the entry sets some."""

    most_tiles = 5, 5, 40

    def _draw(self, subject: Subject, choose: Choose) -> tuple[Any, Options]:
        problem, options = super()._draw(subject, choose)
        tiling, mma = subject.tiling, cast(MmaKernel, subject).mma
        m, n, k = (tiling.drawn_extent(*each, choose) for each in enumerate(self.most_tiles))
        problem = replace(problem, m=m, n=n, k=k)
        if not self.options.keys().isdisjoint(SCHEDULING):
            return problem, options
        mode = one_of(list(Decomposition)[: 3 if mma.schedule.is_2x else 4], choose)
        can_split = mode is _SPLIT_K and not (mma.schedule.is_2x and problem.batch > 1)
        splits = 1 + choose(k // tiling.tile.k + 3) if can_split else 1
        most = one_of((0, 24, mma.architecture.sm_count), choose)
        least = math.prod(mma.cluster)
        sm_count = most and least + choose(most - least + 1)
        options = replace(options, decomposition=mode, splits=splits, sm_count=sm_count)
        if mma.schedule.is_2x:
            return problem, options
        return problem, replace(
            options,
            reduction=one_of(list(Reduction), choose),
            raster=one_of(list(Raster), choose),
            swizzle=one_of(_SWIZZLES, choose),
        )


class PartitionSpace(SplitSpace):
    """A partition costs milliseconds, so there are many, and larger ones."""

    name = "partitions"
    draws = {Level.STANDARD: 200, Level.NIGHTLY: 1000}
    on_host = True
    most_tiles = 32, 32, 100


def splitting_sweep(subject: Any, operation: type[Any]) -> Sweep:
    """What a GEMM's "edges" gain from its way of splitting K."""
    if not subject.mma.streamk:
        return Sweep((SerialSpace,), [*_serial_edges(subject, operation)], ("batch", "splits"))
    timed = [
        (level, Edge(operation(*map(round_up, extents, subject.tiling.step)), options))
        for level, extents in _UNEVEN.items()
        for options in (Options(), Options(decomposition=_DATA_PARALLEL))
    ]
    edges = [*_edges(subject, operation)]
    return Sweep((SplitSpace, PartitionSpace), edges, ("batch", *SCHEDULING), timed)
