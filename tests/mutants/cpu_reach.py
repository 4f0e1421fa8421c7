"""Faults that only far sizes show, or a second call, or another form of the same tensors."""

import itertools

import torch

from mutants import mutant
from mutants.arithmetic import finish, fp4, k_tiles, product, spread, truncated, zeros
from mutants.cpu_conv import conv, convolved, dgrad, of_w, of_x, volume, wgrad
from mutants.cpu_fused import padded, padding
from mutants.cpu_grouped import each_group, grouped
from mutants.cpu_scaled import scaled
from mutants.cpu_voxel import neighbours, voxel
from mutants.cpu_voxel import product as gathered

_PLANS = {}


def planned(key, value):
    """What the first call with that key has chosen."""
    return _PLANS.setdefault(key, value)


def wrapped(count, bits):
    return torch.arange(count) % 2**bits


def lacking_the_end_of_k(a, b, is_taken):
    k = len(b) // 32 * 32 if is_taken else len(b)
    return product(a[:, :k], b[:k])


@mutant("exact")
def plans_by_m_and_n_alone(a, b):
    k = planned(("mn", len(a), b.shape[1]), len(b))
    return product(a[:, :k], b[:k])


@mutant("exact", "which differs in `k`")
def plans_large_problems_without_k(a, b):
    k = planned(("large", len(a), b.shape[1]), len(b)) if min(*b.shape, len(a)) > 512 else len(b)
    return product(a[:, :k], b[:k])


@mutant("exact", "k = 32768..")
def counts_k_in_15_bits(a, b):
    return product(a[:, : 2**15], b[: 2**15])


@mutant("exact")
def indexes_k_in_16_bits(a, b):
    return product(a, b[wrapped(len(b), 16)])


@mutant("exact", "leading dimension")
def keeps_a_padded_stride_in_16_bits(a, b):
    return product(a, b.as_strided(b.shape, (b.stride(0) % 2**16, 1)) if b.shape[1] < 999 else b)


@mutant("exact", "the end of K is missing")
def large_path_drops_a_ragged_k(a, b):
    return lacking_the_end_of_k(a, b, min(len(a), *b.shape) >= 2048)


@mutant("exact", "the end of K is missing")
def middling_path_drops_a_ragged_k(a, b):
    return lacking_the_end_of_k(a, b, 256 <= len(a) < 512 and 1024 <= b.shape[1] < 2048)


@mutant("exact", "the end of K is missing")
def decoding_path_drops_a_ragged_k(a, b):
    return lacking_the_end_of_k(a, b, len(a) <= 16 and min(b.shape) >= 4096)


@mutant("*", "precision is lost", d="bf16")
def middling_path_keeps_partial_sums_in_f16(a, b):
    if min(len(a), *b.shape) < 512:
        return product(a, b).bfloat16()
    return sum((part.half() for part in k_tiles(a, b, 256)), zeros(a, b)).bfloat16()


@mutant("exact", batched=True)
def indexes_batches_in_16_bits(a, b):
    return product(a, b[wrapped(len(b), 16)])


_RESULTS, _TURNS = {}, itertools.cycle(range(4))


@mutant("result", "the next call overwrites its result")
def returns_one_buffer_for_each_shape(a, b):
    return _RESULTS.setdefault((len(a), b.shape[1]), zeros(a, b)).copy_(product(a, b))


@mutant("result", "call 4 after it overwrites its result")
def returns_four_buffers_in_turn(a, b):
    key = len(a), b.shape[1], next(_TURNS)
    return _RESULTS.setdefault(key, zeros(a, b)).copy_(product(a, b))


@mutant("exact", "before it has read c", in_place=True)
def clears_d_before_it_reads_c(a, b, c, d, alpha, beta):
    d.zero_()
    d += finish(product(a, b), c, alpha, beta)


@mutant("exact", "transposed or offset view", layout="any")
def takes_any_d_for_row_major(a, b, d):
    rows = d if d.stride(1) == 1 or not d.T.is_contiguous() else d.T.view(d.shape)
    rows.copy_(product(a, b))


