import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planting import on_cpu

from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.families.conv.problem import Conv2d
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.numerics.formats import F16
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.kernels import MOST_EDGES

TILINGS = [
    Tiling(MNK(128, 128, 64), MNK(1, 8, 8), (2, 1), stages=7, wave=132),
    Tiling(MNK(128, 128, 128), MNK(16, 16, 16), (1, 4), stages=3, wave=160),
    Tiling(MNK(64, 96, 16), MNK(1, 1, 1), (1, 1), stages=4, wave=768),
    Tiling(MNK(256, 8, 32), MNK(4, 8, 8), (2, 2), stages=12, wave=80),
]
every_tiling = pytest.mark.parametrize(
    "tiling", TILINGS, ids=lambda tiling: str(tuple(tiling.tile))
)


def accepted(operation, tiling):
    return [edge.problem for edge in operation.edges(tiling) if edge.expect is Expect.ACCEPT]


@every_tiling
def test_gemm_edges_reach_every_boundary(tiling):
    problems = accepted(Gemm, tiling)
    extents = [(each.m, each.n, each.k) for each in problems]
    tiles = [[math.ceil(n / t) for n, t in zip(each, tiling.tile, strict=True)] for each in extents]
    for axis, (tile, step) in enumerate(zip(tiling.tile, tiling.step, strict=True)):
        assert {0, step % tile, -step % tile} <= {each[axis] % tile for each in extents}
        assert all(each[axis] % step == 0 and each[axis] > 0 for each in extents)
    assert [1, 1, 1] in tiles
    assert any(each.k == tiling.tile.k for each in problems)
    cluster_m, cluster_n = tiling.cluster
    assert any(m % 2 and n % 2 and m > cluster_m and n > cluster_n for m, n, _ in tiles)
    assert any(k > 2 * tiling.stages for _, _, k in tiles)
    assert any(m * n > tiling.wave for m, n, _ in tiles)
    assert any(each.batch > 1 for each in problems)


@every_tiling
def test_gemm_edges_of_several_tiles_have_three_different_extents(tiling):
    for each in accepted(Gemm, tiling):
        if each.m > tiling.tile.m or each.n > tiling.tile.n or each.k >= tiling.tile.k:
            assert len({each.m, each.n, each.k}) == 3


@every_tiling
def test_each_extent_is_tried_empty_and_misaligned(tiling):
    edges = Gemm.edges(tiling)
    assert len(edges) <= MOST_EDGES
    for name, step in tiling.step._asdict().items():
        empty = [edge.expect for edge in edges if getattr(edge.problem, name) == 0]
        misaligned = [edge.expect for edge in edges if getattr(edge.problem, name) % step]
        assert empty == [Expect.EITHER]
        assert misaligned == [Expect.REFUSE] * (step > 1)


@every_tiling
def test_convolution_edges_are_valid_deep_and_wide(tiling):
    problems = accepted(Conv2d, tiling)
    for each in problems:
        assert not each.why_invalid
        assert not each.excess
        assert each.filters[0] > 0
    assert max(each.reduction_length.blocks(tiling.tile.k) for each in problems) > 2 * tiling.stages
    tiles = (
        math.ceil(math.prod(each.shapes.d[:3]) / tiling.tile.m)
        * math.ceil(each.filters[0] / tiling.tile.n)
        for each in problems
    )
    assert max(tiles) > tiling.wave


@given(
    tile=st.builds(MNK, *[st.sampled_from([32, 64, 128, 256])] * 3),
    step=st.builds(MNK, *[st.sampled_from([1, 4, 16, 32])] * 3),
    wave=st.integers(16, 800),
)
def test_some_edge_passes_one_wave_however_coarse_the_alignment(tile, step, wave):
    tiling = Tiling(tile, step, (1, 1), stages=3, wave=wave)
    for operation in (Gemm, Conv2d):
        outputs = (each.shapes.d for each in accepted(operation, tiling))
        tiles = (math.ceil(math.prod(d[:-1]) / tile.m) * math.ceil(d[-1] / tile.n) for d in outputs)
        assert max(tiles) > wave


def test_no_edge_has_a_setting_that_its_operation_lacks():
    for operation in (each.problem for each in OPERATIONS.values()):
        for edge in operation.inner_edges(on_cpu(TorchGemm, F16).tiling):
            assert not edge.problem.beta or "beta" in operation.settings, operation
