"""A Triton kernel as a candidate.

pytest examples/test_triton_gemm.py
pytest examples/test_triton_gemm.py -m sm100  # simulated, with no GPU
"""

import pytest

from pytest_cutlass import candidate

triton = pytest.importorskip("triton")
tl = triton.language
TARGETS = "sm90", "sm100", "sm120"


@triton.jit
def kernel(a, b, c, d, alpha, beta, m, n, k, lda, ldb, ldc, ldd, TILE: tl.constexpr):
    # 64-bit indices, or the nightly level's problem of 2^31 elements fails.
    tile = tl.program_id(0).to(tl.int64)
    rows = (tile // tl.cdiv(n, TILE) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tile % tl.cdiv(n, TILE) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        ks = start + tl.arange(0, TILE).to(tl.int64)
        left = tl.load(a + rows * lda + ks[None, :], (rows < m) & (ks[None, :] < k), other=0)
        right = tl.load(b + ks[:, None] * ldb + columns, (ks[:, None] < k) & (columns < n), other=0)
        total = tl.dot(left, right, total)
    inside = (rows < m) & (columns < n)
    addend = tl.load(c + rows * ldc + columns, inside & (beta != 0), other=0)
    tl.store(d + rows * ldd + columns, alpha * total + beta * addend.to(tl.float32), inside)


@candidate("gemm", a="f16", d="f16", deterministic=True, capturable=True, simulate=TARGETS)
def triton_gemm(a, b, c, d, alpha, beta, tile=64):
    (m, n), k = d.shape, len(b)
    grid = (triton.cdiv(m, tile) * triton.cdiv(n, tile),)
    strides = (each.stride(0) for each in (a, b, c, d))
    kernel[grid](a, b, c, d, alpha, beta, m, n, k, *strides, TILE=tile)
