import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hardware import cpu_and_cuda, on_hopper
from hypothesis import given
from hypothesis import strategies as st

from pytest_cutlass import ops
from pytest_cutlass.numerics.formats import BF16, F16
from pytest_cutlass.numerics.transforms import Transform, largest_error
from pytest_cutlass.ops.kernels import Loaded

KERNELS = [pytest.param("cuda", each, marks=on_hopper) for each in ("fused", "staged")]
kernels = pytest.mark.parametrize(("device", "strategy"), KERNELS)
ways = pytest.mark.parametrize(("device", "strategy"), [("cpu", "auto"), *KERNELS])
dtypes = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)


def integers(*shape, device="cpu", dtype=torch.float16):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(device, dtype)


def expected(x, y, pad=(0, 0, 0, 0), border=0, function=np.asarray):
    first, second = (each.detach().double().cpu().numpy() for each in (x, y))
    padded = np.pad(function(second), [pad[2:], pad[:2]], constant_values=border)
    return torch.from_numpy(first @ padded).to(x.device, x.dtype)


@ways
@dtypes
@given(
    extents=st.tuples(*[st.integers(0, 40) | st.sampled_from([64, 129, 256])] * 3),
    pad=st.tuples(*[st.integers(0, 9)] * 4),
    border=st.integers(-1, 1),
    offsets=st.tuples(*[st.integers(0, 8)] * 2),
)
def test_it_follows_the_definition_on_slices(
    device, strategy, dtype, extents, pad, border, offsets
):
    (m, rows, columns), (x_skip, y_skip) = extents, offsets
    x = integers(m, x_skip + rows + sum(pad[2:]), device=device, dtype=dtype)[:, x_skip:]
    y = integers(rows, y_skip + columns, device=device, dtype=dtype)[:, y_skip:]
    d = ops.fused_matmul(x, y, pad, border, "relu", strategy=strategy)
    assert d.is_contiguous()
    assert torch.equal(d, expected(x, y, pad, border, lambda it: it.clip(0)))


@ways
def test_pad_is_one_number_or_a_pair_or_four_and_x_has_any_leading_axes(device, strategy):
    y = integers(6, 5, device=device)
    for given_pad, pad in (2, (2,) * 4), ([1, 3], (1, 3, 0, 0)), (np.int64(1), (1,) * 4):
        for leading in (), (2, 3):
            x = integers(*leading, 6 + sum(pad[2:]), device=device)
            d = ops.fused_matmul(x, y, given_pad, -1, strategy=strategy)
            assert torch.equal(d, expected(x, y, pad, -1))


@cpu_and_cuda(on_hopper)
def test_auto_takes_any_strides(device):
    x, y = integers(32, 16, device=device), integers(32, 32, device=device)
    for first in x.T, y[::2], y[:1].expand(5, 32):
        for second in y.T, y[:, ::2], y[:1].expand(32, 32), y[:, :1].expand(32, 32), y.T[:, :1]:
            assert torch.equal(ops.fused_matmul(first, second), expected(first, second))


@ways
@pytest.mark.parametrize("border", [math.inf, math.nan, 1e9])
def test_a_border_that_is_not_finite_stays_in_its_columns(device, strategy, border):
    x, y = torch.ones(3, 11, device=device).half(), integers(11, 6, device=device)
    d = ops.fused_matmul(x, y, (1, 2), border, strategy=strategy)
    assert torch.equal(d[:, 1:-2], expected(x, y))
    edges = d[:, [0, -2, -1]]
    assert (edges.isnan() if math.isnan(border) else edges.isposinf()).all()


@ways
@pytest.mark.parametrize("transform", Transform)
@pytest.mark.parametrize(("dtype", "format"), [(torch.float16, F16), (torch.bfloat16, BF16)])
def test_each_transform_is_within_its_error_on_every_code(
    device, strategy, transform, dtype, format
):
    y = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[None]
    one = torch.ones(1, 1, dtype=dtype, device=device)
    d = ops.fused_matmul(one, y.to(device), transform=transform.value, strategy=strategy)
    got, exact = d.double().cpu().numpy(), transform.of(y.double().numpy())
    is_finite = np.isfinite(rounded := torch.from_numpy(exact).to(dtype).double().numpy())
    np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
    got, exact = got[is_finite], exact[is_finite]
    assert (abs(got - exact) <= largest_error(exact, format)).all()


