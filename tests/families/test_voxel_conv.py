import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.families.voxel import sets as voxel_sets
from pytest_cutlass.families.voxel.problem import Outputs, VoxelConv
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs

ORIGIN, SIDE = 18, 36  # the origin is a multiple of every stride

problems = st.builds(
    VoxelConv,
    st.sampled_from(["empty", "single", "5of8", "40of512", "90of4096"]),
    st.integers(1, 2),
    st.integers(1, 2),
    st.integers(1, 7),
    st.integers(1, 3),
    st.sampled_from([Outputs.REACHED, Outputs.MIXED]),
)


def dense_conv3d(problem, x, w):
    """[side, side, side, Cout], and the place of the coordinates' origin in it."""
    volume = x.new_zeros(SIDE, SIDE, SIDE, x.shape[1])
    volume[*(problem.geometry.source + ORIGIN).T] = x
    padding = (problem.kernel_size - 1) // 2
    output = torch.conv3d(volume.movedim(-1, 0), w, None, problem.stride, padding)
    return output.movedim(0, -1), ORIGIN // problem.stride


@given(problems)
def test_the_reference_and_its_gradients_are_those_of_a_dense_conv3d(problem):
    rng, target = np.random.default_rng(0), problem.geometry.target
    x, w, dy = (rng.integers(-9, 10, shape).astype(float) for shape in problem.shapes)
    operands = [torch.tensor(each, requires_grad=True) for each in (x, w)]
    volume, origin = dense_conv3d(problem, *operands)
    margin = 8  # for the outputs that are out of reach
    y = torch.nn.functional.pad(volume, (0, 0, *[margin] * 6))[*(target + origin + margin).T]
    assert np.array_equal(problem.product(Operand(x), Operand(w)), y.detach())
    expected = torch.autograd.grad(y, operands, torch.tensor(dy))
    assert all(map(np.array_equal, problem.gradients(x, w, dy), expected))

    rows, columns = (np.arange(extent) for extent in y.shape)
    a, b = problem.lines(Inputs(Operand(x), Operand(w), None), 0, rows, columns)
    assert np.array_equal(np.einsum("rtc,ntc->rn", a, b), y.detach())


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_the_reached_outputs_and_the_flops_are_those_of_a_dense_conv3d(size, stride):
    problem = VoxelConv("40of4096", 1, 1, size, stride, Outputs.REACHED)
    counts, origin = dense_conv3d(problem, *map(torch.ones, problem.shapes[:2]))
    assert np.array_equal(problem.geometry.target, counts[..., 0].nonzero() - origin)
    assert problem.flops == 2 * counts.sum()


def test_scenes_overlap_and_are_convolved_as_if_they_lay_far_apart():
    problem = VoxelConv("40of64", 2, 2, 3, scenes=3)
    source, rng = problem.geometry.source, np.random.default_rng(0)
    assert len(np.unique(source[:, 0])) == 3
    assert len(np.unique(source[:, 1:], axis=0)) < len(source)
    x, w = (rng.integers(-9, 10, shape).astype(float) for shape in problem.shapes[:2])
    apart = source[:, 1:] + np.unique(source[:, 0], return_inverse=True)[1][:, None] * [8, 0, 0] + 4
    volume = torch.zeros(SIDE, SIDE, SIDE, 2).double()
    volume[*apart.T] = torch.tensor(x)
    y = torch.conv3d(volume.movedim(-1, 0), torch.tensor(w), padding=1).movedim(0, -1)
    assert np.array_equal(problem.product(Operand(x), Operand(w)), y[*apart.T])


@pytest.mark.parametrize("name", ["single", "full", "shell", "far", "extremes", "300of4096"])
def test_a_set_has_distinct_int32_voxels_with_negative_ones_among_them(name):
    voxels = voxel_sets.voxels(name)
    assert len(np.unique(voxels.astype(np.int32), axis=0)) == voxel_sets.count_voxels(name)
    assert np.array_equal(voxels.astype(np.int32), voxels)
    assert voxels.min() < 0


def test_full_leaves_are_full_and_a_mixed_target_has_outputs_out_of_reach():
    _, counts = np.unique(voxel_sets.voxels("full") >> 3, axis=0, return_counts=True)
    assert counts.tolist() == [512] * 4
    inputs = VoxelConv("shell", 1, 1, 3, 2, Outputs.MIXED).geometry.inputs
    assert 0.5 < (inputs != voxel_sets.ABSENT).any(axis=1).mean() < 1


def test_a_shape_is_read_however_it_is_spelled():
    assert VoxelConv.parse(" 0300 OF 4096 * 32X64x3").shape_text == "300of4096*32x64x3"
    assert VoxelConv.parse("Shell*1x1x5").shape_id == "shell-1x1x5"


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("64x128x3", "VOXELS.CINxCOUTxK"),
        ("shel*1x1x3", "did you mean shell"),
        ("9of8*1x1x3", "at most the sites"),
        ("shell*64x128", "CINxCOUTxK"),
    ],
)
def test_a_bad_shape_is_refused(shape, message):
    with pytest.raises(BadInput, match=message):
        VoxelConv.parse(shape)
