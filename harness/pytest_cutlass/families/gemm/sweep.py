"""What a GEMM's "edges" gain from the choices that its kernel's tile scheduler offers."""

from collections.abc import Iterator
from typing import Any

from pytest_cutlass.core.cases import TILE_ORDER, Options, Raster
from pytest_cutlass.core.terms import Level
from pytest_cutlass.families.streamk.sweep import splitting_sweep
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.subjects.search_space import Sweep
from pytest_cutlass.subjects.subject import Subject


def scheduling_sweep(subject: Subject, operation: type[Any]) -> Sweep:
    if "splits" in subject.scheduling:
        return splitting_sweep(subject, operation)
    if subject.scheduling:
        return Sweep(edges=[*_tile_orders(subject.tiling, operation)], varies=TILE_ORDER)
    return Sweep()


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
