"""The tensor cores' sums against words that GPUs returned, and against MMA-Sim's model.

The B200's words are from github.com/sf-tensor/tcgen05, which draws their operands from these seeds.
"""

import random
from typing import NamedTuple

import numpy as np
import pytest
import torch
from measured import CAPABILITIES, FP8, SETS, WIDE, measured
from simulated import run


class Kind(NamedTuple):
    name: str
    code: int
    """Of the operands' type, in the instruction descriptor."""
    bits: int
    spacing: int
    scale: str = ""
    scales: int = 0


PLAIN = {
    "tf32": Kind("tf32", 2, 32, 32),
    "bf16": Kind("f16", 1, 16, 16),
    "f16": Kind("f16", 0, 16, 16),
    "e4m3": Kind("f8f6f4", 0, 8, 8),
    "e5m2": Kind("f8f6f4", 1, 8, 8),
    "e2m3": Kind("f8f6f4", 3, 6, 8),
    "e3m2": Kind("f8f6f4", 4, 6, 8),
    "e2m1": Kind("f8f6f4", 5, 4, 8),
}
BYTES = [name for name, kind in PLAIN.items() if kind.spacing == 8]
MX = {x: PLAIN[x]._replace(name="mxf8f6f4.block_scale", scale="ue8m0", scales=1) for x in BYTES}
MXFP4 = Kind("mxf4.block_scale.block32", 1, 4, 4, "ue8m0", 2)
MXFP4_16 = Kind("mxf4nvf4.block_scale.block16", 1, 4, 4, "ue8m0", 4)
NVFP4 = MXFP4_16._replace(scale="ue4m3")
M, N = 128, 8

# Thread t copies row t's 32 bytes of a, and some of b, and sets lane t of tensor memory.
KERNEL = """
    mad.wide.u32 %d0, thread, 16, image; mad.lo.u32 %r0, thread, 16, base;
    cp.async.cg.shared.global [%r0], [%d0], 16;
    cp.async.cg.shared.global [%r0+2048], [%d0+2048], 16;
    cp.async.cg.shared.global [%r0+4096], [%d0+4096], 16; cp.async.wait_all;
    setp.lt.u32 %p0, thread, 32; setp.eq.u32 %p1, thread, 0;
    @%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [base+6152], 32;
    @%p1 mbarrier.init.shared.b64 [base+6144], 1; bar.sync 0;
    mad.wide.u32 %d1, thread, 64, lanes; and.b32 %r1, thread, 96; shl.b32 %r1, %r1, 16;
    {loads} tcgen05.st.sync.aligned.32x32b.x16.b32 [%r1], {registers}; bar.sync 0;
"""