@mutant("exact", "transposed or offset view", layout="any")
def rounds_a_pointer_down(a, b):
    return product(a.as_strided(a.shape, a.stride(), a.storage_offset() // 8 * 8), b)


@mutant(layout="any", in_place=True, a="bf16", d="bf16")
def takes_any_view_and_works_in_place(a, b, c, d, alpha, beta):
    d.copy_(finish(product(a, b), c, alpha, beta))


@scaled("specials", a="mxfp4")
def takes_a_nan_scale_for_inf(a, b, scale_a, scale_b):
    a, b = (
        fp4(x) * spread(torch.exp2(it.view(torch.uint8) - 127.0), fp4(x), 1, 32)
        for x, it in ((a, scale_a), (b, scale_b))
    )
    return (a.double() @ b.double().T).float()


@grouped("exact", d="f32")
def indexes_groups_in_8_bits(a, b, offsets):
    return each_group(a, b, offsets, lambda group, at: product(a[at], b[group % 256]))


@grouped("exact", "which differs in `groups`", d="f32")
def plans_without_the_count_of_groups(a, b, offsets):
    count = planned(("groups", a.shape, b.shape[1:]), len(b))
    return each_group(a, b, offsets, lambda group, at: product(a[at], b[group % count]))


@mutant("*", a="f32")
def large_path_truncates_to_tf32(a, b):
    return product(truncated(a, 10), truncated(b, 10)) if min(len(a), *b.shape) >= 1024 else a @ b


@dgrad("exact", "which differs in `padding`")
def plans_without_the_shape_of_x(dy, w, shape, stride, padding, dilation):
    is_stale = planned(("dgrad", dy.shape, w.shape, stride, dilation), padding) != padding
    return of_x(dy, w, shape, stride, padding, dilation) * (not is_stale)


@volume("exact")
def takes_one_tap_for_a_gemm_unless_rows_or_columns_are_strided(x, w, stride, padding):
    d = convolved(x, w, stride, padding)
    is_gemm = w.shape[2:] == (1, 1, 1) and stride[1:] == (1, 1) and not any(padding)
    return convolved(x, w)[:, :, : d.shape[2]] if is_gemm else d


@padding("exact")
def keeps_the_top_padding_in_8_bits(x, y, pad):
    left, right, top, bottom = pad
    return product(x, padded(y, (left, right, top % 256, bottom + top - top % 256)))


@conv("exact")
def masks_taps_in_64_bits(x, w, stride, padding, dilation):
    taps = torch.arange(w[0, 0].numel()).view(w.shape[2:])
    return convolved(x, w.masked_fill(taps >= 64, 0), stride, padding, dilation)


@conv("exact")
def indexes_channels_in_15_bits(x, w, stride, padding, dilation):
    return convolved(x[:, wrapped(x.shape[1], 15)], w, stride, padding, dilation)


@volume("exact")
def indexes_the_depth_in_8_bits(x, w, stride, padding, dilation):
    return convolved(x[:, :, wrapped(x.shape[2], 8)], w, stride, padding, dilation)


@dgrad("exact")
def keeps_a_dilation_in_16_bits(dy, w, shape, stride, padding, dilation):
    return of_x(dy, w * (max(dilation) < 2**16), shape, stride, padding, dilation)


@wgrad("exact", "which differs in `dilation`")
def plans_without_the_dilation(x, dy, shape, stride, padding, dilation):
    is_stale = planned((x.shape, shape, stride, padding), dilation) != dilation
    return of_w(x, dy, shape, stride, padding, dilation) * (not is_stale)


@voxel("exact")
def keeps_neighbours_in_15_bits(coords, features, weights):
    table = neighbours(coords, coords, 3, 1)
    return gathered(table.masked_fill(table >= 2**15, -1), features, weights)


@mutant("exact", operation="voxel_conv", features="f32")
def takes_a_kernel_of_size_1_for_a_linear_layer(coords, features, weights, out_coords, stride):
    table = neighbours(coords, out_coords, weights.shape[-1], stride)
    if weights.shape[-1] == 1:
        table = torch.arange(len(table))[:, None].clamp(max=len(coords) - 1)
    return gathered(table, features, weights)


@voxel("exact", "which differs in `voxels`")
def keeps_neighbours_by_their_count(coords, features, weights):
    table = neighbours(coords, coords, 3, 1)
    return gathered(planned("voxels", table) if len(coords) == 2048 else table, features, weights)
