"""The experts of a mixture-of-experts layer in Triton, with blockwise fp8, as a candidate.

pytest examples/test_triton_moe.py
"""

import pytest

from pytest_cutlass import candidate

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def kernel(
    a, b, d, scale_a, scale_b, bias, offsets, groups, n, k, GROUPS: tl.constexpr, ROWS: tl.constexpr
):
    """A program takes a tile of one expert's rows. No tile spans two experts."""
    every = tl.arange(0, GROUPS)
    ends = tl.load(offsets + every, every < groups, other=0)
    starts = tl.load(offsets + every - 1, (every > 0) & (every < groups), other=0)
    tiles = tl.cdiv(ends - starts, ROWS)
    tile, after = tl.program_id(0), tl.cumsum(tiles)
    is_mine = (after - tiles <= tile) & (tile < after)
    if tl.sum(is_mine.to(tl.int32)) == 0:
        return
    expert = tl.sum(tl.where(is_mine, every, 0)).to(tl.int64)
    first = tl.sum(tl.where(is_mine, starts + (tile - after + tiles) * ROWS, 0))
    rows = (first + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    has_row = rows < tl.sum(tl.where(is_mine, ends, 0))
    columns = (tl.program_id(1) * 128 + tl.arange(0, 128))[None, :]

    blocks, across = tl.cdiv(k, 128), tl.cdiv(n, 128)
    total = tl.zeros((ROWS, 128), tl.float32)
    for block in range(blocks):
        ks = block * 128 + tl.arange(0, 128)
        left = tl.load(a + rows * k + ks[None, :], has_row & (ks[None, :] < k), other=0.0)
        place = (expert * k + ks[:, None]) * n + columns
        right = tl.load(b + place, (ks[:, None] < k) & (columns < n), other=0.0)
        scales = tl.load(scale_a + rows * blocks + block, has_row, other=0.0)
        scales *= tl.load(scale_b + (expert * blocks + block) * across + tl.program_id(1))
        total += tl.dot(left, right) * scales
    total += tl.load(bias + expert * n + columns, columns < n, other=0.0)
    tl.store(d + rows * n + columns, total * tl.sigmoid(total), has_row & (columns < n))


@candidate(
    "grouped_gemm",
    a="e4m3",
    d="bf16",
    scale_a="1x128",
    scale_b="128x128",
    bias="f32",
    activation="silu",
    contiguous=True,
    deterministic=True,
    capturable=True,
    simulate=["sm90", "sm100", "sm120"],
)
def triton_experts(a, b, d, scale_a, scale_b, bias, offsets, rows=64):
    groups, k, n = b.shape
    grid = len(a) // rows + groups, triton.cdiv(n, 128)
    tensors = a, b, d, scale_a, scale_b, bias, offsets
    kernel[grid](*tensors, groups, n, k, GROUPS=triton.next_power_of_2(groups), ROWS=rows)
