"""Grouped and batched products: faults in finding each one's rows, weights and scales."""

from functools import partial

import torch

from mutants import mutant
from mutants.arithmetic import finish, fp4, product, spread
from mutants.cpu_scaled import plain

grouped = partial(mutant, operation="grouped_gemm", a="bf16", d="bf16")
experts = partial(grouped, a="e4m3", scale_a="row", scale_b="column", bias="f32")
batched = partial(mutant, batched=True)
swizzled = partial(batched, operation="blockscaled_gemm", a="nvfp4", scale_layout="swizzled")


def spans(offsets):
    ends = offsets.tolist()
    return [slice(*each) for each in zip([0, *ends], ends, strict=False)]


def each_group(a, b, offsets, part):
    """The rows past the last group hold what `torch.empty` gives."""
    d = torch.empty(len(a), b.shape[-1])
    for group, rows in enumerate(spans(offsets)):
        d[rows] = part(group, rows)
    return d


def block_scaled(a, b, scale_a, scale_b):
    a, b = (fp4(x) * s.float().repeat_interleave(16, 1) for x, s in ((a, scale_a), (b, scale_b)))
    return a @ b.T


@grouped()
def loops_over_the_groups(a, b, c, d, offsets, alpha, beta):
    for weights, rows in zip(b, spans(offsets), strict=True):
        d[rows] = finish(product(a[rows], weights), c[rows], alpha, beta)


@experts(activation="silu")
def scales_each_expert(a, b, offsets, scale_a, scale_b, bias):
    d = each_group(
        a, b, offsets, lambda g, at: product(a[at], b[g]) * scale_b[g] * scale_a[at] + bias[g]
    )
    return torch.nn.functional.silu(d).bfloat16()


@grouped(a="e4m3", scale_a="1x128", scale_b="128x128")
def scales_each_experts_blocks(a, b, offsets, scale_a, scale_b):
    rows = a.float() * spread(scale_a, a, 1, 128)

    def part(g, at):
        return rows[at] @ (b[g].float() * spread(scale_b[g], b[g], 128, 128))

    return each_group(a, b, offsets, part).bfloat16()


@grouped(a="nvfp4")
def has_nvfp4_experts(a, b, d, offsets, scale_a, scale_b):
    for g, at in enumerate(spans(offsets)):
        d[at] = block_scaled(a[at], b[g], scale_a[at], scale_b[g])


@batched(a="e4m3", d="f16", scale_a="row", scale_b="tensor", bias="f16")
def scales_each_batch(a, b, scale_a, scale_b, bias, c, alpha, beta):
    return (finish(product(a, b) * scale_a * scale_b, c, alpha, beta) + bias).half()


@swizzled()
def unswizzles_each_batch(a, b, scale_a, scale_b):
    batches = zip(a, b, scale_a, scale_b, strict=True)
    return torch.stack([block_scaled(x, y, plain(s, x), plain(t, y)) for x, y, s, t in batches])


@grouped("exact", "empty groups are not counted")
def does_not_count_empty_groups(a, b, offsets):
    d = torch.empty(len(a), b.shape[-1])
    for weights, rows in zip(b, (it for it in spans(offsets) if it.stop > it.start), strict=False):
        d[rows] = product(a[rows], weights)
    return d.bfloat16()


@grouped("guards", "wrote into the padding of d")
def lets_the_last_group_run_to_the_end(a, b, d, offsets):
    for g, rows in enumerate(spans(torch.cat([offsets[:-1], torch.tensor([len(a)])]))):
        d[rows] = product(a[rows], b[g])


@grouped("exact", "group")
def gives_a_tile_to_one_group(a, b, offsets):
    firsts = torch.arange(len(a)) // 16 * 16
    which = torch.searchsorted(offsets, firsts, right=True).clamp(max=len(b) - 1)
    return each_group(
        a, b, offsets, lambda g, at: product(a[at, None], b[which[at]])[:, 0]
    ).bfloat16()


@grouped("exact", "first in group 128")
def counts_groups_in_7_bits(a, b, offsets):
    return each_group(a, b, offsets, lambda g, at: product(a[at], b[g % 128])).bfloat16()


@grouped("exact", "it ignores a leading dimension")
def takes_the_experts_for_packed(a, b, offsets):
    packed = b.as_strided(b.shape, (b.shape[1] * b.stride(1), *b.stride()[1:]))
    return each_group(a, b, offsets, lambda g, at: product(a[at], packed[g])).bfloat16()


@experts("exact", "the first group's scale_b")
def has_the_first_experts_scales(a, b, offsets, scale_a, scale_b, bias):
    d = each_group(
        a, b, offsets, lambda g, at: product(a[at], b[g]) * scale_b[0] * scale_a[at] + bias[g]
    )
    return d.bfloat16()


@experts("exact", "it takes scales from the wrong places")
def restarts_row_scales_in_each_group(a, b, offsets, scale_a, scale_b, bias):
    def part(g, at):
        return product(a[at], b[g]) * scale_b[g] * scale_a[: at.stop - at.start] + bias[g]

    return each_group(a, b, offsets, part).bfloat16()


@experts("exact", "the first group's bias")
def has_the_first_experts_bias(a, b, offsets, scale_a, scale_b, bias):
    d = each_group(
        a, b, offsets, lambda g, at: product(a[at], b[g]) * scale_b[g] * scale_a[at] + bias[0]
    )
    return d.bfloat16()


@batched("exact", "it ignores a leading dimension")
def takes_the_batches_for_packed(a, b):
    return product(a.as_strided(a.shape, (a.shape[1] * a.stride(1), *a.stride()[1:])), b)


@batched("exact", "the first scale of b", a="e4m3", scale_b="tensor")
def has_the_first_batchs_scale(a, b, scale_b):
    return product(a, b) * scale_b[0]


@swizzled("exact", "batch 1", contiguous=True)
def pads_scales_over_all_batches(a, b, scale_a, scale_b):
    """Each batch's are padded to 128 rows, and it takes the rows of all for one matrix."""
    rows = plain(scale_a.flatten(), a.new_empty(len(a) * -(-a.shape[1] // 128) * 128, a.shape[2]))
    batches = zip(a, b, rows[: a.shape[:2].numel()].unflatten(0, a.shape[:2]), scale_b, strict=True)
    return torch.stack([block_scaled(x, y, s, plain(t, y)) for x, y, s, t in batches])


@grouped("routing", "it keeps an earlier call's offsets")
def caches_its_plan_by_shape(a, b, offsets, plans={}):  # noqa: B006
    offsets = plans.setdefault((a.shape, b.shape), offsets.clone())
    return each_group(a, b, offsets, lambda g, at: product(a[at], b[g])).bfloat16()


@grouped("exact", "group 3")
def holds_offsets_in_16_bits(a, b, offsets):
    def part(g, at):
        return product(a[at.start & 0xFFFF :][: at.stop - at.start], b[g])

    return each_group(a, b, offsets, part).bfloat16()


@grouped("exact", "only in group 255")
def takes_expert_255_for_none(a, b, offsets):
    return each_group(a, b, offsets, lambda g, at: product(a[at], b[g]) * (g != 255)).bfloat16()