def in_chunks(lines, kind):
    """K-major with no swizzle: 8 lines' first chunks, and then their second ones."""
    chunks = np.asarray(lines, np.uint32).reshape(-1, 8, 2, 128 // kind.spacing).swapaxes(1, 2)
    bits = (chunks[..., None] >> np.arange(kind.bits, dtype=np.uint32) & 1).astype(np.uint8)
    packed = np.packbits(bits.reshape(*chunks.shape[:3], -1), axis=-1, bitorder="little")
    return np.pad(packed, [(0, 0)] * 3 + [(0, 16 - packed.shape[-1])]).ravel()


def multiply(kind, a, b, c, scale_a=(0,), scale_b=(0,), more=1 << 4, b_code=None, a_in_tmem=False):
    """The words of d [M, N], from codes that are broadcast to a [M, K], b [N, K] and c."""
    a, b = (np.broadcast_to(x, (lines, 256 // kind.spacing)) for x, lines in ((a, M), (b, N)))
    image = np.concatenate([in_chunks(a, kind), in_chunks(b, kind), np.zeros(1792, np.uint8)])
    lanes = np.zeros((M, 16), np.uint32)
    lanes[:, :N] = c
    words = [(np.uint32(x) << 8 * np.arange(np.shape(x)[-1])).sum(-1) for x in (scale_a, scale_b)]
    lanes[:, 8:12] = np.tile(np.broadcast_to(words[0], M).reshape(4, 32).T, (4, 1))
    lanes[:, 12] = np.resize(np.broadcast_to(words[1], N), M)
    if a_in_tmem:  # the ISA packs a row along its lane, with its first element lowest
        lanes[:, 8:] = a.astype(f"u{kind.bits // 8}", order="C").view(np.uint32)
        image[:4096] = 0
    if kind.scales:
        more = (kind.scale == "ue8m0") << 23
    shape = (
        M << 20 | N << 14 | (kind.code if b_code is None else b_code) << 10 | kind.code << 7 | more
    )
    a, b = (1 << 46 | 256 << 28 | 128 << 12 | (1024 + offset) >> 4 for offset in (0, 4096))
    a = "[8]" if a_in_tmem else a
    registers = [f"%r{10 + i}" for i in range(16)]
    loads, stores = (
        " ".join(form.format(f"[%d1+{4 * i}]", x) for i, x in enumerate(registers))
        for form in ("ld.u32 {1}, {0};", "st.u32 {0}, {1};")
    )
    vector, scales = f"{{{', '.join(registers)}}}", "[8], [12]," if kind.scales else ""
    body = KERNEL.format(loads=loads, registers=vector)
    body += f"""
        @%p1 tcgen05.mma.cta_group::1.kind::{kind.name} [0], {a}, {b}, {shape}, {scales} 1;
        @%p1 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [base+6144];
        AGAIN: mbarrier.try_wait.parity.shared.b64 %p2, [base+6144], 0; @!%p2 bra AGAIN;
        tcgen05.ld.sync.aligned.32x32b.x16.b32 {vector}, [%r1]; {stores} bar.sync 0;
        @%p0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 32;
    """
    run(body, threads=M, shared=6160, image=image, lanes=lanes)
    return lanes[:, :N]


def dot(*arguments, **more):
    (word,) = np.unique(multiply(*arguments, **more))
    return word


def finite(rng):
    word = rng.getrandbits(32)
    return word & 0x807FFFFF if word >> 23 & 0xFF == 0xFF else word


def below(rng, count, *limits):
    return [rng.randrange(*limits) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "seed", "element", "words"),
    [
        ("tf32", 104, finite, [0xFF800000, 0xFC347E7C]),
        ("bf16", 104, lambda rng: finite(rng) >> 16, [0x7F800000, 0x7F800000]),
        ("f16", 103, lambda rng: rng.getrandbits(16), [0x7FFFFFFF, 0x49776BBA]),
        ("e4m3", 104, lambda rng: rng.randrange(0x7F), [0xEC63D12A, 0x452AF963]),
        ("e5m2", 300, lambda rng: rng.randrange(0x7C), [0x4D92B09A, 0x4C9C1102]),
        ("e2m3", 301, lambda rng: rng.randrange(0x40), [0xC29DD800, 0x449D14C1]),
        ("e3m2", 302, lambda rng: rng.randrange(0x40), [0x52C9EC63, 0xC33B7700]),
        ("e2m1", 303, lambda rng: rng.randrange(0x10), [0xC1FE0000, 0xDC3B62A3]),
    ],
)
def test_a_b200s_words_without_scales(name, seed, element, words):
    rng, kind = random.Random(seed), PLAIN[name]
    for word in words:
        a, b = ([element(rng) for _ in range(256 // kind.spacing)] for _ in "ab")
        assert dot(kind, a, b, finite(rng)) == word


def test_a_b200s_words_of_integers():
    words = (
        0x078A5C64,
        0xF66E2FA6,
        0xD73F1A46,
        0x8063D12F,
        0xA4679E93,
        0x55DB8BB8,
        0xB47F6330,
        0x8533C14D,
    )
    forms = "uu", "su", "us", "ss!", "ss", "uu!", "su!", "us!"  # ! saturates
    for seed, (form, word) in enumerate(zip(forms, words, strict=True), start=500):
        rng, kind = random.Random(seed), Kind("i8", form[0] == "s", 8, 8)
        operands = below(rng, 32, 256), below(rng, 32, 256), finite(rng)
        assert dot(kind, *operands, more=2 << 4 | ("!" in form) << 3, b_code=form[1] == "s") == word


@pytest.mark.parametrize(
    ("kind", "seed", "word"),
    [
        (MX["e2m1"], 910, 0x3F094000),
        (MXFP4, 920, 0x46BA8000),
        (MXFP4._replace(name="mxf4nvf4.block_scale.block32"), 921, 0x40580000),
        (MXFP4_16, 922, 0xC6A88896),
    ],
)
def test_a_b200s_words_of_mx(kind, seed, word):
    rng = random.Random(seed)
    a, b = (below(rng, 256 // kind.spacing, 16) for _ in "ab")
    assert dot(kind, a, b, 0, *(below(rng, kind.scales, 115, 140) for _ in "ab")) == word


def test_a_b200s_words_of_nvfp4():
    rng = random.Random(700)
    for word in 0x4429730B, 0xC30545D3:
        operands = below(rng, 64, 16), below(rng, 64, 16), finite(rng)
        assert dot(NVFP4, *operands, below(rng, 4, 0x77), below(rng, 4, 0x77)) == word
    # Products that were cut one by one would lose a carry here.
    a = "eeb608f9ab39f7e02615a8647c6b1c6dbb86c8c5041f16f52465a7b701adbfe7"
    b = "6cb289b43d299c187263d29a59f5a8608dd2cc52834ff11aba5bf3bea571178a"
    a, b = ([int(digit, 16) for digit in each] for each in (a, b))
    assert dot(NVFP4, a, b, 0x094E5986, [9, 0x7C, 0x6D, 0x44], [7, 0x78, 0x26, 0x79]) == 0x49FCAFB7


@pytest.mark.parametrize(
    ("kind", "a", "b", "c", "word"),
    [
        (PLAIN["f16"], 0, 0, 0x80000000, 0),
        (PLAIN["tf32"], 0x2000, 0x3F800000, 0, 0x2000),
        (PLAIN["bf16"], 1, 0x3F80, 0, 0x10000),
        (PLAIN["e4m3"], 1, 0x38, 0, 0x3B000000),
        (PLAIN["e4m3"], 0x7F, 0x38, 0, 0x7FFFFFFF),
        (PLAIN["e5m2"], 0x7C, 0x3C, 0, 0x7F800000),
        (PLAIN["e5m2"], 0x7C, 0, 0, 0x7FFFFFFF),
        (PLAIN["tf32"], 0x7F800001, 0x3F800000, 0, 0x7F800000),
    ],
)
def test_a_b200s_zeros_subnormals_infinities_and_nans(kind, a, b, c, word):
    a, b = (np.pad([each], (0, 256 // kind.spacing - 1)) for each in (a, b))
    assert dot(kind, a, b, c) == word


def test_a_b200s_words_under_a_scale_that_is_nan():
    assert dot(NVFP4, 1, 1, 0, [0x7F, 0x38, 0x38, 0x38], [0x38] * 4) == 0x7FFFFFFF
    assert dot(MX["e2m1"], 1, 1, 0, [0xFF], [0x7F]) == 0x7FFFFFFF


@pytest.mark.parametrize("name", ["tf32", "f16", "e4m3"])
def test_a_gives_the_same_words_from_tensor_memory(name):
    kind, rng = PLAIN[name], np.random.default_rng(0)
    a, b = (rng.integers(2 ** (kind.bits - 2), size=(x, 256 // kind.bits)) for x in (M, N))
    expected = multiply(kind, a, b, 0)
    assert len(np.unique(expected)) > M
    np.testing.assert_array_equal(multiply(kind, a, b, 0, a_in_tmem=True), expected)


MMA_SYNC = """
    mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 32, thread; mad.wide.u32 %d0, %r0, 16, words;
    ld.v4.u32 {{%r0, %r1, %r2, %r3}}, [%d0]; ld.u32 %r4, [%d0+{offset}];
    mma.sync.aligned.m16n8k{k}.row.col.f32.{name}.{name}.f32
        {{%r4, _, _, _}}, {{%r0, 0, %r1, 0}}, {{%r2, %r3}}, {{%r4, 0, 0, 0}};
    st.u32 [%d0+{offset}], %r4;
"""


@pytest.mark.parametrize(("gpu", "name"), [it for it in SETS if it[1] in WIDE or it[0] == "Ada"])
def test_dot_products_that_others_measured_with_mma_sync(measured_data, gpu, name):
    """A block has one dot product, in the first four lanes."""
    format, (*operands, c, d) = (WIDE | FP8)[name], measured(measured_data, gpu, name)
    k, words = 256 // format.bits, np.zeros((2, len(d), 32, 4), np.uint32)
    for first, values in zip((0, 2), operands, strict=True):
        padded = np.pad(values, [(0, 0), (0, k - values.shape[1])]).astype(format.dtype)
        words[0, :, :4, first : first + 2] = padded.view(np.uint32).reshape(-1, 2, 4).swapaxes(1, 2)
    sums = words[1, :, 0, 0].view(np.float32)
    sums[:] = c
    body = MMA_SYNC.format(k=k, name=format.name, offset=words[0].nbytes)
    run(body, blocks=len(d), capability=CAPABILITIES[gpu], words=words)
    assert sums.tolist() == d.tolist()


TORCH = {
    "tf32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "ue4m3": torch.float8_e4m3fn,
    "ue8m0": torch.float8_e8m0fnu,
}


def as_tensor(codes, name):
    dtype = TORCH.get(name, torch.uint8)
    return torch.from_numpy(codes.astype(f"u{dtype.itemsize}")).view(dtype)


def test_adas_fp8_instruction_gives_the_words_of_mma_sim_on_sm120():
    model = pytest.importorskip("mmasim.nv_ptx.sim").MMA(
        "RTX Blackwell", "m16n8k32.f32.e4m3.e4m3.f32"
    )
    a, b = np.random.default_rng(0).integers(0x7F, size=(2, 16, 32), dtype=np.uint8)
    words = np.zeros((2, 16, 32, 4), np.uint32)
    for first, codes in (0, a), (2, b):
        words[0, :, :4, first : first + 2] = codes.view(np.uint32).reshape(-1, 2, 4).swapaxes(1, 2)
    body = MMA_SYNC.format(k=32, name="e4m3", offset=words[0].nbytes)
    run(body, blocks=16, capability=120, words=words)
    sums = model.dpa(as_tensor(a, "e4m3"), as_tensor(b, "e4m3"), torch.zeros(16))
    assert words[1, :, 0, 0].view(np.float32).tolist() == sums.tolist()


@pytest.mark.parametrize(
    ("name", "kind"),
    [*PLAIN.items(), *MX.items(), *(("e2m1", each) for each in (MXFP4, MXFP4_16, NVFP4))],
    ids=str,
)
def test_random_codes_give_the_words_of_mma_sim(name, kind):
    fdpa = pytest.importorskip("mmasim.arithmetic.fdpa")
    rng = np.random.default_rng(0)
    for spread, of_c in (2, 2), (12, 12), (40, 40), (47, 99), (47, 112), (128, 128), (128, 128):
        a, b = (rng.integers(0, 2**kind.bits, (lines, 256 // kind.spacing)) for lines in (M, N))
        if name in ("tf32", "bf16"):  # with exponents of that spread
            at = kind.bits - 9
            a, b = (
                x & ~(255 << at) | rng.integers(128 - spread, 128 + spread, x.shape) << at
                for x in (a, b)
            )
        a *= rng.random(a.shape) < rng.random((M, 1)) * 2 - 0.1
        c = (
            rng.integers(0, 2**32, (M, N)) & 0x807FFFFF
            | rng.integers(128 - of_c, 128 + of_c, (M, N)) << 23
        )
        c *= rng.random(c.shape) < 0.7
        limits = (0, 128) if kind.scale == "ue4m3" else (128 - spread, 128 + spread)
        scales = [rng.integers(*limits, (lines, kind.scales or 1)) for lines in (M, N)]
        found = multiply(kind, a, b, c.astype(np.uint32), *scales)

        if kind.spacing == 4:
            a, b = (x[:, ::2] | x[:, 1::2] << 4 for x in (a, b))
            model = fdpa.MMA_GST_FDPA(16, 35, "RZ-FP32", 64, -139)
        else:
            rule = fdpa.MMA_ST_FDPA if kind.scales else fdpa.MMA_T_FDPA
            model = rule(25, "RZ-FP32", 256 // kind.spacing, -133, name, name)
            a, b = (x << 2 if name == "e2m1" else x for x in (a, b))
        operands = [as_tensor(a, name), as_tensor(b, name).T, as_tensor(c, "tf32")]
        if kind.scales:
            operands += as_tensor(scales[0], kind.scale), as_tensor(scales[1], kind.scale).T
        np.testing.assert_array_equal(found, model(*operands).numpy().view(np.uint32))
