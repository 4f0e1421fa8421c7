import copy
import itertools
import pickle

import numpy as np
import pytest
import torch
from hardware import cpu_and_cuda, from_ampere, on_hopper
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

from pytest_cutlass import ops
from pytest_cutlass.core.terms import Target
from pytest_cutlass.executors.cuda import streams
from pytest_cutlass.families.voxel import sets as voxel_sets
from pytest_cutlass.families.voxel.problem import VoxelConv
from pytest_cutlass.ops.voxel.backends import Backend, Request, choose
from pytest_cutlass.oracle.operand import Operand

devices = cpu_and_cuda(from_ampere)
kernels = pytest.mark.parametrize(
    "backend",
    [
        pytest.param("pred_gather_igemm", marks=from_ampere),
        pytest.param("mma_igemm", marks=from_ampere),
        pytest.param("wgmma_igemm", marks=on_hopper),
    ],
)


def grid(coords, device="cpu", columns=3):
    return ops.VoxelGrid(torch.as_tensor(coords, device=device).reshape(-1, columns))


def integers(*shape, device="cpu"):
    """Every backend is exact on them."""
    generator = torch.Generator(device).manual_seed(len(shape))
    return torch.randint(-4, 5, shape, generator=generator, device=device).float()


def expected(problem, features, weights):
    operands = (Operand(each.double().cpu().numpy()) for each in (features, weights))
    return torch.from_numpy(problem.product(*operands)).float()


def submanifold(device, backend="auto", name="shell", channels=(32, 64)):
    problem = VoxelConv(name, *channels, 3)
    source = grid(problem.geometry.source, device)
    plan = ops.ConvolutionPlan(source, 3, target=source, backend=backend)
    return problem, plan, *(integers(*shape, device=device) for shape in problem.shapes[:2])


sites = st.tuples(*[st.integers(-9, 9)] * 3)


