"""Triton kernels as people write them, each with a plain wrapper. They are all right."""

import pytest
import torch

triton = pytest.importorskip("triton")
tl = triton.language
libdevice = pytest.importorskip("triton.language.extra.libdevice")
TensorDescriptor = pytest.importorskip("triton.tools.tensor_descriptor").TensorDescriptor


@triton.jit
def corner(tile, m, n, M: tl.constexpr, N: tl.constexpr):
    """Tiles go down 4 rows of tiles, and then across."""
    band = 4 * tl.cdiv(n, N)
    first = tile // band * 4
    height = min(tl.cdiv(m, M) - first, 4)
    return (first + tile % band % height) * M, tile % band // height * N


@triton.jit
def activate(x, NAME: tl.constexpr):
    if NAME == "relu":
        x = tl.maximum(x, 0, tl.PropagateNan.ALL)
    elif NAME == "gelu":
        x = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    elif NAME == "gelu_tanh":
        x = 0.5 * x * (1 + libdevice.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))
    elif NAME == "silu":
        x = x / (1 + tl.exp2(-1.4426950408889634 * x))
    return x


@triton.heuristics({"WHOLE": lambda given: given["k"] % (given["K"] * given["SPLITS"]) == 0})
@triton.jit
def pointer_kernel(
    a, b, d, bias, locks, m, n, k, strides,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SPLITS: tl.constexpr, WHOLE: tl.constexpr,
    ACTIVATION: tl.constexpr = None, PRECISION: tl.constexpr = None,
):  # fmt: skip
    top, left = corner(tl.program_id(0), m, n, M, N)
    rows, columns = top + tl.arange(0, M), left + tl.arange(0, N)
    ks = tl.program_id(1) * K + tl.arange(0, K)
    xs = a + (rows % m)[:, None] * strides[0] + ks[None, :] * strides[1]
    ys = b + ks[:, None] * strides[2] + (columns % n)[None, :] * strides[3]
    total = tl.zeros((M, N), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, k, K * SPLITS):
        if WHOLE:
            x, y = tl.load(xs), tl.load(ys)
        else:
            x = tl.load(xs, ks[None, :] < k - start, other=0.0)
            y = tl.load(ys, ks[:, None] < k - start, other=0.0)
        total = tl.dot(x, y, total, input_precision=PRECISION, out_dtype=total.dtype)
        xs += K * SPLITS * strides[1]
        ys += K * SPLITS * strides[2]
    if bias is not None:
        total = activate(total + tl.load(bias + columns, columns < n)[None, :], ACTIVATION)
    places = d + rows[:, None] * strides[4] + columns[None, :]
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    if SPLITS == 1:
        tl.store(places, total, inside)
    elif locks is not None:
        while tl.atomic_cas(locks + tl.program_id(0), 0, 1) != 0:
            pass
        tl.store(places, tl.load(places, inside, cache_modifier=".cg") + total, inside)
        tl.debug_barrier()
        tl.atomic_xchg(locks + tl.program_id(0), 0)
    else:
        tl.atomic_add(places, total, inside, sem="relaxed")


def launch(kernel, a, b, d, bias=None, locks=None, **settings):
    def grid(given):
        return triton.cdiv(m, given["M"]) * triton.cdiv(n, given["N"]), given["SPLITS"]

    (m, k), n = a.shape, b.shape[1]
    strides = *a.stride(), *b.stride(), d.stride(0)
    kernel[grid](a, b, d, bias, locks, m, n, k, strides, **settings)


def pointers(a, b, d, bias=None, k_major=False, has_locks=False, **settings):
    settings = {"M": 128, "N": 64, "K": 32, "SPLITS": 1} | settings
    if settings["SPLITS"] > 1:
        d.zero_()
    tiles = triton.cdiv(len(d), settings["M"]) * triton.cdiv(d.shape[1], settings["N"])
    locks = torch.zeros(tiles, dtype=torch.int32, device="cuda") if has_locks else None
    launch(pointer_kernel, a, b.T.contiguous().T if k_major else b, d, bias, locks, **settings)


@triton.jit
def descriptor_kernel(
    a, b, d, m, n, k, strides,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, SPECIALIZE: tl.constexpr, ADDS: tl.constexpr,
):  # fmt: skip
    """It is persistent, and b is [N, K]. Given strides, it makes its descriptors itself."""
    if strides is not None:
        a = tl.make_tensor_descriptor(a, [m, k], [strides[0], 1], [M, K])
        b = tl.make_tensor_descriptor(b, [n, k], [strides[1], 1], [N, K])
        d = tl.make_tensor_descriptor(d, [m, n], [strides[2], 1], [M, N])
    tiles = tl.cdiv(m, M) * tl.cdiv(n, N)
    for tile in tl.range(
        tl.program_id(0), tiles, tl.num_programs(0), flatten=True, warp_specialize=SPECIALIZE
    ):
        top, left = corner(tile, m, n, M, N)
        total = tl.zeros((M, N), tl.float32)
        for start in range(0, k, K):
            total = tl.dot(a.load([top, start]), b.load([left, start]).T, total)
        if ADDS:
            d.atomic_add([top, left], total.to(d.dtype))
        else:
            d.store([top, left], total.to(d.dtype))


