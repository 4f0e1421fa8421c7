"""What a GEMM's "edges" gain from the choices that its kernel's tile scheduler offers."""

from collections.abc import Iterator
from typing import Any

from pytest_cutlass.core.cases import CLUSTERING, TILE_ORDER, Expect, Options, Raster
from pytest_cutlass.core.terms import Level
from pytest_cutlass.families.streamk.sweep import splitting_sweep
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.subjects.search_space import Sweep
from pytest_cutlass.subjects.subject import Subject


def scheduling_sweep(subject: Subject, operation: type[Any]) -> Sweep:
    sweep = Sweep()
    if "splits" in subject.scheduling:
        sweep = splitting_sweep(subject, operation)
    elif "raster" in subject.scheduling:
        sweep = Sweep(edges=[*_tile_orders(subject.tiling, operation)], varies=TILE_ORDER)
    edges = [*sweep.edges, *_clusterings(subject, operation)]
    return sweep._replace(edges=edges, varies=(*sweep.varies, *CLUSTERING))


def _clusterings(subject: Any, operation: type[Any]) -> Iterator[tuple[Level, Edge]]:
    """Fewer clusters than the GPU holds, in a count that divides nothing; and each fallback."""
    tiling, options = subject.tiling, list[Options]()
    if "max_active_clusters" in subject.scheduling:
        options += (Options(max_active_clusters=3, raster=each) for each in list(Raster)[1:])
    if "fallback_cluster" in subject.scheduling:
        options += (Options(fallback_cluster=each) for each in subject.mma.fallback_clusters[1:])
    (cm, cn), k_tiles = tiling.cluster, 17 if "splits" in subject.scheduling else 2
    k = (k_tiles - 1) * tiling.tile.k + tiling.short_of_a_tile.k
    for each in options:
        expect = Expect.EITHER if each.fallback_cluster and subject.mma.streamk else Expect.ACCEPT
        yield Level.STANDARD, Edge(operation(*tiling.ragged(2 * cm, 4 * cn), k), each, expect)
    if "max_active_clusters" in subject.scheduling:
        # One cluster takes every tile, and each goes round the pipeline.
        k = tiling.stages * tiling.tile.k + tiling.short_of_a_tile.k
        problem = operation(*tiling.ragged(2 * cm, 2 * cn), k)
        yield Level.NIGHTLY, Edge(problem, Options(max_active_clusters=1))


def _tile_orders(tiling: Tiling, operation: type[Any]) -> Iterator[tuple[Level, Edge]]:
    """Blackwell swizzles clusters, and leaves the rest in order. Hopper pads the count of tiles."""
    (cm, cn), k = tiling.cluster, tiling.short_of_a_tile.k
    for level, tiles, batch, options in (
        # One cluster is left over along the raster, and then one across it.
        (Level.STANDARD, (5 * cm, 4 * cn), 1, Options(raster=Raster.ALONG_M, swizzle=2)),
        (Level.STANDARD, (5 * cm, 4 * cn), 1, Options(raster=Raster.ALONG_N, swizzle=4)),
        # Hopper needs 6 tiles each way for the largest swizzle.
        (Level.NIGHTLY, (6, 7), 2, Options(swizzle=8)),
    ):
        yield level, Edge(operation(*tiling.ragged(*tiles), k, batch), options)