@given(
    st.lists(sites, unique=True, max_size=30),
    st.none() | st.lists(sites, unique=True, max_size=30),
    st.integers(1, 5),
    st.integers(1, 3),
)
def test_a_plan_follows_the_definition(source, target, size, stride):
    features, weights = integers(len(source), 2), integers(3, 2, size, size, size)
    sums = {}
    for (row, site), tap in itertools.product(enumerate(source), np.ndindex(size, size, size)):
        scaled = np.array(site) - tap + (size - 1) // 2
        if not (scaled % stride).any():
            output = tuple((scaled // stride).tolist())
            sums[output] = sums.get(output, 0) + weights[:, :, *tap] @ features[row]
    source, given_target = (
        None if each is None else grid(torch.tensor(each, dtype=torch.int32))
        for each in (source, target)
    )
    plan = ops.ConvolutionPlan(source, size, stride, given_target)
    target = sorted(sums) if target is None else target
    assert plan.target.coords.tolist() == [list(each) for each in target]
    rows = [sums.get(each, torch.zeros(3)).tolist() for each in target]
    assert plan.execute(features, weights).tolist() == rows


def test_a_stride_of_two_reaches_more_than_the_halved_coordinates():
    assert ops.ConvolutionPlan(grid([-3, 2, 0]), 3, 2).target.coords.tolist() == [
        [-2, 1, 0],
        [-1, 1, 0],
    ]


@devices
def test_coordinates_do_not_wrap_at_the_ends_of_int32(device):
    ends = grid([[2**31 - 1, 0, 0], [-(2**31), 0, 0], [0, 0, 2**31 - 1], [0, 1, -(2**31)]], device)
    plan = ops.ConvolutionPlan(ends, 3, target=ends)
    output = plan.execute(*(torch.ones(s, device=device) for s in ((4, 32), (32, 32, 3, 3, 3))))
    assert output.unique().tolist() == [32]
    with pytest.raises(ValueError, match="outside int32's range; give a `target`"):
        ops.ConvolutionPlan(ends, 3)


def test_gradients_and_their_gradients_match_finite_differences():
    plan = ops.ConvolutionPlan(grid(voxel_sets.voxels("9of64")), 2, 2)
    inputs = [integers(*shape).double().requires_grad_() for shape in ((9, 2), (2, 2, 2, 2, 2))]
    assert torch.autograd.gradcheck(plan.execute, inputs)
    assert torch.autograd.gradgradcheck(plan.execute, inputs)


@devices
def test_a_plan_from_inference_mode_trains_later(device):
    with torch.inference_mode():
        problem, plan, *_ = submanifold(device)
    features, weights = (101 * integers(*s, device=device) for s in problem.shapes[:2])
    output = plan.execute(features.requires_grad_(), weights)
    output.sum().backward()
    x, w = (each.detach().double().cpu().numpy() for each in (features, weights))
    assert output.detach().cpu().equal(expected(problem, features.detach(), weights))
    assert np.array_equal(features.grad.cpu(), problem.gradients(x, w, np.ones(output.shape))[0])


@devices
@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_autocast_narrows_all_but_float64_and_gradients_keep_their_types(device, narrow):
    problem, plan, features, weights = submanifold(device, channels=(4, 16))
    with torch.autocast(device, narrow):
        output = plan.execute(features.to(narrow), weights.requires_grad_())
        assert plan.execute(features, weights).dtype == narrow
        assert plan.execute(features.double(), weights.double()).dtype == torch.float64
        output.sum().backward()
    x, w = (each.detach().double().cpu().numpy() for each in (features, weights))
    gradient = torch.from_numpy(problem.gradients(x, w, np.ones(output.shape))[1])
    assert output.cpu().equal(expected(problem, features, weights.detach()).to(narrow))
    assert weights.grad.cpu().equal(gradient.to(narrow).float())


@devices
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (2, 2), (9, 3)])
def test_each_scene_of_a_batch_is_convolved_as_if_alone(device, size, stride):
    scenes = {7: "40of64", -(2**31): "50of64", 0: "single"}
    coords = np.concatenate(
        [np.insert(voxel_sets.voxels(name), 0, index, axis=1) for index, name in scenes.items()]
    )
    coords = torch.as_tensor(np.random.default_rng(0).permutation(coords), device=device)
    features, weights = integers(91, 3, device=device), integers(5, 3, *[size] * 3, device=device)
    plan = ops.ConvolutionPlan(grid(coords, device, columns=4), size, stride)
    output, target = plan.execute(features, weights), plan.target.coords
    assert target[:, 0].unique_consecutive().tolist() == sorted(scenes)
    for index in scenes:
        inputs, outputs = coords[:, 0] == index, target[:, 0] == index
        alone = ops.ConvolutionPlan(grid(coords[inputs, 1:], device), size, stride)
        assert target[outputs, 1:].equal(alone.target.coords)
        assert output[outputs].equal(alone.execute(features[inputs], weights))


@from_ampere
def test_a_gradient_on_a_gpu_has_a_gradient():
    found = []
    for device in "cuda", "cpu":
        plan = submanifold(device, name="40of512")[1]
        x, w = (integers(*s).to(device).requires_grad_() for s in ((40, 4), (4, 4, 3, 3, 3)))
        (of_x,) = torch.autograd.grad(plan.execute(x, w).sum(), x, create_graph=True)
        found += torch.autograd.grad(of_x.sum(), w)
    assert found[0].cpu().equal(found[1])


@from_ampere
def test_a_new_plan_gives_the_same_gradient_although_its_leaves_share_their_codes():
    """Those of the scenes do. The order of the leaves is that of the weights' sums."""
    scenes = voxel_sets.batched([voxel_sets.voxels("3000of32768")] * 40)
    coords = np.random.default_rng(0).permutation(scenes)  # or any row would rank its leaf alike
    features, upstream = torch.randn(2, len(coords), 16, device="cuda")
    weights, found = torch.randn(16, 16, 3, 3, 3, device="cuda", requires_grad=True), []
    for _ in range(5):
        source = grid(coords, "cuda", columns=4)
        output = ops.ConvolutionPlan(source, 3, target=source).execute(features, weights)
        found += torch.autograd.grad(output, weights, upstream)
    assert all(each.equal(found[0]) for each in found)


@devices
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")  # by torch itself
def test_a_forward_mode_tangent_is_kept(device):
    problem, plan, features, weights = submanifold(device)
    with forward_ad.dual_level():
        output = plan.execute(forward_ad.make_dual(0 * features, features), weights)
        tangent = forward_ad.unpack_dual(output).tangent
    assert tangent.cpu().equal(expected(problem, features, weights))


