"""Triton's `dot_scaled` as a candidate. Before Blackwell, it decodes its operands to bf16.

pytest examples/test_triton_mxfp4.py
"""

import pytest
import torch

from pytest_cutlass import candidate

triton = pytest.importorskip("triton")
tl = triton.language
TILE = tl.constexpr(128)  # with fewer rows, sm100 would decode them too
TARGETS = "sm90", "sm100", "sm120"


@triton.jit
def rows(pointer, stride, indices, count, start, length, WIDTH: tl.constexpr):
    along = start + tl.arange(0, WIDTH)[None, :]
    mask = (indices[:, None] < count) & (along < length)
    return tl.load(pointer + indices[:, None].to(tl.int64) * stride + along, mask, other=0)


@triton.jit
def kernel(a, b, scale_a, scale_b, d, lda, ldb, ldsa, ldsb, ldd, m, n, k):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 128):
        x, y = (
            rows(a, lda, i, m, start // 2, k // 2, 64),
            rows(b, ldb, j, n, start // 2, k // 2, 64),
        )
        x_scales = rows(scale_a, ldsa, i, m, start // 32, k // 32, 4)
        y_scales = rows(scale_b, ldsb, j, n, start // 32, k // 32, 4)
        total = tl.dot_scaled(x, x_scales, "e2m1", y.T, y_scales, "e2m1", total)
    mask = (i[:, None] < m) & (j[None, :] < n)
    tl.store(d + i[:, None].to(tl.int64) * ldd + j[None, :], total, mask)


@candidate("blockscaled_gemm", a="mxfp4", deterministic=True, capturable=True, simulate=TARGETS)
def dot_scaled(a, b, scale_a, scale_b, d):
    tensors = a, b, scale_a.view(torch.uint8), scale_b.view(torch.uint8), d
    grid = [triton.cdiv(extent, TILE.value) for extent in d.shape]
    kernel[grid](*tensors, *(each.stride(0) for each in tensors), *d.shape, 2 * a.shape[1])
