"""Products with scales, zero points, a bias and an activation: faults, and legitimate orders."""

from functools import partial

import torch
from torch.nn import functional

from mutants import mutant
from mutants.arithmetic import finish, product, spread

rowwise = partial(mutant, a="e4m3", d="bf16", scale_a="row", scale_b="column")
blockwise = partial(mutant, a="e4m3", d="bf16", scale_a="1x128", scale_b="128x128")
asymmetric = partial(rowwise, a="s8", zero_a=True)
biased = partial(mutant, d="f16", bias="f32")


def integers(a, b):
    return (a.double() @ b.double()).int()


def by_blocks(a, b, scale_a, scale_b, block=lambda j: j):
    total = torch.zeros(len(a), b.shape[1])
    for j in range(scale_a.shape[1]):
        part, i = slice(128 * j, 128 * j + 128), block(j)
        columns = scale_b[i].repeat_interleave(128)[: b.shape[1]]
        total += product(a[:, part], b[part]) * (scale_a[:, i, None] * columns)
    return total


@rowwise(bias="bf16")
def scales_in_its_epilogue(a, b, scale_a, scale_b, bias, c, alpha, beta):
    return (finish(scale_a * (product(a, b) * scale_b), c, alpha, beta) + bias).bfloat16()


@rowwise(a="s8", scale_a="tensor", d="f16", bias="f16", activation="relu")
def dequantizes_integers_first(a, b, scale_a, scale_b, bias):
    return torch.addmm(bias.float(), a * scale_a, b * scale_b).relu().half()


@rowwise(scale_a="tensor", scale_b="tensor", d="e4m3")
def folds_alpha_into_the_scales(a, b, scale_a, scale_b, alpha):
    return (product(a, b) * (alpha * scale_a * scale_b)).clamp(-448, 448).to(torch.float8_e4m3fn)


@blockwise()
def scales_each_k_block(a, b, scale_a, scale_b):
    return by_blocks(a, b, scale_a, scale_b).bfloat16()


@blockwise(a="s8", scale_a="64x64", scale_b="32x1", scale_type="bf16", d="f32")
def spreads_blocks_of_two_sizes(a, b, scale_a, scale_b):
    return (a * spread(scale_a, a, 64, 64)) @ (b * spread(scale_b, b, 32, 1))


@asymmetric(accumulate="s32")
def corrects_by_the_column_sums(a, b, scale_a, scale_b, zero_a):
    total = integers(a, b) - zero_a * b.sum(0, dtype=torch.int32)
    return (total.float() * scale_b * scale_a).bfloat16()


@asymmetric(a="u8", b="s8", zero_b=True, d="u8", activation="silu")
def requantizes_its_output(a, b, scale_a, scale_b, zero_a, zero_b):
    total = product(a - zero_a, b - zero_b) * scale_a * scale_b
    return functional.silu(total).round().clamp(0, 255).byte()


@biased(activation="gelu")
def has_torchs_gelu(a, b, bias, c, alpha, beta):
    return functional.gelu(finish(product(a, b), c, alpha, beta) + bias).half()


@biased(a="bf16", d="f32", activation="gelu_tanh")
def declares_the_tanh_approximation(a, b, bias):
    return functional.gelu(product(a, b) + bias, approximate="tanh")


@biased(activation="relu")
def drops_a_nan_in_relu(a, b, bias):
    return torch.fmax(product(a, b) + bias, torch.zeros(())).half()


@rowwise(operation="sparse_gemm", a="s8", bias="bf16")
def scales_a_sparse_product(a, b, scale_a, scale_b, bias):
    return (integers(a, b) * scale_a * scale_b + bias).bfloat16()


@mutant(a="u8", b="s8", d="s8")
def saturates_its_output(a, b, c, alpha, beta):
    return finish(integers(a, b).float(), c, alpha, beta).round().clamp(-128, 127).char()


@rowwise("exact", "the scales of b are ignored")
def ignores_the_column_scales(a, b, scale_a, scale_b):
    return (product(a, b) * scale_a).bfloat16()


@rowwise("exact", "the first scale of a")
def takes_row_scales_for_a_tensors(a, b, scale_a, scale_b):
    return (product(a, b) * scale_a[:1] * scale_b).bfloat16()


@rowwise("exact", "it takes scales from the wrong places")
def restarts_row_scales_in_each_tile(a, b, scale_a, scale_b):
    return (product(a, b) * scale_a[torch.arange(len(a)) % 128] * scale_b).bfloat16()


@rowwise("scales", "scale_b is narrowed to bf16")
def holds_column_scales_in_bf16(a, b, scale_a, scale_b):
    return (product(a, b) * scale_a * scale_b.bfloat16()).bfloat16()


