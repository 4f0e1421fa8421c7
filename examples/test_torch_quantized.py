"""torch's scaled, grouped and 4-bit products as candidates. They need Hopper or later.

pytest examples/test_torch_quantized.py --cutlass-faults=examples
"""

import torch

from pytest_cutlass import candidate

FP8 = {"a": "e4m3", "d": "bf16", "layout": "tnt", "contiguous": True}
FP8 |= {"deterministic": True, "capturable": True}
SIXTEENS = {"n": 16, "k": 16}


def column_major(matrices):
    return matrices.mT.contiguous().mT


@candidate("gemm", scale_a="row", scale_b="column", bias="bf16", multiple_of=SIXTEENS, **FP8)
@candidate("gemm", scale_a="tensor", scale_b="tensor", bias="bf16", multiple_of=SIXTEENS, **FP8)
def scaled_mm(a, b, scale_a, scale_b, bias, out_dtype):
    return torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=out_dtype)


@candidate(
    "gemm", scale_a="1x128", scale_b="128x128", multiple_of={"m": 4, "n": 128, "k": 512}, **FP8
)
def blockwise_mm(a, b, scale_a, scale_b):
    return torch._scaled_mm(a, b, *map(column_major, (scale_a, scale_b)), out_dtype=torch.bfloat16)


@candidate("grouped_gemm", a="bf16", d="bf16", multiple_of={"n": 8, "k": 8}, capturable=True)
def grouped_mm(a, b, offsets):
    return torch._grouped_mm(a, b, offsets)


@candidate("grouped_gemm", scale_a="row", scale_b="column", multiple_of=SIXTEENS, **FP8)
def scaled_grouped_mm(a, b, scale_a, scale_b, offsets):
    scales = scale_a[:, 0], scale_b[:, 0]
    return torch._scaled_grouped_mm(a, b, *scales, offsets, out_dtype=torch.bfloat16)


@candidate(
    "gemm",
    a="bf16",
    b="u4",
    d="bf16",
    scale_b="64x1",
    scale_type="bf16",
    zero_b=True,
    multiple_of={"n": 8, "k": 128},
    contiguous=True,
)
def int4_mm(a, b, scale_b, zero_b):
    # torch has the even element in the high nibble, and computes (b - 8) * scale + offset.
    weights = torch._convert_weight_to_int4pack(b << 4 | b >> 4, innerKTiles=8)
    scales_and_offsets = torch.stack([scale_b, (8 - zero_b) * scale_b], dim=-1)
    return torch._weight_int4pack_mm(a, weights, 64, scales_and_offsets)