@ways
def test_the_gradients_are_those_of_the_two_steps(device, strategy):
    x, y = (integers(*it, device=device).requires_grad_() for it in [(4, 9), (6, 5)])
    upstream, pad = integers(4, 8, device=device), (1, 2, 3, 0)
    d = ops.fused_matmul(x, y, pad, -1, "relu", strategy=strategy)
    two_steps = x @ torch.nn.functional.pad(y.relu(), pad, value=-1)
    found, wanted = (torch.autograd.grad(each, (x, y), upstream) for each in (d, two_steps))
    assert all(map(torch.equal, found, wanted))


@on_hopper
@pytest.mark.parametrize(("m", "faster"), [(64, "fused"), (8192, "staged")])
def test_only_staged_allocates_more_than_the_result_and_auto_takes_it_for_a_tall_x(m, faster):
    x, y = integers(m, 1024, device="cuda"), integers(1022, 1022, device="cuda")
    extra = {}
    for strategy in "fused", "staged", "auto":
        torch.cuda.reset_peak_memory_stats()
        d = ops.fused_matmul(x, y, 1, -1, "exp", strategy=strategy)
        requested = torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
        extra[strategy] = requested["peak"] - requested["current"]
        assert d.shape == (m, 1024)
        del d
    assert extra == {"fused": 0, "staged": 2 * 1024**2, "auto": extra[faster]}


@on_hopper
@dtypes
@pytest.mark.parametrize(("side", "is_short"), [(1024, True), (4096, False)])
def test_fused_takes_the_short_tile_where_tall_ones_leave_sms_idle(
    dtype, side, is_short, monkeypatch
):
    x, y = (integers(*it, device="cuda", dtype=dtype) for it in [(side, 72), (70, side - 2)])
    built, build = [], Loaded.build
    monkeypatch.setattr(Loaded, "build", lambda *both: built.append(both[1].id) or build(*both))
    d = ops.fused_matmul(x, y, 1, -1, strategy="fused")
    assert torch.equal(d, expected(x, y, (1,) * 4, -1))
    assert [name.endswith("-rows64") for name in built] == [is_short]


@kernels
def test_it_runs_in_a_new_thread_and_in_a_graph(device, strategy):
    x, y = integers(70, 72, device=device), integers(70, 70, device=device)

    def call():
        return ops.fused_matmul(x, y, 1, -1, strategy=strategy)

    call()
    with ThreadPoolExecutor() as pool:
        assert torch.equal(pool.submit(call).result(), expected(x, y, (1,) * 4, -1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        d = call()
    y.neg_()
    graph.replay()
    assert torch.equal(d, expected(x, y, (1,) * 4, -1))


@on_hopper
def test_fused_refuses_a_transposed_y():
    x = integers(8, 8, device="cuda")
    with pytest.raises(ValueError, match=r"rows of y contiguous, and its strides are \(1, 8\)"):
        ops.fused_matmul(x, x.T, strategy="fused")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": integers(4, 4).float()}, TypeError, "and are float16, float32"),
        ({"y": [[1]]}, TypeError, "torch tensor, and got list"),
        ({"y": integers(4, 4, device="meta")}, ValueError, "x is on cpu and y on meta"),
        ({"y": integers(1, 4, 4)}, ValueError, "y a matrix"),
        ({"pad": 1}, ValueError, "x has 4 columns, and the padded y has 6 rows"),
        ({"pad": (1, 2, 3)}, ValueError, r"\(left, right, top, bottom\)"),
        ({"pad": 1.5}, TypeError, "one whole number"),
        ({"pad": (-1, 0)}, ValueError, "to crop y, slice it"),
        ({"pad": (2**40, 0)}, ValueError, "past the limit of 1,073,741,824"),
        ({"border": "1"}, TypeError, "`border` must be a number"),
        ({"transform": "exo"}, ValueError, "did you mean.*exp"),
        ({"transform": torch.exp}, TypeError, "must be one of 'none', 'exp'"),
        ({"strategy": "fuse"}, ValueError, "did you mean.*fused"),
        ({"strategy": "fused"}, ValueError, "needs a Hopper GPU"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.fused_matmul(**{"x": integers(4, 4), "y": integers(4, 4)} | arguments)
