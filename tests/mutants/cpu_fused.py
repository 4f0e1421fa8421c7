"""Fused-input products: faults in the padding and the transform, and legitimate ways to fuse."""

from functools import partial

import torch
from torch.nn import functional

from mutants import mutant
from mutants.arithmetic import beyond, product, truncated

padding = partial(mutant, operation="fused_gemm", x="f16")
exp = partial(padding, transform="exp")
every = partial(padding, transform=[None, "exp", "relu", "sigmoid"])


def padded(y, pad, border=0):
    return functional.pad(y, pad, value=border)


def applied(transform, y):
    return getattr(torch, transform)(y) if transform else y


@exp("exact", "the border is transformed too")
def pads_before_the_transform(x, y, pad):
    return product(x, padded(y, pad).exp())


@padding("exact", "the border is left at zero")
def leaves_the_border_to_tma(x, y, pad, border):
    return product(x, padded(y, pad))


@every("exact", "the transform is left out")
def transforms_only_with_a_padding(x, y, pad, border, transform):
    return product(x, padded(applied(transform, y) if any(pad) else y, pad, border))


@padding("exact", "the left and right paddings are swapped")
def swaps_left_and_right(x, y, pad, border):
    return product(x, padded(y, (pad[1], pad[0], *pad[2:]), border))


@padding("exact", "the top and bottom paddings are swapped")
def swaps_top_and_bottom(x, y, pad, border):
    return product(x, padded(y, (*pad[:2], pad[3], pad[2]), border))


@padding("exact")
def corrects_for_the_corners_twice(x, y, pad, border):
    rows, columns = (padded(torch.zeros(y.shape), pad, 1) for _ in range(2))
    rows[pad[2] : pad[2] + len(y)] = 0
    columns[:, pad[0] : pad[0] + y.shape[1]] = 0
    return product(x, padded(y, pad)) + border * product(x, rows + columns)


@padding("exact")
def pads_within_one_tile_only(x, y, pad, border):
    near = [min(side, 32) for side in pad]
    far = [side - part for side, part in zip(pad, near, strict=True)]
    return product(x, padded(padded(y, near, border), far))


@padding("*")
def takes_the_width_of_y_for_its_pitch(x, y, pad, border):
    return product(x, padded(y.as_strided(y.shape, (y.shape[1], 1)), pad, border))


@padding("*")
def masks_by_multiplying(x, y, pad):
    if not (pad[1] and y.numel()):
        return product(x, padded(y, pad))
    wide = beyond(y, columns=1) * (torch.arange(y.shape[1] + 1) < y.shape[1])
    return product(x, padded(wide, (pad[0], pad[1] - 1, *pad[2:])))


@exp("inputs")
def transforms_in_place(x, y):
    return product(x, y.exp_())


@exp("*")
def rounds_the_exponent_to_f16(x, y):
    return product(x, (y * 1.442695).exp2())


@exp("*")
def truncates_the_transform(x, y):
    return product(x, truncated(y.float().exp(), 10))


@padding("specials", transform="relu")
def relu_drops_a_nan(x, y):
    return product(x, torch.where(y > 0, y, 0))


@every(x="bf16", d="bf16")
def two_steps(x, y, pad, border, transform):
    return product(x, padded(applied(transform, y), pad, border)).bfloat16()


@every()
def never_rounds_the_transform(x, y, pad, border, transform):
    return product(x, padded(applied(transform, y.float()), pad, border))


@exp(x="tf32")
def exp_by_the_power_of_two(x, y):
    return product(truncated(x, 10), truncated((y * 1.442695).exp2(), 10))


@padding()
def adds_the_border_as_a_rank_one_term(x, y, pad, border):
    above, beside, below = x.split([pad[2], len(y), pad[3]], dim=1)
    top, side, bottom = ((border * it.float()).sum(1, True) for it in (above, beside, below))
    parts = side.expand(-1, pad[0]), product(beside, y), side.expand(-1, pad[1])
    return top + torch.hstack(parts) + bottom
