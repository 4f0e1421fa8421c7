"""GEMM problems for a subject whose tiles are unknown, such as a user's function."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import MNK, ceil_div
from pytest_cutlass.core.terms import Level
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.sizes import (
    BORDERS,
    POWERS,
    level_for_far,
    level_for_size,
    pairwise,
    ragged,
)
from pytest_cutlass.oracle.problem import Edge

Row = tuple[int, int, int, float, float, Options]
"""M, N, K, alpha and beta."""

_PACKED, _PADDED = Options(), Options(ld_pad=1)
_PAIRWISE: list[tuple[float, float, Options]] = [
    (1, 0, _PACKED),
    (0.3, 0, _PADDED),
    (1, 1, Options(ld_pad=8)),
    (-1.7, 0.3, _PACKED),
]
"""Every two of a general alpha, a beta and padding, with and without each."""

_SMOKE: list[Row] = [
    # The first failure should have enough elements to show its cause.
    (64, 64, 64, 1, 0, _PACKED),
    (127, 129, 255, 0.3, -1.7, _PADDED),
    (257, 130, 65, 1, 1, _PACKED),
    (2, 3, 5, -1.7, 0.3, _PADDED),
    (1, 1, 1, 1, 0, _PACKED),
]
_WITH_CODE_OF_THEIR_OWN = [
    (1, 67, 130),
    (67, 1, 130),
    (35, 34, 1),
    (33, 33, 33),
    (16, 16, 16),
    (128, 256, 128),
    (8, 256, 256),
    (8, 8, 4608),
]
_STANDARD: list[Row] = [
    *(shape + settings for shape in _WITH_CODE_OF_THEIR_OWN for settings in _PAIRWISE),
    (1, 128, 256, 1, 0, _PACKED),
    (256, 128, 64, 0.3, 0, _PACKED),
    (256, 256, 256, -1.7, 0.3, _PADDED),
    (37, 41, 43, 0, -1.7, _PADDED),
    (41, 43, 37, 0, 0, _PACKED),
    (29, 23, 19, 3e-6, -2e-5, _PACKED),
    # A long K is split, and outgrows a narrow accumulator.
    (10, 7, 16_459, -1.7, 0.3, _PADDED),
    (140, 150, 1100, 0.3, 0, _PACKED),
    # Many tiles; indices past 16 bits.
    (515, 530, 70, -1.7, 0.3, _PADDED),
    (1160, 1030, 20, 1, 0, _PACKED),
    (65_601, 2, 3, 0.3, 0, _PACKED),
    (2, 65_601, 3, 1, 1, _PACKED),
    (2200, 2440, 136, -1.7, 0.3, _PADDED),  # more than a wave of any GPU's tiles
    (1024, 1024, 1024, 1, 0, _PACKED),
    (16, 1024, 4096, 0.3, 0, _PACKED),
]
_WITH_TERMS: list[Row] = [(4, 136, 4230, 1, 0, _PACKED), (136, 1100, 300, 1, 0, _PADDED)]
"""For scales or a bias: a K that is worth splitting, and many blocks along every extent."""
_NIGHTLY: list[Row] = [(24, 40, 70_001, 0.3, 1, _PACKED), (2048, 2048, 2048, 1, 1, _PADDED)]
_EMPTY: list[Row] = [
    (0, 9, 17, 1, 0, _PACKED),
    (9, 0, 17, 1, 1, _PACKED),
    (9, 17, 0, 1, 0, _PACKED),
    (17, 9, 0, 2, 2, _PADDED),
]

_SMALL = 3, 5, 7
_FLAT = (4101, 1043, 37), (1041, 4107, 39), (4105, 69, 4103), (13, 4109, 4099), (2048, 1024, 512)
"""Past the `POWERS` in two extents at a time; and large, in whole tiles."""
_MOST_CHECKED_CUBE = 1024
_BATCHES = 2, 3, 2, 300, 1, 5, 2, 3, 17
_BATCHED_ELEMENTS = 2**20  # a problem gets no more batches than keep it below that
_REMAINDERS = 32
_SCALARS = (1, 0), (-1.7, 0.3), (1, 1), (0.3, 0), (2, -1), (1, -0.7), (-0.6, 1)
_PADDINGS = _PACKED, _PADDED, *(Options(ld_pad=2, padded=name) for name in "abcd")


def default_shapes(
    kind: type[Gemm], step: MNK, on_gpu: bool, is_batched: bool = False, has_terms: bool = False
) -> Iterator[tuple[Level, Edge]]:
    """Extents are rounded up to `step`."""
    batches = itertools.cycle(_BATCHES if is_batched else [1])
    for level, rows, expect in (
        (Level.SMOKE, _SMOKE, Expect.ACCEPT),
        (Level.STANDARD, [*_remainders(), *_STANDARD, *_WITH_TERMS * has_terms], Expect.ACCEPT),
        (Level.STANDARD, _EMPTY, Expect.EITHER),
        (Level.NIGHTLY, _NIGHTLY, Expect.ACCEPT),
    ):
        for m, n, k, alpha, beta, options in rows:
            problem = kind(m, n, k, alpha=alpha, beta=beta).in_steps(step)
            most = max(_BATCHED_ELEMENTS // problem.elements, 1)
            problem = replace(problem, batch=min(next(batches), most))
            yield level_for_size(level, problem, on_gpu), Edge(problem, options, expect)
    for level, edge in far_shapes(kind, step, is_batched):
        yield level_for_far(level, edge.problem), edge


def far_shapes(
    kind: type[Gemm], step: MNK, is_batched: bool = False
) -> Iterator[tuple[Level, Edge]]:
    """Sizes over the whole range, and each extent and stride past each border."""
    scalars = itertools.cycle(_SCALARS)

    def edge(extents: Iterable[int], options: Options = _PACKED, batch: int = 1) -> Edge:
        (m, n, k), (alpha, beta) = extents, next(scalars) if "alpha" in kind.settings else (1, 0)
        problem = kind(m, n, k, batch, alpha=alpha, beta=beta).in_steps(step)
        # A grid has at most 65,535 blocks along z.
        return Edge(problem, options, Expect.EITHER if batch > 2**15 else Expect.ACCEPT, True)

    for power in POWERS[4:]:
        cube = edge(ragged(power, turn) for turn in (1, 4, 2))
        yield Level.STANDARD, replace(cube, is_brief=power > _MOST_CHECKED_CUBE)
    for turn, extents in enumerate(itertools.chain(pairwise(), _FLAT)):
        yield Level.STANDARD, edge(extents, _PADDINGS[turn % 2])
        if turn % 4 == 0:
            further = edge(it + 2 * each for it, each in zip(extents, step, strict=True))
            yield Level.NIGHTLY, replace(further, is_brief=False)
    for border in BORDERS:
        for axis in range(3):
            yield Level.STANDARD, edge((*_SMALL[:axis], border, *_SMALL[axis + 1 :]))
        for count, name in enumerate("abcd", start=1):  # see `Options.padding`
            steps = ceil_div(border, count * (step.k if name == "a" else step.n))
            yield Level.STANDARD, edge(_SMALL, Options(ld_pad=steps, padded=name))
        if is_batched and not (many := edge((2, 2, 3), batch=border)).problem.is_large:
            yield Level.STANDARD, many


def _remainders() -> Iterator[Row]:
    """Each extent leaves every remainder of 32 once, after none to several whole tiles."""
    settings = itertools.cycle(_SCALARS), itertools.cycle(_PADDINGS)
    for i, (alpha, beta), options in zip(range(_REMAINDERS), *settings, strict=False):
        m, n, k = (
            1 + (stride * i + start) % _REMAINDERS + _REMAINDERS * (i // slowness % tiles)
            for stride, start, slowness, tiles in ((1, 0, 1, 3), (7, 3, 3, 3), (13, 5, 1, 5))
        )
        yield m, n, k, alpha, beta, options
