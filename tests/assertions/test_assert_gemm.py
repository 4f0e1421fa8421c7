"""Right answers come from torch in float64, and faults are planted in those."""

import re

import pytest
import torch
from mutants.arithmetic import fp4, nibbles, spread, truncated

from pytest_cutlass import assert_gemm, exact_operands, ops

E4M3, E8M0, BF16 = torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.bfloat16
DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    ),
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def randn(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype)


def failure(*arguments, **keys):
    with pytest.raises(AssertionError) as caught:
        assert_gemm(*arguments, **keys)
    return str(caught.value)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, BF16, torch.float32, torch.float64])
def test_torchs_own_product_passes_with_any_strides_and_one_wrong_element_does_not(dtype, device):
    a, b = (
        randn(3, 301, 140, dtype=dtype).to(device).mT[:, ::2, 1:],
        randn(90, 300, dtype=dtype).to(device).T,
    )
    out = (a.requires_grad_() @ b).detach()
    assert_gemm(out, a, b)
    assert_gemm(out[1].T, b.T, a[1].T)
    out[2, 69, 5] += 1
    assert re.search(r"1 of 18,900 elements wrong\n  first   d\[2, 69, 5\]", failure(out, a, b))


@pytest.mark.parametrize("is_exact", [False, True])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda a, b, bias: a[:, :192] @ b[:192] + bias, "the end of K is missing: .* 192..199"),
        (lambda a, b, bias: a @ b + a[:, 64:96] @ b[64:96] + bias, "one K tile is counted twice"),
        (lambda a, b, bias: a @ b, "the bias is left out"),
        (lambda a, b, bias: a @ b + bias[:, None], "the bias runs along M"),
        (lambda a, b, bias: (a @ b + bias).T, "transposed"),
        (lambda a, b, bias: (a @ b + bias) * (torch.arange(72) < 64), "partial column.*\n.* zero"),
    ],
)
def test_a_failure_says_where_and_why(fault, cause, is_exact):
    a, b = exact_operands(72, 72, 200) if is_exact else (randn(72, 200), randn(200, 72))
    bias = torch.randint(1, 9, (72,)).half()
    out = fault(a.double(), b.double(), bias.double()).half()
    text = failure(out, a, b, bias=bias)
    assert re.search(cause, text), text
    assert ("no tolerance" in text) == is_exact


@pytest.mark.parametrize("dtype", ["f16", BF16, "tf32", "f32", "e4m3", "e5m2", "s8", "u8", "f64"])
@pytest.mark.parametrize("k", [0, 1, 100, 4096, 40_000])
def test_exact_operands_demand_the_one_answer(dtype, k):
    a, b = exact_operands(9, 10, k, dtype)
    right = a.double() @ b.double()
    out = right if dtype == "f64" else right.int() if dtype in ("s8", "u8") else right.float()
    keys = {"a_type": "tf32"} if dtype == "tf32" else {}
    assert_gemm(out, a, b, **keys)
    assert not k or right.any()
    out[8, 9] = out[8, 9].nextafter(out[8, 9] + 1) if out.is_floating_point() else out[8, 9] + 1
    assert "exact inputs, no tolerance" in failure(out, a, b, **keys)


def test_a_bound_that_zeros_would_meet_never_passes():
    a, b = randn(40, 4096, dtype=E4M3), randn(4096, 50, dtype=E4M3)
    right = (a.double() @ b.double()).to(BF16)
    for out in right, torch.zeros_like(right):
        assert 'exact_operands(m, n, k, a="e4m3", b="e4m3")' in failure(out, a, b)
    assert_gemm(right, a, b, accumulate="f32")
    keys = {"scale_a": 0.01, "scale_b": 0.01, "bias": randn(50, dtype=BF16)}
    assert "a product of zeros would meet it" in failure(keys["bias"].expand(40, 50), a, b, **keys)
    assert "each right element is NaN" in failure(right * torch.nan, a, b, scale_a=torch.nan)
    tiny = randn(8, 8) / 2**15
    assert "zeros would meet it" in failure(torch.zeros(8, 8).half(), tiny, tiny)


def test_a_hint_names_the_precision_that_a_kernel_has():
    a, b = torch.randn(50, 64), torch.randn(64, 40)
    out = truncated(a, 10) @ truncated(b, 10)
    assert 'it passes with a_type="tf32"' in failure(out, a, b)
    assert_gemm(out, a, b, a_type="tf32")
    a, b = a.half(), b.half()
    out = sum(a[:, k : k + 8] @ b[k : k + 8] for k in range(0, 64, 8))
    assert 'it passes with accumulate="f16"' in failure(out, a, b)


