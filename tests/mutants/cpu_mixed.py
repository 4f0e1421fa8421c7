"""Wide activations by narrow weights: faults in unpacking and scaling, and legitimate orders."""

from functools import partial

import torch

from mutants import mutant
from mutants.arithmetic import finish, flushed, fp4, nibbles, product, spread

w4a16 = partial(mutant, a="f16", b="s4", d="f16", scale_b="128x1", scale_type="f16")
awq = partial(w4a16, a="bf16", b="u4", d="bf16", scale_b="32x1", scale_type="bf16", zero_b=True)


def signed(packed):
    return ((nibbles(packed) ^ 8) - 8).T


def dequantized(b, scale_b, size=128):
    return b * spread(scale_b, b, size, 1)


@w4a16(bias="f16")
def dequantizes_to_f16(a, b, scale_b, bias, c, alpha, beta):
    total = product(a, dequantized(signed(b), scale_b).half())
    return (finish(total, c, alpha, beta) + bias).half()


@awq()
def folds_the_zero_points_in_bf16(a, b, scale_b, zero_b):
    b = nibbles(b).T
    scales, offsets = (spread(it, b, 32, 1).bfloat16() for it in (scale_b, -zero_b * scale_b))
    return product(a, b.bfloat16() * scales + offsets).bfloat16()


@awq()
def corrects_by_the_row_sums(a, b, scale_b, zero_b):
    total = torch.zeros(len(a), len(b))
    for j, (x, y) in enumerate(zip(a.split(32, 1), nibbles(b).T.split(32), strict=False)):
        if x.shape[1]:
            total += (product(x, y) - x.float().sum(1, keepdim=True) * zero_b[j]) * scale_b[j]
    return total.bfloat16()


@w4a16(a="e4m3", d="bf16", scale_a="row", scale_type="f32")
def dequantizes_to_fp8(a, b, scale_a, scale_b):
    return (product(a, dequantized(signed(b), scale_b).to(a.dtype)) * scale_a).bfloat16()


@w4a16(a="bf16", b="s8", scale_b="column", scale_type="f32")
def scales_8_bit_weights_last(a, b, scale_b):
    return (product(a, b) * scale_b).half()


@mutant(a="bf16", b="mxfp4", d="bf16")
def widens_mxfp4_weights(a, b, scale_b):
    return product(a, (fp4(b) * scale_b.float().repeat_interleave(32, 1)).bfloat16().T).bfloat16()


@w4a16("exact", "the sign of b is not extended")
def takes_signed_weights_for_unsigned(a, b, scale_b):
    return product(a, dequantized(nibbles(b).T, scale_b)).half()


@w4a16("exact", "the nibbles of b are swapped")
def swaps_the_weights_nibbles(a, b, scale_b):
    return product(a, dequantized(signed(b << 4 | b >> 4), scale_b)).half()


@awq("exact", "the scales of b")
def has_one_scale_for_two_groups(a, b, scale_b, zero_b):
    b, even = nibbles(b).T, torch.arange(len(scale_b)) & -2
    return product(a, dequantized(b - spread(zero_b, b, 32, 1), scale_b[even], 32)).bfloat16()


@awq("exact", "the zero points of b are off by 1")
def takes_zero_points_for_one_less(a, b, scale_b, zero_b):
    b = nibbles(b).T
    return product(a, dequantized(b - spread(zero_b + 1, b, 32, 1), scale_b, 32)).bfloat16()


@awq("exact", "the zero points of b are not scaled")
def subtracts_zero_points_last(a, b, scale_b, zero_b):
    b = nibbles(b).T
    return product(a, dequantized(b, scale_b, 32) - spread(zero_b, b, 32, 1)).bfloat16()


@w4a16("exact", "it reads outside its inputs", contiguous=True)
def reads_weight_scales_past_k(a, b, scale_b):
    """It fills K up to tiles of 256 with zeros, and scales those too."""
    a, b = (torch.nn.functional.pad(it, (0, -it.shape[1] % n)) for it, n in ((a, 256), (b, 128)))
    scales = scale_b.as_strided((a.shape[1] // 128, len(b)), scale_b.stride())
    return product(a, dequantized(signed(b), scales)).half()


@w4a16("bound", "a value is misread")
def clips_the_lowest_weight(a, b, scale_b):
    return product(a, dequantized(signed(b).clamp(min=-7), scale_b)).half()


@w4a16("bound", "rounded on its way")
def dequantizes_through_bf16(a, b, scale_b):
    return product(a, dequantized(signed(b), scale_b).bfloat16()).half()


@w4a16("scales")
def flushes_subnormal_weight_scales(a, b, scale_b):
    return product(a, dequantized(signed(b), flushed(scale_b, torch.half))).half()


@mutant("scales", a="bf16", b="mxfp4", d="bf16")
def widens_mxfp4_weights_to_f16(a, b, scale_b):
    return product(a, (fp4(b) * scale_b.float().repeat_interleave(32, 1)).half().T).bfloat16()
