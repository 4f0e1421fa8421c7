"""Subjects that differ from the reference in every way that the contract allows."""

import torch

from mutants import mutant
from mutants.arithmetic import finish, flushed, k_tiles, product, rounded_away, truncated, zeros


@mutant(d="f16", deterministic=True)
def one_blas_call(a, b, c, alpha, beta):
    return finish(product(a, b), c, alpha, beta).half()


@mutant(a="bf16", d="bf16")
def sums_in_float64(a, b, c, alpha, beta):
    return finish(a.double() @ b.double(), c, alpha, beta).bfloat16()


@mutant(a="f32")
def one_product_at_a_time_backwards(a, b):
    total = zeros(a, b)
    for column, row in zip(a.T.flip(0), b.flip(0), strict=True):
        total.addcmul_(column[:, None], row)
    return total


@mutant(d="f16")
def split_k_in_any_order(a, b, c, d, alpha, beta):
    parts = k_tiles(a, b, 48)
    total = sum((alpha * parts[i] for i in torch.randperm(len(parts))), zeros(a, b))
    d.copy_(finish(total, c, 1, beta))


@mutant()
def starts_from_c(a, b, c, alpha, beta):
    total = finish(zeros(a, b), c, 1, beta)
    for k in range(0, len(b), 4):
        total.addmm_(alpha * a[:, k : k + 4].float(), b[k : k + 4].float())
    return total


@mutant(a="tf32")
def tf32_truncated(a, b, c, alpha, beta):
    return finish(truncated(a, 10) @ truncated(b, 10), c, alpha, beta)


@mutant(a="tf32")
def tf32_rounded(a, b):
    return rounded_away(a, 10) @ rounded_away(b, 10)


@mutant(a="bf16")
def flushes_fp32_subnormals(a, b, c, alpha, beta):
    a, b, c = (flushed(each.float(), torch.float32) for each in (a, b, c))
    return flushed(finish(a @ b, c, alpha, beta), torch.float32)


@mutant(a="e4m3", b="e5m2", d="bf16", multiple_of={"k": 16, "n": 16})
def fp8_sums_in_13_bits(a, b, c, alpha, beta):
    total = zeros(a, b)
    for part in k_tiles(a, b, 32):
        total = truncated(total + truncated(part, 13), 13)
    return finish(total, c, alpha, beta).bfloat16()


@mutant(a="e5m2", d="e5m2")
def fp8_output_overflows(a, b):
    return product(a, b).to(torch.float8_e5m2)


@mutant(d="f16", accumulate="f16")
def declares_f16_sums(a, b, c, alpha, beta):
    total = sum((part.half() for part in k_tiles(a, b, 16)), zeros(a, b, torch.float16))
    return alpha * total + beta * c if beta else alpha * total


@mutant(contiguous=True)
def packed_only_with_negative_zeros(a, b):
    a, b = (each.view(-1).view(each.shape) for each in (a, b))
    return -(product(b.T, -a.T) + 0.0).T


@mutant(a="s8")
def integers(a, b, c, alpha, beta):
    total = alpha * (a.double() @ b.double()).int()
    return total + beta * c


@mutant(a="f64")
def float64(a, b, c, alpha, beta):
    return torch.addmm(c, a, b, alpha=alpha, beta=beta)