@devices
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_auto_takes_other_types_and_rounds_once(device, dtype):
    problem, plan, features, weights = submanifold(device, channels=(50, 3))
    output = plan.execute(features.to(dtype), weights.to(dtype))
    assert output.cpu().equal(expected(problem, features, weights).to(dtype))


@devices
def test_a_plan_outlives_its_coordinates_and_can_be_copied(device):
    problem, _, features, weights = submanifold(device)
    coords = torch.as_tensor(problem.geometry.source, device=device).int()
    source = ops.VoxelGrid(coords)
    coords.zero_()
    source.coords.zero_()
    plan = ops.ConvolutionPlan(source, (3, 3, 3), [1, 1, 1], source)
    copies = copy.deepcopy(plan), pickle.loads(pickle.dumps(plan))
    del plan, source
    for each in copies:
        assert each.execute(features, weights).cpu().equal(expected(problem, features, weights))


@devices
def test_duplicate_coordinates_are_named(device):
    coords = voxel_sets.voxels("shell").copy()
    coords[[5, 900]] = -40, 7, 3
    with pytest.raises(ValueError, match=r"duplicate.*rows 5 and 900 are both \[-40, 7, 3\]"):
        grid(coords, device)


@pytest.mark.parametrize(
    ("coords", "error", "message"),
    [
        ([[0, 0, 0]], TypeError, "expected a strided torch tensor, and got list"),
        (torch.zeros(1, 3), TypeError, "int32, int64.*and not torch.float32"),
        (torch.zeros(3, 2, dtype=torch.int32), ValueError, r"index first, and these are \[3, 2\]$"),
        (torch.tensor([[0, 2**31, 0]]), ValueError, "outside int32's range"),
        (torch.zeros(3, dtype=torch.int32).expand(10**9, 3), ValueError, "limit of 100,000,000"),
    ],
)
def test_bad_coordinates_are_refused(coords, error, message):
    with pytest.raises(error, match=message):
        ops.VoxelGrid(coords)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"kernel_size": 0}, ValueError, "`kernel_size` is from 1 to 63"),
        ({"kernel_size": (3, 3, 1)}, ValueError, "the same on each axis"),
        ({"stride": 1.5}, TypeError, "`stride` is a whole number"),
        ({"target": torch.zeros(1, 3)}, TypeError, r"`target` is a Tensor; give VoxelGrid"),
        ({"target": ops.VoxelGrid(torch.zeros(1, 4).int())}, ValueError, "only one.*batch index"),
        ({"backend": "gather_scater"}, ValueError, "did you mean gather_scatter"),
        ({"backend": "pred_gather_igemm"}, ValueError, "needs grids on a GPU of sm80 or later"),
        ({"backend": "wgmma_igemm"}, ValueError, "needs grids on an sm90 GPU"),
    ],
)
def test_a_bad_plan_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.ConvolutionPlan(grid([0, 0, 0]), **{"kernel_size": 3} | arguments)


@pytest.mark.parametrize(
    ("features", "weights", "error", "message"),
    [
        (torch.ones(2, 4), torch.ones(5, 4, 3, 3, 3), ValueError, r"\[1, Cin\].*got \[2, 4\]"),
        (torch.ones(1, 4), torch.ones(5, 3, 3, 3, 4), ValueError, "Cin = 4 and k = 3; got"),
        (torch.ones(1, 4), torch.ones(5, 4, 3, 3, 3).half(), TypeError, "float32 and float16"),
        (torch.ones(1, 4, device="meta"), torch.ones(5, 4, 3, 3, 3), ValueError, "are on meta"),
    ],
)
def test_mismatched_operands_are_refused(features, weights, error, message):
    with pytest.raises(error, match=message):
        ops.ConvolutionPlan(grid([0, 0, 0]), 3).execute(features, weights)


