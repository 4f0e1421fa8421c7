import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hardware import on_a_gpu
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_cutlass import ops
from pytest_cutlass.numerics.formats import BF16, BLOCK_SCALED, F16, F32, F64, NVFP4
from pytest_cutlass.numerics.storage import pack_bits, unpack_bits

NAN, INF = float("nan"), float("inf")
every_format = pytest.mark.parametrize("format", BLOCK_SCALED, ids=str)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=on_a_gpu)])
def device(request):
    return request.param


def codes(tensor):
    return tensor.view(torch.uint8).cpu().numpy()


def wide_blocks(count, vector, dtype):
    """From the type's subnormals to its top. Every other block has few bits, and so many ties."""
    rng, info = np.random.default_rng(0), torch.finfo(dtype)
    blocks = rng.uniform(-1, 1, (count, vector))
    blocks[::2] = np.rint(blocks[::2] * 48) / 64
    exponents = rng.integers(np.log2(info.tiny * info.eps), np.log2(info.max), (count, 1))
    exponents[: count // 2] = rng.integers(-12, 14, (count // 2, 1))
    return torch.from_numpy(blocks * 2.0**exponents).to(dtype)


def every_code_with_every_scale(format):
    elements = np.resize(np.arange(2**format.bits, dtype=np.uint8), (256, 256))
    scales = np.arange(256, dtype=np.uint8).repeat(256 // format.scale_vector).reshape(256, -1)
    values = pack_bits(elements.ravel(), format.bits).reshape(256, -1)
    return values, scales, format.by_code[elements] * format.scale.by_code[:, None]


@every_format
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("factor", "global_scale"), [(1, 1.0), (2, 0.375), (1, 3e-40), (2, 1e38)])
def test_each_scale_and_element_is_rounded_once(device, format, dtype, factor, global_scale):
    vector = format.scale_vector * factor
    blocks = wide_blocks(3000, vector, dtype)
    tensor = blocks.view(2, 300, 5 * vector).to(device)
    result = ops.quantize(tensor, format.name, scale_vector=vector, global_scale=global_scale)
    exact = blocks.double().numpy()
    scales = format.scale.round(np.abs(exact).max(1) / (format.largest * global_scale))
    under_zero = exact * float(np.finfo(np.float32).max)  # the epilogue's rule
    with np.errstate(divide="ignore", invalid="ignore"):
        quotients = np.where(scales[:, None], exact / (scales[:, None] * global_scale), under_zero)
    elements = format.codes(format.round(quotients))
    assert result.values.device == result.scales.device == tensor.device
    assert result.values.shape == (2, 300, 5 * vector * format.bits // 8)
    assert result.scales.shape == (2, 300, 5)
    assert (codes(result.scales).ravel() == format.scale.codes(scales)).all()
    assert (unpack_bits(codes(result.values).ravel(), format.bits) == elements.ravel()).all()


@pytest.mark.parametrize(
    ("format", "block", "scale", "values"),
    [
        ("nvfp4", [12, -1, 5, 7], 0x40, [0x97, 0x64]),  # 2.5 and 3.5 are ties
        ("nvfp4", [0.0, -0.0, 0, 0], 0, [0x80, 0]),
        ("nvfp4", [1e-4, -1e-30, 2.0**-127, -1e-44], 0, [0xF7, 0x84]),
        ("nvfp4", [-INF, 448, 1e9, 0], 0x7E, [0x2F, 0x07]),
        ("nvfp4", [NAN, 1, 0, 0], 0x7F, [0, 0]),
        ("mxfp4", [6, 1, 0, 0], 127, [0x27, 0]),
        ("mxfp4", [6.000001, 1, 0, 0], 128, [0x15, 0]),
        ("mxfp4", [0, 0, 0, 0], 0, [0, 0]),
        ("mxfp4", [INF, 2.0**127, 0, 0], 254, [0x27, 0]),
        ("mxfp4", [NAN, INF, 0, 0], 255, [0, 0]),
        ("mxfp6_e2m3", [7.5, 0.125, -1, 0.25], 127, [0x5F, 0x80, 0x0A]),
        ("mxfp8_e5m2", [INF, -INF], 254, [0x7B, 0xFB]),
    ],
)
def test_worked_blocks(device, format, block, scale, values):
    tensor = torch.tensor(block + [0.0] * (32 - len(block)), device=device)
    result = ops.quantize(tensor, format, global_scale=1)
    assert (codes(result.scales)[0], codes(result.values)[: len(values)].tolist()) == (
        scale,
        values,
    )


@pytest.mark.parametrize(
    ("spelling", "name", "values", "scales"),
    [
        ("NVF4", "nvfp4", torch.uint8, torch.float8_e4m3fn),
        ("mx_e3m2", "mxfp6_e3m2", torch.uint8, torch.float8_e8m0fnu),
        ("mxfp8_e4m3", "mxfp8", torch.float8_e4m3fn, torch.float8_e8m0fnu),
        ("mxfp8-e5m2", "mxfp8_e5m2", torch.float8_e5m2, torch.float8_e8m0fnu),
    ],
)
def test_a_format_has_its_dtypes(spelling, name, values, scales):
    result = ops.quantize(torch.zeros(32), spelling)
    assert (result.format, result.values.dtype, result.scales.dtype) == (name, values, scales)
    assert result.global_scale == 1


def test_the_global_scale_fits_the_largest_finite_magnitude_of_a_large_tensor(device):
    tensor = torch.ones(600, 8192, device=device)
    tensor[0, 0], tensor[1, 0], tensor[-1, -1] = INF, NAN, -3 * 2688
    result = ops.quantize(tensor)
    assert (result.global_scale.dtype, result.global_scale.tolist()) == (torch.float32, 3)
    assert ops.dequantize(result)[-1, -1] == -3 * 2688
    for given in 3, torch.tensor([3.0]), result.global_scale:
        assert (
            codes(ops.quantize(tensor, global_scale=given).scales) == codes(result.scales)
        ).all()


@every_format
@pytest.mark.parametrize("output", [F16, BF16, F32, F64], ids=str)
# The last two fall just beside ties of bfloat16 and float16, where two roundings would err.
@pytest.mark.parametrize("global_scale", [1.0, 0.3, 257 / 256 + 2**-30, 2051 / 2048 - 2**-30])
def test_every_code_with_every_scale_is_rounded_once(device, format, output, global_scale):
    values, scales, exact = every_code_with_every_scale(format)
    parts = (torch.from_numpy(each).to(device) for each in (values, scales))
    quantized = ops.Quantized(*parts, global_scale, format=format.name)
    result = ops.dequantize(quantized, getattr(torch, output.dtype_name)).double().cpu().numpy()
    expected = output.round(exact * global_scale)
    np.testing.assert_array_equal(result, expected)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


def test_nvfp4_is_exact_in_bfloat16_from_any_dtypes_and_strides(device):
    values, scales, exact = every_code_with_every_scale(NVFP4)
    values, scales = (torch.from_numpy(x).to(device).T.contiguous().T for x in (values, scales))
    quantized = ops.Quantized(values.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e4m3fn))
    np.testing.assert_array_equal(ops.dequantize(quantized, torch.bfloat16).double().cpu(), exact)


@every_format
def test_views_and_parameters_quantise_like_plain_tensors(device, format):
    tensor = wide_blocks(40, 64, torch.float16).to(device)
    expected = ops.quantize(tensor, format.name)
    for view in tensor.T.contiguous().T, tensor.repeat_interleave(2, 1)[:, ::2]:
        result = ops.quantize(torch.nn.Parameter(view), format.name)
        assert (codes(result.values) == codes(expected.values)).all()
        assert (codes(result.scales) == codes(expected.scales)).all()


@every_format
@pytest.mark.parametrize("shape", [(0, 64), (3, 0), (0, 5, 32), (2, 0, 0)], ids=str)
def test_empty_extents_keep_their_shapes(device, format, shape):
    result = ops.quantize(torch.empty(shape, device=device), format.name)
    assert ops.dequantize(result).shape == shape
    swizzled = ops.swizzle_scales(result.scales)
    assert ops.unswizzle_scales(swizzled, *result.scales.shape[-2:]).shape == result.scales.shape


@pytest.mark.parametrize(("rows", "blocks"), [(1, 1), (128, 4), (200, 18)])
def test_scales_are_swizzled_by_the_formula_and_padding_is_ignored(device, rows, blocks):
    scales = np.random.default_rng(0).integers(1, 127, (2, 3, rows, blocks), np.uint8)
    (r, j), down, across = np.ogrid[:rows, :blocks], -(-rows // 128), -(-blocks // 4)
    offsets = 512 * (r // 128 * across + j // 4) + 16 * (r % 32) + 4 * (r % 128 // 32) + j % 4
    expected = np.zeros((2, 3, 512 * down * across), np.uint8)
    expected[..., offsets] = scales
    tensor = torch.from_numpy(scales).to(device).mT.contiguous().mT.view(torch.float8_e8m0fnu)
    swizzled = ops.swizzle_scales(tensor)
    np.testing.assert_array_equal(codes(swizzled), expected)
    swizzled.view(torch.uint8).masked_fill_(swizzled.view(torch.uint8) == 0, 0xFF)
    restored = ops.unswizzle_scales(swizzled, rows, blocks)
    np.testing.assert_array_equal(codes(restored), scales)
    assert swizzled.dtype == restored.dtype == tensor.dtype


def round_trip(tensor, format, global_scale):
    result = ops.quantize(tensor, format.name, global_scale=global_scale)
    scales = ops.unswizzle_scales(ops.swizzle_scales(result.scales), *result.scales.shape)
    return ops.dequantize(replace(result, scales=scales), torch.bfloat16)


@every_format
@pytest.mark.parametrize("global_scale", [None, 0.3])
def test_a_second_call_neither_reads_the_device_nor_copies_to_it(format, global_scale):
    """A meta tensor has no data to read."""
    devices, tensor = set(), torch.empty(130, 64, device="meta")

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            devices.update(each.device for each in arguments if isinstance(each, torch.Tensor))
            return function(*arguments, **keywords or {})

    round_trip(tensor, format, global_scale)
    with Watching():
        round_trip(tensor, format, global_scale)
    assert devices == {tensor.device}


@on_a_gpu
@every_format
@pytest.mark.parametrize("global_scale", [None, 0.3])
def test_a_graph_replays_on_new_data(format, global_scale):
    tensor, graph = torch.zeros(130, 64, device="cuda"), torch.cuda.CUDAGraph()
    round_trip(tensor, format, global_scale)
    with torch.cuda.graph(graph):
        result = round_trip(tensor, format, global_scale)
    data = wide_blocks(130, 64, torch.float16).float()
    tensor.copy_(data)
    graph.replay()
    assert result.cpu().equal(round_trip(data, format, global_scale))


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp8", "mxfp8_e5m2"])
def test_the_format_may_be_left_out_where_the_parts_show_it(format):
    quantized = ops.quantize(torch.ones(4, 64), format)
    assert ops.Quantized(quantized.values, quantized.scales).format == format


@pytest.mark.parametrize(
    ("format", "top_exponent"),
    [("mxfp4", 2), ("mxfp6_e2m3", 2), ("mxfp6_e3m2", 4), ("mxfp8", 8), ("mxfp8_e5m2", 15)],
)
def test_ocp_scales_follow_the_specifications_formula(device, format, top_exponent):
    blocks = wide_blocks(4096, 32, torch.float32)
    blocks[0], blocks[1, 0] = 0, NAN
    quantized = ops.quantize(blocks.to(device), format, scale_rounding="ocp")
    largest = blocks[2:].abs().amax(1).tolist()
    exponents = [math.frexp(each)[1] - 1 - top_exponent if each else -127 for each in largest]
    expected = [0, 255, *(max(each, -127) + 127 for each in exponents)]
    assert codes(quantized.scales).ravel().tolist() == expected


def test_an_ocp_scale_saturates_where_cutlass_rounds_up():
    block = torch.tensor([7.0, 0.5, *[0] * 30])
    restored = (
        ops.dequantize(ops.quantize(block, "mxfp4", scale_rounding=each))[:2].tolist()
        for each in ("ocp", "cutlass")
    )
    assert list(restored) == [[6, 0.5], [8, 0]]


X = torch.ones(4, 32)
BYTES = torch.zeros(4, 16, dtype=torch.uint8)
GOOD = ops.Quantized(BYTES, BYTES[:, :2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.quantize(X, "nvpf4"), ValueError, "did you mean nvfp4"),
        (lambda: ops.quantize(X, "mxfp4", scale_vector=16), ValueError, "of 32, or 64"),
        (lambda: ops.quantize(X, scale_vector=0), ValueError, "and not 0"),
        (lambda: ops.quantize(X[:, :24]), ValueError, r"blocks of 16, and the shape is \[4, 24\]"),
        (lambda: ops.quantize(X[0, 0]), ValueError, r"the shape is \[\]"),
        (lambda: ops.quantize(X.double()), TypeError, "cannot be torch.float64"),
        (lambda: ops.quantize(X.numpy()), TypeError, "got ndarray"),
        (lambda: ops.quantize(X, global_scale=0), ValueError, "positive and finite"),
        (lambda: ops.quantize(X, global_scale=torch.tensor(NAN)), ValueError, "and is nan"),
        (lambda: ops.quantize(X, global_scale=X[0]), ValueError, "one number"),
        (lambda: ops.quantize(X, global_scale="1"), TypeError, "a number or a tensor"),
        (lambda: ops.quantize(X, scale_rounding="ocp"), ValueError, "for the MX formats"),
        (lambda: ops.quantize(X, "mxfp4", scale_rounding="up"), ValueError, "cutlass, ocp"),
        (lambda: ops.Quantized(BYTES, BYTES[:, :1]), ValueError, "fit nvfp4 and mxfp4; give `f"),
        (lambda: ops.Quantized(BYTES, BYTES), ValueError, "fit no format"),
        (lambda: ops.dequantize(X), TypeError, "expected a Quantized"),
        (lambda: ops.dequantize(GOOD, torch.int8), TypeError, "cannot be torch.int8"),
        (lambda: ops.dequantize(replace(GOOD, scales=BYTES)), ValueError, r"K / 16\] or"),
        (lambda: ops.dequantize(replace(GOOD, scales=BYTES[:1, :2])), ValueError, r"and \[1, 2\]"),
        (lambda: ops.dequantize(replace(GOOD, scales=BYTES.to("meta"))), ValueError, "on meta"),
        (
            lambda: ops.dequantize(replace(ops.quantize(X, "mxfp4"), format="nvfp4")),
            TypeError,
            "nvfp4 scales cannot be torch.float8_e8m0fnu",
        ),
        (lambda: ops.swizzle_scales(X), TypeError, "a scale is one byte"),
        (lambda: ops.swizzle_scales(BYTES[0]), ValueError, r"got shape \[16\]"),
        (lambda: ops.unswizzle_scales(BYTES, 129, 4), ValueError, r"as \[..., 1024\]"),
        (lambda: ops.unswizzle_scales(BYTES, -1, 4), ValueError, "cannot be -1 rows"),
    ],
)
def test_bad_arguments_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
