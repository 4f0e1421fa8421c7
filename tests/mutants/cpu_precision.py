"""Faults of precision, of range and of special values."""

import torch

from mutants import mutant
from mutants.arithmetic import finish, flushed, k_tiles, product, rounded_away, truncated, zeros


@mutant("exact", "precision is lost", d="f16")
def sums_in_f16(a, b):
    return sum((part.half() for part in k_tiles(a, b, 16)), zeros(a, b).half())


@mutant("accumulator", "lost in the accumulator", a="bf16", d="bf16")
def keeps_split_k_parts_in_16_bits(a, b):
    parts = k_tiles(a, b, 2048)
    parts = [rounded_away(part, 15) for part in parts] if len(parts) > 1 else parts
    return sum(parts, zeros(a, b)).bfloat16()


@mutant("accumulator", "partial sums of 22 bits go wrong", d="f16")
def sums_in_21_bits(a, b):
    first, *others = k_tiles(a, b, 32) or [zeros(a, b)]
    for part in others:
        first = rounded_away(first, 20) + part
    return first.half()


@mutant("accumulator", "the contract has 14", a="e4m3", d="bf16")
def fp8_sums_in_f16(a, b):
    return sum((part.half().float() for part in k_tiles(a, b, 32)), zeros(a, b)).bfloat16()


@mutant("*", "lost in the accumulator", a="e4m3", accumulate="f32")
def fp8_is_never_promoted(a, b):
    total = zeros(a, b)
    for part in k_tiles(a, b, 32):
        total = truncated(total, 13) + part
    return total


@mutant("accumulator", "lost in the accumulator", a="s8")
def integers_sum_in_float32(a, b):
    return product(a, b).int()


@mutant("bound", "", a="f64")
def float64_passes_through_float32(a, b):
    return product(a, b).double()


@mutant("bound", "is narrowed", d="bf16")
def narrows_f16_to_bf16(a, b):
    return product(a, b.bfloat16()).bfloat16()


@mutant("bound", "is narrowed", a="f32")
def uses_tf32_for_f32_when_large(a, b):
    return product(rounded_away(a, 10) if len(b) > 100 else a, b)


@mutant("operands", "is narrowed", a="tf32")
def tf32_keeps_9_bits(a, b):
    return product(rounded_away(a, 9), b)


@mutant("operands", "", a="bf16")
def passes_bf16_through_f16(a, b):
    return product(a.half(), b.half())


@mutant("bound", "precision is lost", c="f32", d="f16")
def narrows_c(a, b, c, alpha, beta):
    return finish(product(a, b), c.half(), alpha, beta).half()


@mutant("operands", "c is narrowed", a="s8")
def passes_an_int32_c_through_float32(a, b, c, beta):
    return (a.double() @ b.double()).int() + beta * c.float().long().int()


@mutant("exact", "passes through f16")
def widens_an_f16_result(a, b):
    return product(a, b).half().float()


@mutant("scalars", "alpha or beta is narrowed", a="tf32")
def narrows_alpha(a, b, alpha):
    return product(a, b) * torch.tensor(alpha).half().float()


@mutant("*", "truncated to bf16", a="bf16", d="bf16")
def truncates_the_output(a, b):
    return truncated(product(a, b), 7).bfloat16()


@mutant("*", "ties are rounded away", a="bf16", d="bf16")
def rounds_ties_away(a, b):
    return rounded_away(product(a, b), 7).bfloat16()


@mutant("*", "rounded twice", d="bf16")
def rounds_the_output_twice(a, b):
    total = product(a, b)
    return torch.where(total.abs() < 6e4, total.half().float(), total).bfloat16()


@mutant("*", "before c is added", d="f16")
def rounds_before_adding_c(a, b, c, alpha, beta):
    return finish(product(a, b).half().float(), c, alpha, beta).half()


@mutant("rounding", "")
def drops_the_last_bit(a, b):
    return truncated(product(a, b), 22)


@mutant("*", "flushed to zero")
def flushes_f16_inputs(a, b):
    return product(flushed(a, torch.float16), b)


@mutant("*", "flushed to zero", d="f16")
def flushes_f16_outputs(a, b):
    return flushed(product(a, b).half(), torch.float16)


@mutant("operands", "does not overflow", d="f16")
def saturates_f16(a, b):
    total = product(a, b)
    return torch.where(total.isfinite(), total.clamp(-65504, 65504), total).half()


@mutant("*", a="e4m3", d="e4m3")
def saturates_before_alpha(a, b, alpha):
    total = product(a, b)
    return (alpha * total.clamp(-448, 448)).clamp(-448, 448).to(torch.float8_e4m3fn)


@mutant("specials", "does not spread")
def swallows_nan(a, b):
    return product(a, b).nan_to_num(0, torch.inf, -torch.inf)


@mutant("specials", "does not spread")
def skips_blocks_of_zeros(a, b):
    total = zeros(a, b)
    for m in range(0, min(len(a), 256), 16):
        used = (a[m : m + 16] != 0).any(0)
        total[m : m + 16] = product(a[m : m + 16, used], b[used])
    total[256:] = product(a[256:], b)
    return total


@mutant("specials", "reaches other elements", contiguous=True)
def masks_the_next_row_by_multiplying(a, b):
    total = product(a, b)
    total[:-1] += 0 * a[1:, :1].float().sum(1, keepdim=True)
    return total


@mutant("*", "", a="e4m3")
def decodes_negative_zero_as_nan(a, b):
    return product(torch.where(a.view(torch.uint8) == 0x80, torch.nan, a.float()), b)
