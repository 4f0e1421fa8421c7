"""Scalar instructions against Python's integers, NumPy's floats and ml_dtypes."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
from simulated import run


def evaluate(opcode, *operands):
    """The instruction's result for each set of operands. All are bits, in 64-bit words."""
    count = len(operands[0])
    words = np.zeros((-(-count // 256) * 256, 4), np.uint64)
    words[:count, : len(operands)] = np.array(operands, np.uint64).T
    sources = ", ".join(f"%d{i}" for i in range(1, 1 + len(operands)))
    body = f"""
        mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 256, thread; mad.wide.u32 %d9, %r0, 32, words;
        ld.v4.u64 {{%d1, %d2, %d3, %d4}}, [%d9]; {opcode} %d0, {sources}; st.u64 [%d9], %d0;
    """
    aligned = np.empty(words.size + 4, np.uint64)
    aligned = aligned[-aligned.ctypes.data % 32 // 8 :][: words.size]
    aligned[:] = words.ravel()
    run(body, threads=256, blocks=len(words) // 256, words=aligned)
    return aligned[::4][:count]


def truncating(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTEGERS = {
    "add": lambda a, b, bits: a + b,
    "sub": lambda a, b, bits: a - b,
    "mul.lo": lambda a, b, bits: a * b,
    "mul.hi": lambda a, b, bits: a * b >> bits,
    "div": lambda a, b, bits: truncating(a, b),
    "rem": lambda a, b, bits: a - truncating(a, b) * b,
    "min": lambda a, b, bits: min(a, b),
    "max": lambda a, b, bits: max(a, b),
    "shr": lambda a, b, bits: a >> min(b % 2**32, bits),
    "setp.lt": lambda a, b, bits: a < b,
    "setp.ge": lambda a, b, bits: a >= b,
}


@pytest.mark.parametrize("name", INTEGERS)
@pytest.mark.parametrize("type", ["s16", "u16", "s32", "u32", "s64", "u64"])
def test_integers_at_their_borders(name, type):
    bits = int(type[1:])
    least = -(2 ** (bits - 1)) if type[0] == "s" else 0
    values = {
        *range(1, 4),
        31,
        64,
        12345,
        least + 1,
        least + 2**bits - 1,
        least // 7 or 9,
        least or 8,
    }
    pairs = list(itertools.product(values, repeat=2))
    junk = 0 if name == "shr" else 0xABC << bits  # above the type's bits
    operands = (
        [(x % 2**bits | junk) % 2**64 if junk else x % 2**64 for x in each]
        for each in zip(*pairs, strict=True)
    )
    found = evaluate(f"{name}.{type}", *operands).tolist()
    assert [x % 2**bits for x in found] == [INTEGERS[name](*it, bits) % 2**bits for it in pairs]


@pytest.mark.parametrize(
    ("opcode", "operands", "expected"),
    [
        ("prmt.b32", (0x33221180, 0x77665544, 0x8741), 0xFF774411),
        ("bfe.s32", (0x00000A00, 8, 4), 0xFFFFFFFA),
        ("bfe.u32", (0xF0000000, 30, 8), 3),
        ("bfi.b32", (0xFF, 0x10001, 4, 4), 0x100F1),
        ("lop3.b32", (0xF0, 0xCC, 0xAA, 0x6A), 0x6A),
        ("shf.l.wrap.b32", (0x80000000, 1, 33), 3),
        ("shl.b32", (1, 32), 0),
        ("clz.b32", (0x100,), 23),
        ("mul.wide.s16", (0xFFFF, 2), 0xFFFFFFFE),
        ("cvt.sat.s8.s32", (300,), 127),
        ("cvt.pack.sat.s8.s32.b32", (0xFFFFFF00, 5, 0x1234), 0x12348005),
        ("cvt.rni.s32.f32", (0x40200000,), 2),
        ("cvt.rzi.s32.f32", (0xFF800000,), 0x80000000),
        ("cvt.rn.f32.s64", (2**60 + 2**36 + 1,), 0x5D800001),
        ("cvt.rna.tf32.f32", (0x3F801000,), 0x3F802000),
        ("cvt.rz.f16.f32", (0x7F000000,), 0x7BFF),
        ("cvt.rp.satfinite.ue8m0x2.f32", (0x3F800001, 0), 0x8000),
        ("cvt.rp.satfinite.ue8m0x2.f32", (0x7F800000, 0x7FC00000), 0xFEFF),
        ("min.f32", (0x7FC00000, 0x80000000), 0x80000000),
        ("max.f32", (0x80000000, 0), 0),
        ("max.NaN.f32", (0xFFC00000, 0), 0x7FFFFFFF),
        ("mul.ftz.f32", (0x00000001, 0x7F000000), 0),
        ("fma.rn.bf16", (0x3FC0, 0x3F81, 0x8001), 0x3FC1),  # a tie, but for the tiny addend
        ("fma.rm.f32", (0x3F800001, 0xBF800001, 0), 0xBF800003),
        ("fma.rm.f32", (0x3F800000, 0x3F800000, 0xBF800000), 0x80000000),
        ("fma.rz.f32", (0x3F800000, 0x3F800000, 0x80000001), 0x3F7FFFFF),
        ("cvt.sat.f32.f32", (0x40000000,), 0x3F800000),
        ("cvt.sat.f32.f32", (0x7FC00000,), 0),
        ("tanh.approx.f32", (0xFF800000,), 0xBF800000),
        ("rsqrt.approx.ftz.f32", (0x40800000,), 0x3F000000),
        ("lg2.approx.f32", (0x41000000,), 0x40400000),
        ("max.u16x2", (0x8000_0001, 0x0002_0003), 0x8000_0003),
        ("min.s16x2", (0x8000_0001, 0x0002_0003), 0x8000_0001),
        ("add.u16x2", (0x0001_FFFF, 0x0002_0003), 0x0003_0002),
        ("max.f32", (0x3F800000, 0x7FC00000, 0x40000000), 0x40000000),
        ("min.abs.f32", (0xC0000000, 0x40400000, 0xBF800000), 0x3F800000),
        ("min.xorsign.abs.f32", (0xC0400000, 0x40000000), 0xC0000000),
        ("min.xorsign.abs.f16x2", (0xC200_3C00, 0xC000_C000), 0x4000_BC00),
        ("add.rz.ftz.f32", (0x3F800000, 0xB0000000), 0x3F7FFFFF),
        ("sub.rm.f32", (0x3F800000, 0x3F800000), 0x80000000),
        ("sub.f32.bf16", (0x4040, 0x3F800000), 0x40000000),
        ("fma.rn.f32.f16", (0x3C01, 0x3C01, 0xBF800000), 0x3B001000),
        ("xor  .b32", (6, 3), 5),
        ("setp.geu.f32", (0x7FC00000, 0), 1),
        ("setp.ne.f32", (0x7FC00000, 0), 0),
    ],
)
def test_a_result_that_follows_from_the_isa(opcode, operands, expected):
    assert evaluate(opcode, *([each] for each in operands))[0] % 2**32 == expected


def codes(values):
    return values.view(f"u{values.itemsize}")


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_of_every_size(name, dtype):
    a, b = np.random.default_rng(0).integers(0, 256, (2, 8192), np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(operator, "truediv" if name == "div" else name)(a, b)
    found = evaluate(f"{name}.rn.f{8 * a.itemsize}", codes(a), codes(b)).astype(codes(a).dtype)
    np.testing.assert_array_equal(found.view(dtype), expected)


NARROW = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
}


@pytest.mark.parametrize("name", NARROW)
def test_conversions_of_every_code_and_around_every_tie(name):
    dtype, info = NARROW[name], ml_dtypes.finfo(NARROW[name])
    every = np.arange(2**info.bits, dtype=f"u{info.dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        values = every.view(dtype).astype(np.float32)
    if info.bits < 16:
        widened = evaluate(f"cvt.rn.f16x2.{name}x2", every).astype(np.uint16).view(np.float16)
    else:
        widened = evaluate(f"cvt.f32.{name}", every).astype(np.uint32).view(np.float32)
    np.testing.assert_array_equal(widened, values)

    finite = np.unique(values[np.isfinite(values)])
    ties = finite[1:] / 2 + finite[:-1] / 2
    x = np.concatenate([ties, *(np.nextafter(ties, to) for to in np.float32([-np.inf, np.inf]))])
    x = np.append(x, np.float32([np.inf, -3.4e38]))
    pairs = evaluate(f"cvt.rn.satfinite.{name}x2.f32", codes(x), [0] * len(x))
    expected = codes(x.clip(finite[0], finite[-1]).astype(dtype))
    np.testing.assert_array_equal(pairs >> np.uint64(8 if info.bits == 6 else info.bits), expected)


@pytest.mark.parametrize("types", ["s32.s32", "s32.u32", "u32.s32", "u32.u32"])
def test_a_dot_product_of_bytes(types):
    a, b, c = np.random.default_rng(0).integers(2**32, size=(3, 200), dtype=np.uint32)
    x, y = (
        words.view("i1" if type == "s32" else "u1").reshape(-1, 4).astype(int)
        for words, type in zip((a, b), types.split("."), strict=True)
    )
    expected = ((x * y).sum(axis=1) + c) % 2**32
    assert (evaluate(f"dp4a.{types}", a, b, c) % 2**32 == expected).all()
