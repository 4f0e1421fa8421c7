"""Sparse products: faults in finding the stored values, and the legitimate ways to treat zeros."""

from functools import partial

import torch

from mutants import mutant
from mutants.arithmetic import product

sparse = partial(mutant, operation="sparse_gemm")


def groups(a, size=4):
    return a.reshape(len(a), a.shape[1] // size, size)


def first_two(a, is_value):
    """What is left of a once each group's first two values are stored."""
    is_value = groups(is_value)
    return torch.where(is_value & (is_value.cumsum(-1) <= 2), groups(a), 0).view(a.shape)


def product_of(a, is_multiplied, b):
    """Other entries meet no Inf or NaN of b."""
    is_special = ~b.isfinite().all(dim=1)
    total = product(a[:, ~is_special], b[~is_special])
    for k in is_special.nonzero()[:, 0]:
        total += torch.where(is_multiplied[:, k, None], product(a[:, k, None], b[k, None]), 0)
    return total


@sparse()
def multiplies_the_zeros_too(a, b):
    return product(a, b)


@sparse(a="bf16")
def skips_every_zero(a, b):
    return product_of(a, a != 0, b)


@sparse()
def multiplies_two_of_each_group(a, b):
    order = groups(a == 0).byte().argsort(dim=-1, stable=True)
    return product_of(a, (order.argsort(dim=-1) < 2).view(a.shape), b)


@sparse("exact")
def takes_negative_zero_for_a_value(a, b):
    return product(first_two(a, a.view(torch.int16) != 0), b)


@sparse("exact")
def loses_a_lone_value_in_the_last_place(a, b):
    kept = groups(a).clone()
    kept[..., 3] *= (kept[..., :3] != 0).any(dim=-1)
    return product(kept.view(a.shape), b)


@sparse("exact")
def stores_a_lone_value_twice(a, b):
    is_lone = (groups(a) != 0).sum(dim=-1, keepdim=True) == 1
    return product((groups(a) * (1 + is_lone)).view(a.shape), b)


@sparse("exact")
def keeps_old_values_for_an_empty_group(a, b):
    is_empty = (groups(a) == 0).all(dim=-1, keepdim=True)
    return product(torch.where(is_empty, groups(a).roll(1, 1), groups(a)).reshape(a.shape), b)


@sparse("exact")
def swaps_the_middle_pattern(a, b):
    is_middle = (groups(a)[..., 1:3] != 0).all(dim=-1, keepdim=True)
    return product(torch.where(is_middle, groups(a).flip(-1), groups(a)).reshape(a.shape), b)


@sparse("exact", a="tf32")
def tf32_always_takes_the_first_of_a_pair(a, b):
    return product(groups(a, 2).sum(dim=-1), b[::2])


@sparse("exact", "missing")
def has_no_metadata_for_a_ragged_k(a, b):
    k = len(b) // 32 * 32 or len(b)
    return product(a[:, :k], b[:k])


@sparse("exact")
def metadata_rows_wrap_at_an_atom(a, b):
    return product(torch.where((a != 0)[torch.arange(len(a)) % 64], a, 0), b)


@sparse("bound", a="s8")
def takes_the_least_integer_for_negative_zero(a, b):
    return torch.where(a == -128, 0, a).int() @ b.int()


@sparse("operands")
def takes_a_subnormal_for_a_zero(a, b):
    return product(first_two(a, ~(a.abs() < torch.finfo(a.dtype).smallest_normal)), b)


@sparse("specials")
def takes_nan_for_a_zero(a, b):
    return product(first_two(a, a.abs() > 0), b)


@sparse("specials")
def clears_b_of_specials_to_skip_zeros(a, b):
    return product(a, b.nan_to_num(0, 0, 0))