@pytest.mark.parametrize(
    ("target", "request_", "is_crowded", "fastest"),
    [
        ("sm90", (3, 1, "float32", 48, 5), True, "wgmma_igemm"),
        ("sm90", (2, 2, "float16", 32, 32), True, "mma_igemm"),
        ("sm90", (9, 1, "float16", 64, 64), True, "gather_scatter"),
        ("sm90", (3, 1, "float64", 64, 64), True, "gather_scatter"),
        ("sm90", (7, 1, "float16", 1, 2**15), True, "gather_scatter"),
        ("sm120", (7, 2, "bfloat16", 64, 64), True, "pred_gather_igemm"),
        ("sm120", (7, 2, "bfloat16", 16, 64), True, "mma_igemm"),
        ("sm80", (3, 3, "float32", 64, 64), True, "mma_igemm"),
        ("sm80", (3, 1, "float32", 64, 64), False, "mma_igemm"),
    ],
)
def test_auto_keeps_to_each_backends_limits(target, request_, is_crowded, fastest):
    assert choose(Request(Target(target), *request_), Backend.AUTO, is_crowded) == fastest


@kernels
def test_a_kernel_names_the_limit_that_operands_break(backend):
    _, plan, features, weights = submanifold("cuda", backend)
    with pytest.raises(ValueError, match=f"{backend} takes a dtype of .*, and not float64"):
        plan.execute(features.double(), weights.double())
    with pytest.raises(ValueError, match="at least one channel"):
        plan.execute(features, weights[:0])


@kernels
def test_a_kernel_takes_views_that_are_not_aligned_or_contiguous(backend):
    problem, plan, features, weights = submanifold("cuda", backend)
    shifted = torch.cat([features.new_zeros(1), features.flatten()])[1:].view_as(features)
    permuted = weights.contiguous(memory_format=torch.channels_last_3d)
    assert plan.execute(shifted, permuted).cpu().equal(expected(problem, features, weights))


@kernels
def test_grids_and_plans_are_made_on_the_current_stream(backend):
    """Work on the default stream would come too late. The first round only loads the kernels."""
    side = torch.cuda.Stream()
    for name, seconds in ("full", 0), ("shell", 1):
        streams.stall(seconds)
        with torch.cuda.stream(side):
            problem, plan, features, weights = submanifold("cuda", backend, name)
            output = plan.execute(features, weights).cpu()
            assert output.equal(expected(problem, features, weights))


@from_ampere
def test_a_capture_that_would_have_to_find_pairs_says_so():
    _, plan, features, weights = submanifold("cuda", channels=(3, 5))
    with pytest.raises(RuntimeError, match="before capturing"):
        streams.capture(lambda: plan.execute(features.double(), weights.double()))


@kernels
def test_a_kernel_addresses_past_2_to_the_31_elements(backend):
    """Tap (2, 1, 1) copies the next voxel along x, and rows run along x."""
    count, channels = 2**23 + 2**16, 256
    if torch.cuda.mem_get_info()[0] < 5 * 4 * count * channels:
        pytest.skip("needs 45 GB of GPU memory")
    rows = torch.arange(count, device="cuda")
    source = ops.VoxelGrid(torch.stack([rows % 128, rows // 128 % 256, rows // 2**15], 1))
    features = torch.empty(count, channels, device="cuda").random_(-1000, 1000)
    weights = torch.zeros(channels, channels, 3, 3, 3, device="cuda")
    weights[:, :, 2, 1, 1] = torch.eye(channels)
    output = ops.ConvolutionPlan(source, 3, target=source, backend=backend).execute(
        features, weights
    )
    output, features = (each.view(-1, 128, channels) for each in (output, features))
    assert output[:, :-1].equal(features[:, 1:])
    assert not output[:, -1].any()


@kernels
@pytest.mark.parametrize(
    ("size", "stride", "dtype"), [(3, 1, torch.bfloat16), (5, 2, torch.float32)]
)
def test_a_kernel_agrees_with_gather_scatter_over_many_windows(backend, size, stride, dtype):
    source = grid(voxel_sets.voxels(f"{2**21 + 77}of{2**24}"), "cuda")
    target = source if stride == 1 else ops.ConvolutionPlan(source, 2, 2).target
    shapes = (len(source), 64), (160, 64, *[size] * 3), (len(target), 160)
    *operands, upstream = (integers(*s, device="cuda").sign().to(dtype) for s in shapes)
    found = []
    for each in backend, "gather_scatter":
        plan = ops.ConvolutionPlan(source, size, stride, target, backend=each)
        output = plan.execute(*(it.requires_grad_() for it in operands))
        found.append((output, *torch.autograd.grad(output, operands, upstream)))
    assert all(map(torch.equal, *found))