@pytest.mark.parametrize(
    ("of_a", "of_b", "blocks", "name"),
    [
        ((), (1,), (999, 999, 999), "scalea_tensor-scaleb_tensor"),
        ((70,), (300,), (1, 999, 1), "scalea_row-scaleb_column"),
        ((70, 1), (1, 1), (1, 999, 999), "scalea_row-scaleb_tensor"),
        ((70, 3), (3, 3), (1, 128, 128), "scalea_1x128-scaleb_128x128"),
        ((2, 5), (5, 300), (64, 64, 1), "scalea_64x64-scaleb_64x1"),
    ],
)
@pytest.mark.parametrize("device", DEVICES)
def test_blocks_of_scales_are_read_from_their_shapes(of_a, of_b, blocks, name, device):
    a, b = exact_operands(70, 300, 260, E4M3)
    scale_a, scale_b, bias = torch.rand(of_a) + 0.5, torch.rand(of_b) + 0.5, torch.randn(300)
    x = a.double() * spread(scale_a.reshape(of_a[0] if of_a else 1, -1), a, *blocks[:2])
    y = b.double() * spread(scale_b.reshape(-1, of_b[-1]), b, *blocks[1:])
    a, b, scale_a, scale_b = (it.to(device) for it in (a, b, scale_a, scale_b))
    keys = {"scale_a": scale_a, "scale_b": scale_b, "bias": bias, "activation": "silu"}
    assert_gemm(torch.nn.functional.silu(x @ y + bias).to(device, BF16), a, b, **keys)
    text = failure(torch.nn.functional.silu(x @ y * 1.02 + bias).to(device, BF16), a, b, **keys)
    assert text.startswith(f"gemm e4m3-e4m3-bf16-{name}-bias_f32-silu, 70x300x260: ")


