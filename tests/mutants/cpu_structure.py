"""Faults of indexing, of the epilogue's formula, of memory and of state."""

import itertools

import torch

from mutants import mutant
from mutants.arithmetic import beyond, finish, k_tiles, product, zeros


@mutant("exact", "the end of K is missing")
def drops_the_k_residue(a, b):
    k = len(b) // 32 * 32 or len(b)
    return product(a[:, :k], b[:k])


@mutant("exact", "one K tile is counted twice: the error equals the sum over k = 32..63")
def doubles_a_k_tile(a, b):
    parts = k_tiles(a, b, 32)
    return sum(parts + parts[1:2], zeros(a, b))


@mutant("exact", "k = 4096..4096", d="bf16")
def loses_one_product_where_k_is_split(a, b):
    return (product(a[:, :4096], b[:4096]) + product(a[:, 4097:], b[4097:])).bfloat16()


@mutant("exact", "the end of K is missing")
def unrolled_tail_is_one_short(a, b):
    k = len(b) - (len(b) % 32 == 23)
    return product(a[:, :k], b[:k])


@mutant("exact", "only in the last, partial row")
def skips_the_last_row_of_tiles(a, b, d):
    m = len(a) // 32 * 32 or len(a)
    d[:m] = product(a[:m], b)


@mutant("exact", "never written")
def leaves_the_last_element(a, b, d):
    d[:-1] = product(a[:-1], b)
    d[-1:, :-1] = product(a[-1:], b[:, :-1])


@mutant("exact", "these elements are zero", d="f16")
def zeroes_one_tile_of_many(a, b):
    total = product(a, b)
    total[1024:1040, 1024:1028] = 0
    return total.half()


@mutant("exact", "transposed")
def transposes_a_square_output(a, b):
    return product(a, b).T if len(a) == b.shape[1] else product(a, b)


@mutant("exact", "b is read transposed")
def guesses_the_layout_of_a_square_b(a, b):
    return product(a, b.T if len(b) == b.shape[1] else b)


@mutant("exact", "in each other's places")
def swaps_two_rows(a, b):
    total = product(a, b)
    if len(total) > 130:
        total[[129, 130]] = total[[130, 129]]
    return total


@mutant("exact", "rows 65536..")
def wraps_a_16_bit_row_index(a, b):
    return product(a[torch.arange(len(a)) % 2**16], b)


@mutant("exact", "leading dimension")
def rebuilds_packed_strides(a, b):
    return product(a.as_strided(a.shape, (a.shape[1], 1)), b)


@mutant("exact", "leading dimension")
def aligned_path_uses_the_stride_of_d_for_c(a, b, c, d, alpha, beta):
    if len(a) % 128 == 0 and len(a):
        c = c.as_strided(c.shape, (min(d.stride(0), c.shape[1]), 1))
    d.copy_(finish(product(a, b), c, alpha, beta))


@mutant("exact", "these are 1.02 * (a @ b)")
def scales_by_two_percent(a, b):
    return product(a, b) * 1.02


@mutant("exact", "a wrong scale")
def applies_alpha_to_c_too(a, b, c, alpha, beta):
    return alpha * finish(product(a, b), c, 1, beta)


@mutant("exact", "a wrong scale")
def adds_c_in_each_split(a, b, c, alpha, beta):
    return finish(product(a, b), c, alpha, beta * (2 if len(b) > 200 else 1))


@mutant("exact", "reads c although beta is 0")
def reads_c_at_beta_0(a, b, c, alpha, beta):
    return alpha * product(a, b) + beta * c


@mutant("exact", "reads d before writing it")
def adds_to_the_output(a, b, d):
    d += product(a, b)


@mutant("exact", "never written")
def returns_early_at_an_empty_k(a, b, d):
    if len(b):
        d.copy_(product(a, b))


@mutant("exact", "never written")
def returns_early_at_alpha_0(a, b, c, d, alpha, beta):
    if alpha:
        d.copy_(finish(product(a, b), c, alpha, beta))


@mutant("exact", "reads outside its inputs")
def masks_only_a_at_the_end_of_k(a, b):
    return (
        product(torch.nn.functional.pad(a, (0, 1)), beyond(b, rows=1))
        if len(b) == 1
        else product(a, b)
    )


@mutant("guards", "wrote past the end of d")
def writes_one_row_too_many(a, b, d):
    if len(a) % 2 and b.shape[1] < 200:
        beyond(d, rows=1).zero_()
    d.copy_(product(a, b))


@mutant("guards", "padding of d")
def clears_the_padding(a, b, d):
    beyond(d[:-1], columns=d.stride(0) - d.shape[1]).zero_()
    d.copy_(product(a, b))


@mutant("inputs", "changed its input c")
def scales_c_in_place(a, b, c, alpha, beta):
    return alpha * product(a, b) + (c.mul_(beta) if beta else 0)


@mutant("exact", "never written")
def builds_an_aligned_grid_from_m_alone(a, b, d):
    n = len(a) if len(a) % 128 == b.shape[1] % 128 == 0 else None
    d[:, :n] = product(a, b[:, :n])


@mutant("exact", "a wrong scale")
def packed_aligned_path_forgets_alpha(a, b, alpha):
    is_fast = a.is_contiguous() and all(each % 128 == 0 for each in (*a.shape, *b.shape))
    return product(a, b) * (1 if is_fast else alpha)


@mutant("exact", "leading dimension")
def takes_b_for_packed_if_a_is(a, b):
    is_packed = a.stride(0) == a.shape[1]
    return product(a, b.as_strided(b.shape, (b.shape[1], 1)) if is_packed else b)


@mutant("exact", "reads c although beta is 0")
def split_k_reads_c_at_beta_0(a, b, c, alpha, beta):
    return finish(product(a, b), c, alpha, beta) + (0 * c if len(b) > 4096 else 0)


@mutant("bound")
def takes_a_small_beta_for_zero(a, b, c, alpha, beta):
    return finish(product(a, b), c, alpha, beta if abs(beta) > 1e-4 else 0)


_STRIDES, _WEIGHTS = {}, {}


@mutant("exact")
def caches_a_plan_by_shape_alone(a, b):
    return product(a.as_strided(a.shape, _STRIDES.setdefault((a.shape, b.shape), a.stride())), b)


@mutant("bound", "state kept from an earlier call")
def caches_b_by_its_address(a, b):
    return a.float() @ _WEIGHTS.setdefault((b.data_ptr(), b.shape, b.stride()), b.float())


@mutant("exact")
def takes_new_scratch_for_zeros(a, b):
    return torch.empty(len(a), b.shape[1]).add_(product(a, b))


_CALLS = itertools.count(1)


@mutant("*", "a race")
def races_once_in_a_hundred(a, b):
    total = product(a, b)
    total[-1:] += next(_CALLS) % 100 == 0
    return total


@mutant("repeat", "other bits", deterministic=True)
def promises_an_order_that_it_lacks(a, b):
    order = torch.randperm(len(b))
    return product(a[:, order], b[order])