def descriptors(a, b, d, on_device=False, specialize=False, adds=False, tile=(128, 64, 64)):
    (m, k), n, (rows, columns, depth) = a.shape, b.shape[1], tile
    tensors = a, b.T.clone(memory_format=torch.contiguous_format), d.zero_() if adds else d
    strides = tuple(each.stride(0) for each in tensors) if on_device else None
    if on_device:
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    else:
        boxes = [rows, depth], [columns, depth], [rows, columns]
        tensors = map(TensorDescriptor.from_tensor, tensors, boxes)
    grid = (torch.cuda.get_device_properties("cuda").multi_processor_count,)
    descriptor_kernel[grid](*tensors, m, n, k, strides, *tile, specialize, adds)


@triton.jit
def four_bit_kernel(a, b, scales, zeros, d, m, n, k, M: tl.constexpr, N: tl.constexpr):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, 64):
        ks = start + tl.arange(0, 64)
        x = tl.load(a + rows * k + ks[None, :], (rows < m) & (ks[None, :] < k), other=0.0)
        inside = (columns < n) & (ks[:, None] < k)
        codes = tl.load(b + columns * (k // 2) + ks[:, None] // 2, inside, other=0)
        codes = codes >> ks[:, None] % 2 * 4 & 15
        scale = tl.load(scales + start // 128 * n + columns, columns < n, other=0.0)
        zero = tl.load(zeros + start // 128 * n + columns, columns < n, other=0.0)
        total = tl.dot(x, (codes.to(x.dtype) - zero) * scale, total)
    tl.store(d + rows * n + columns, total, (rows < m) & (columns < n))


def four_bits(a, b, scale_b, zero_b, d):
    grid = triton.cdiv(len(d), 16), triton.cdiv(len(b), 64)
    four_bit_kernel[grid](a, b, scale_b, zero_b, d, *d.shape, a.shape[1], 16, 64)


@triton.jit
def reducing_kernel(a, b, d, n, k):
    """A program takes 8 columns of a row, with no tensor core."""
    row, columns = tl.program_id(0), tl.program_id(1) * 8 + tl.arange(0, 8)
    total = tl.zeros((8,), tl.float32)
    for start in range(0, k, 128):
        ks = start + tl.arange(0, 128)[:, None]
        x = tl.load(a + row * k + ks, ks < k, other=0.0).to(tl.float32)
        y = tl.load(b + ks * n + columns[None, :], (ks < k) & (columns[None, :] < n), other=0.0)
        total += tl.sum(x * y.to(tl.float32), 0)
    tl.store(d + row * n + columns, total, columns < n)


def reducing(a, b, d):
    reducing_kernel[len(d), triton.cdiv(d.shape[1], 8)](a, b, d, d.shape[1], len(b))


@triton.jit
def lines(pointer, first, count, start, length, LINES: tl.constexpr, WIDTH: tl.constexpr):
    down, along = first + tl.arange(0, LINES)[:, None], start + tl.arange(0, WIDTH)[None, :]
    return tl.load(pointer + down * length + along, (down < count) & (along < length), other=0.0)


@triton.jit
def scaled_kernel(
    a, b, scale_a, scale_b, d, m, n, k,
    A: tl.constexpr, B: tl.constexpr, VECTOR: tl.constexpr, N: tl.constexpr,
):  # fmt: skip
    top, left = tl.program_id(0) * 128, tl.program_id(1) * N
    a_packing: tl.constexpr = 2 if A == "e2m1" else 1
    b_packing: tl.constexpr = 2 if B == "e2m1" else 1
    total = tl.zeros((128, N), tl.float32)
    for start in range(0, k, 128):
        x = lines(a, top, m, start // a_packing, k // a_packing, 128, 128 // a_packing)
        y = lines(b, left, n, start // b_packing, k // b_packing, N, 128 // b_packing)
        x_scales = lines(scale_a, top, m, start // VECTOR, k // VECTOR, 128, 128 // VECTOR)
        y_scales = lines(scale_b, left, n, start // VECTOR, k // VECTOR, N, 128 // VECTOR)
        total = tl.dot_scaled(x, x_scales, A, y.T, y_scales, B, total)
    rows, columns = top + tl.arange(0, 128)[:, None], left + tl.arange(0, N)[None, :]
    tl.store(d + rows * n + columns, total, (rows < m) & (columns < n))


def scaled(a, b, scale_a, scale_b, d):
    types = ("e2m1" if each.dtype == torch.uint8 else "e4m3" for each in (a, b))
    vector = 16 if scale_a.dtype == torch.float8_e4m3fn else 32
    scales = (each.view(torch.uint8) if vector == 32 else each for each in (scale_a, scale_b))
    grid = triton.cdiv(len(a), 128), triton.cdiv(len(b), 128)
    k = vector * scale_a.shape[1]
    scaled_kernel[grid](a, b, *scales, d, *d.shape, k, *types, vector, 128, num_stages=2)