@rowwise("bound", "scale_a is narrowed to f16", a="s8", scale_a="tensor", accumulate="f32")
def holds_a_tensors_scale_in_f16(a, b, scale_a, scale_b):
    return (product(a, b) * scale_a.half() * scale_b).bfloat16()


@rowwise("rounding", "before it is scaled")
def rounds_before_it_scales(a, b, scale_a, scale_b):
    return (product(a, b).bfloat16() * scale_a * scale_b).bfloat16()


@blockwise("exact", "the scales of a and b are off by one block")
def scales_by_the_previous_k_block(a, b, scale_a, scale_b):
    return by_blocks(a, b, scale_a, scale_b, lambda j: max(j - 1, 0)).bfloat16()


@blockwise("exact", "it takes scales from the wrong places")
def has_one_scale_for_256_columns(a, b, scale_a, scale_b):
    return by_blocks(a, b, scale_a, scale_b[:, torch.arange(scale_b.shape[1]) & -2]).bfloat16()


@blockwise("exact", "the scales of a and b")
def has_no_scale_for_a_ragged_end(a, b, scale_a, scale_b):
    last = max(len(b) // 128 - 1, 0)
    return by_blocks(a, b, scale_a, scale_b, lambda j: min(j, last)).bfloat16()


@asymmetric("exact", "the zero points of a are added")
def adds_the_zero_points(a, b, scale_a, scale_b, zero_a):
    return (product(a + zero_a, b) * scale_a * scale_b).bfloat16()


@asymmetric("bound")
def subtracts_zero_points_in_8_bits(a, b, scale_a, scale_b, zero_a):
    return (product(a - zero_a.char(), b) * scale_a * scale_b).bfloat16()


@rowwise("exact", "the bias is scaled too", bias="f32")
def adds_the_bias_before_it_scales(a, b, scale_a, scale_b, bias):
    return ((product(a, b) + bias) * scale_a * scale_b).bfloat16()


@biased("exact", "the bias runs along M")
def adds_the_bias_along_m(a, b, bias):
    return (product(a, b) + bias[torch.arange(len(a)) % len(bias), None]).half()


@biased("exact", "the bias is added 2 times")
def adds_the_bias_in_each_split(a, b, bias):
    half = len(b) // 2
    return (product(a[:, :half], b[:half]) + bias + product(a[:, half:], b[half:]) + bias).half()


@biased("bias", "the bias is narrowed to f16", a="e4m3", d="bf16")
def holds_the_bias_in_f16(a, b, bias):
    return (product(a, b) + bias.half()).bfloat16()


@biased("exact", "before the bias is added")
def rounds_before_the_bias(a, b, bias):
    return (product(a, b).half() + bias).half()


@biased("exact", "the activation comes before the bias", activation="relu")
def activates_before_the_bias(a, b, bias):
    return (product(a, b).relu() + bias).half()


@biased("exact", 'activation="gelu_tanh"', activation="gelu")
def approximates_gelu(a, b, bias):
    return functional.gelu(product(a, b) + bias, approximate="tanh").half()


@mutant("exact", activation="silu", d="f16")
def overflows_in_silu(a, b):
    total = product(a, b)
    return (total * total.exp() / (1 + total.exp())).half()


@mutant("exact", "the output wraps", a="s8", d="s8")
def wraps_its_output(a, b, alpha):
    return (alpha * integers(a, b).float()).round().int().char()


@mutant("bound", a="s8", d="s8")
def saturates_at_minus_127(a, b):
    return integers(a, b).clamp(-127, 127).char()


@mutant("exact", "truncated", a="s8", d="s8")
def truncates_to_an_integer(a, b, alpha):
    return (alpha * integers(a, b).float()).clamp(-128, 127).char()


@mutant("bound", a="u8")
def reads_unsigned_as_signed(a, b):
    return integers(a.view(torch.int8), b.view(torch.int8))


@mutant("rounding", "does not saturate", a="s8", d="s8")
def saturates_through_16_bits(a, b):
    return integers(a, b).short().clamp(-128, 127).char()


@rowwise("scales", a="s8", d="u8")
def saturates_through_32_bits(a, b, scale_a, scale_b):
    return (product(a, b) * scale_a * scale_b).round().long().int().clamp(0, 255).byte()


@asymmetric("bound")
def sums_columns_in_16_bits(a, b, scale_a, scale_b, zero_a):
    return ((integers(a, b) - zero_a * b.sum(0).short()) * scale_a * scale_b).bfloat16()


@blockwise()
def rescales_one_running_sum(a, b, scale_a, scale_b):
    total, last = torch.zeros(len(a), b.shape[1]), 1
    for j in range(scale_a.shape[1]):
        scales = scale_a[:, j, None] * scale_b[j].repeat_interleave(128)[: b.shape[1]]
        part = slice(128 * j, 128 * j + 128)
        total, last = total * (last / scales) + product(a[:, part], b[part]), scales
    return (total * last).bfloat16()