@pytest.mark.parametrize("form", ["plain", "swizzled", "as torch has them"])
@pytest.mark.parametrize(("vector", "scale"), [(16, E4M3), (32, E8M0)])
def test_fp4_is_told_by_its_scales(vector, scale, form):
    a, b = (torch.randint(256, (64, 64), dtype=torch.uint8) for _ in "ab")
    scales = [(torch.rand(64, 128 // vector) + 0.5).to(scale) for _ in "ab"]
    x, y = (
        fp4(it) * spread(its, fp4(it), 1, vector) for it, its in zip((a, b), scales, strict=True)
    )
    out = 0.37 * x.double() @ y.double().T
    if form != "plain":
        scales = list(map(ops.swizzle_scales, scales))
    if form == "as torch has them":
        a, b = a.view(torch.float4_e2m1fn_x2), b.view(torch.float4_e2m1fn_x2).T
    keys = {"scale_a": scales[0], "scale_b": scales[1], "alpha": torch.tensor(0.37)}
    assert_gemm(out.to(BF16), a, b, **keys)
    assert "elements wrong" in failure(out.T.to(BF16), a, b, **keys)


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_square_mxfp8_b_is_read_either_way(is_turned):
    a, b = randn(64, 64, dtype=E4M3), randn(64, 64, dtype=E4M3)
    scale_a, scale_b = ((torch.rand(64, 2) * 4).to(E8M0) for _ in "ab")
    out = (a.float() * spread(scale_a, a, 1, 32)) @ (b.float() * spread(scale_b, b, 1, 32)).T
    if is_turned:
        b, scale_b = b.T.contiguous(), scale_b.T
    assert_gemm(out, a, b, scale_a=scale_a, scale_b=scale_b)
    assert failure(-out, a, b, scale_a=scale_a, scale_b=scale_b).startswith("gemm mxfp8-mxfp8")


def test_four_bit_weights_with_zero_points_and_an_addend():
    a, b = randn(5, 256, dtype=BF16), torch.randint(256, (48, 128), dtype=torch.uint8)
    scales, zeros, c = (
        randn(2, 48, dtype=BF16),
        torch.randint(16, (2, 48)).to(BF16),
        torch.randn(5, 48),
    )
    codes = nibbles(b).T
    weights = ((codes - spread(zeros, codes, 128, 1)) * spread(scales, codes, 128, 1)).to(BF16)
    keys = {"scale_b": scales, "b_type": "u4", "c": c, "beta": -2}
    out = a.float() @ weights.float() - 2 * c
    assert_gemm(out, a, b, zero_b=zeros, **keys)
    text = failure(out, a, b, zero_b=zeros + 1, **keys)
    assert "zero points of b are off by 1" in text, text


def test_nan_and_inf_spread_and_no_further():
    a, b = randn(20, 30), randn(30, 10)
    a[3, 4], b[7, 2] = torch.nan, torch.inf
    out = a.float() @ b.float()
    assert_gemm(out, a, b)
    assert "does not spread" in failure(out.nan_to_num(), a, b)


@pytest.fixture(scope="module")
def large():
    torch.manual_seed(1)
    a, b, bias = randn(2500, 256), randn(256, 3001), randn(3001)
    return a, b, bias, a.float() @ b.float() + bias


@pytest.mark.parametrize(
    ("activation", "place", "value", "where"),
    [
        (None, (1234, 777), 99, "row 1234, column 777"),
        (None, (slice(1280, 1312), slice(640, 672)), 0, "rows 1280..1311, columns 640..671"),
        ("relu", (1234, 777), torch.nan, "row 1234, column 777"),
        ("relu", (1001, slice(None)), 0, "row 1001, "),
        ("relu", (slice(None), 2001), 0, ", column 2001"),
        ("relu", (2499, 3000), 99, "row 2499, column 3000"),
    ],
)
def test_a_sample_of_a_large_product_finds_a_small_fault(large, activation, place, value, where):
    a, b, bias, right = large
    out = (right.relu() if activation else right).half()
    assert_gemm(out, a, b, bias=bias, activation=activation)
    out[place] = value
    text = failure(out, a, b, bias=bias, activation=activation)
    assert "sampled elements wrong" in text
    assert where in text


def test_a_row_of_nan_hides_no_other_from_the_sample(large):
    a, b, bias, right = (each.clone() for each in large)
    a[5, 0], right[5] = torch.nan, torch.nan
    assert_gemm(right, a, b, bias=bias)
    right[1234, 777] = torch.nan
    assert "row 1234, column 777" in failure(right, a, b, bias=bias)


def test_numbers_and_scales_in_other_usual_forms():
    a, b = exact_operands(8, 32, 128, "bf16", "u4")
    scales = 2.0 ** torch.arange(32).remainder(3)[:, None]
    out = a.float() @ ((nibbles(b) - 8) * scales).T
    keys = {
        "b_type": "u4",
        "zero_b": 8,
        "scale_a": 2,
        "alpha": torch.tensor([0.5], requires_grad=True),
    }
    assert_gemm(out, a, b, scale_b=scales, **keys)
    a, b = (torch.randint(256, (128, 32), dtype=torch.uint8) for _ in "ab")
    scales = (torch.rand(128, 4) + 0.5).to(E4M3)
    x, y = (fp4(each) * spread(scales, fp4(each), 1, 16) for each in (a, b))
    swizzled = ops.swizzle_scales(scales).view(128, 4)
    text = failure(x @ y.T, a, b, scale_a=swizzled, scale_b=swizzled)
    assert "it passes with scale_a=scale_a.flatten(), scale_b=scale_b.flatten()" in text


def test_arguments_that_make_no_product_are_named():
    out, a, b = torch.zeros(4, 5), torch.ones(4, 6), torch.ones(6, 5)
    for arguments, keys, message in (
        ((out, a, b.T), {}, "did you mean b.mT?"),
        ((a, b, out), {}, "a is [M, K] = [6, 5], and out is [M, N] = [4, 6]"),
        ((out, a[:, :5], b), {}, "a has a K of 5, and b of 6"),
        ((out, a, b[:3].byte()), {}, 'give b_type="s4" or "u4"'),
        ((out.numpy(), a, b), {}, "out is a ndarray, and not a torch tensor"),
        ((out[0], a[0], b), {}, "give a vector a second extent"),
        ((out, a.to_sparse(), b), {}, "to_dense"),
        ((out, a.long(), b), {}, "a: unknown type 'torch.int64'"),
        ((out, a.expand(2, 4, 6), b), {}, "a has the batches [2], and out has []"),
        ((out, a, b), {"beta": 2}, "`beta` scales `c`"),
        ((out, a, b), {"c": out}, "clone c before a call that works in place"),
        ((out, a, b), {"bias": torch.ones(4)}, "bias has shape [4]"),
        (
            (out, a, b),
            {"scale_a": torch.ones(3)},
            "scale_a: no size of block gives 3 scales along 4",
        ),
        ((out, a, b), {"zero_a": 1}, "`zero_a` needs `scale_a`"),
        ((out, a, b), {"a_type": "nvfp4"}, "cannot hold nvfp4"),
        ((out, a, b), {"activation": "gelo"}, "did you mean gelu?"),
    ):
        with pytest.raises(ValueError, match=re.escape(message)):
            assert_gemm(*arguments, **keys)
    for arguments, message in ((4, -1, 4), "n: expected"), ((4, 4, 3, "bf16", "s4"), "no whole"):
        with pytest.raises(ValueError, match=message):
            exact_operands(*arguments)
