"""Convolutions and their gradients: faults in finding the pixels, and legitimate ways to."""

from functools import partial

import torch
from torch.nn import functional, grad

from mutants import mutant
from mutants.arithmetic import rounded_away

conv = partial(mutant, operation="conv2d", x="f16")
volume = partial(mutant, operation="conv3d", x="bf16")
dgrad = partial(mutant, operation="conv2d_dgrad", dy="f16")
wgrad = partial(mutant, operation="conv2d_wgrad", x="f16")


def convolved(x, w, stride=1, padding=0, dilation=1):
    """In float64, for which torch has no fast algorithm with arithmetic of its own."""
    function = functional.conv2d if x.ndim == 4 else functional.conv3d
    return function(x.double(), w.double(), None, stride, padding, dilation).float()


def of_x(dy, w, shape, *geometry):
    function = grad.conv2d_input if dy.ndim == 4 else grad.conv3d_input
    return function(shape, w.double(), dy.double(), *geometry).float()


def of_w(x, dy, shape, *geometry):
    function = grad.conv2d_weight if x.ndim == 4 else grad.conv3d_weight
    return function(x.double(), shape, dy.double(), *geometry).float()


def padded(x, padding, **how):
    return functional.pad(x, [side for pad in padding[::-1] for side in (pad, pad)], **how)


def by_tap(x, w, stride, padding, dilation):
    """Each tap's share of the output."""
    x, (p, q) = padded(x, padding), convolved(x[:0], w, stride, padding, dilation).shape[2:]
    for r in range(w.shape[2]):
        for s in range(w.shape[3]):
            window = x[:, :, r * dilation[0] :: stride[0], s * dilation[1] :: stride[1]]
            yield torch.einsum("ncpq,kc->nkpq", window[..., :p, :q].float(), w[..., r, s].float())


@conv(d="f16", memory_format="channels_last")
def adds_tap_by_tap(x, w, c, alpha, beta, stride, padding, dilation):
    total = alpha * sum(by_tap(x, w, stride, padding, dilation))
    return (total + beta * c.float() if beta else total).half()


@conv(x="tf32", filter=3, padding=1, multiple_of={"c": 4, "k": 8}, contiguous=True)
def unfolds_a_3x3_filter(x, w, d):
    d.view(len(x), len(w), -1)[:] = w.view(len(w), -1) @ functional.unfold(x, 3, padding=1)


@volume(d="bf16")
def convolves_volumes(x, w, stride, padding, dilation):
    return convolved(x, w, stride, padding, dilation).bfloat16()


@dgrad(operation="conv3d_dgrad", memory_format=torch.channels_last_3d)
def scatters_dy(dy, w, shape, stride, padding, dilation):
    return of_x(dy, w, shape, stride, padding, dilation)


@wgrad(x="f32")
def adds_image_by_image(x, dy, d, stride, padding, dilation):
    d.zero_()
    for image, gradient in zip(x.split(4), dy.split(4), strict=True):
        d += of_w(image, gradient, d.shape, stride, padding, dilation)


@conv("exact", "the filter is flipped")
def flips_the_filter(x, w, padding):
    return convolved(x, w.flip(2, 3), 1, padding)


@volume("exact", "the taps are in another order")
def takes_depth_for_the_fastest_axis(x, w):
    return convolved(x, w.transpose(2, 4).reshape(w.shape))


@conv("exact", "the padding is not taken for zeros")
def clamps_to_the_border(x, w, padding):
    return convolved(padded(x.float(), padding, mode="replicate"), w)


@conv("exact", "the padding is not taken for zeros", contiguous=True)
def runs_into_the_next_row(x, w, padding):
    rows = padded(x, (padding[0], 0))
    line = functional.pad(rows.flatten(2), (padding[1], padding[1]))
    windows = line.unfold(2, x.shape[3] + 2 * padding[1], x.shape[3])
    return convolved(windows, w)


@volume("exact", "the padding is not taken for zeros")
def runs_into_the_next_volume(x, w, padding):
    around = x.roll(1, 0)[:, :, -1:], x, x.roll(-1, 0)[:, :, :1]
    joined = torch.cat(around, 2) if padding[0] == 1 else padded(x, (padding[0], 0, 0))
    return convolved(joined, w, 1, (0, *padding[1:]))


@conv("exact")
def centres_an_even_filter_one_pixel_late(x, w, padding):
    return convolved(padded(x, padding).roll(w.shape[3] % 2 - 1, 3), w)


@conv("exact")
def starts_a_stride_from_the_far_side(x, w, stride, padding):
    return convolved(x.flip(2, 3), w.flip(2, 3), stride, padding).flip(2, 3)


@conv("completes", "returned shape")
def counts_a_gap_after_the_last_dilated_tap(x, w, padding, dilation):
    y = convolved(x, w, 1, padding, dilation)
    return y[:, :, : y.shape[2] + 1 - dilation[0], : y.shape[3] + 1 - dilation[1]]


@conv("exact")
def drops_ragged_channels(x, w, padding):
    channels = x.shape[1] // 8 * 8 or x.shape[1]
    return convolved(x[:, :channels], w[:, :channels], 1, padding)


@conv("exact", "is missing")
def drops_the_last_tap(x, w, padding):
    return sum(list(by_tap(x, w, (1, 1), padding, (1, 1)))[:-1])


@conv("exact", "packed tensors are right", memory_format="channels_last")
def takes_pixels_for_packed(x, w):
    _, c, height, width = x.shape
    return convolved(x.as_strided(x.shape, (height * width * c, 1, width * c, c)), w)


@conv("*", "precision is lost", d="f16")
def rounds_after_each_tap(x, w, padding):
    return sum(each.half() for each in by_tap(x, w, (1, 1), padding, (1, 1)))


@conv("specials", "through a mask that multiplies")
def masks_the_padding_by_multiplying(x, w, padding):
    mask = padded(torch.ones_like(x), padding)
    return convolved(padded(x.float(), padding, mode="replicate") * mask, w)


@dgrad("exact", "the filter is flipped")
def dgrad_correlates_again(dy, w, shape, padding):
    return of_x(dy, w.flip(2, 3), shape, 1, padding)


@dgrad("exact", "never written")
def dgrad_leaves_pixels_that_no_tap_reaches(dy, w, d, stride, padding):
    reached = of_x(torch.ones_like(dy), torch.ones_like(w), d.shape, stride, padding) > 0
    d[reached] = of_x(dy, w, d.shape, stride, padding)[reached]


@wgrad("exact", "the filter is flipped")
def wgrad_flips_its_output(x, dy, shape, padding):
    return of_w(x, dy, shape, 1, padding).flip(2, 3)


@wgrad("exact", "the end of K is missing")
def wgrad_drops_the_last_image(x, dy, shape, padding):
    return of_w(x[:-1], dy[:-1], shape, 1, padding)


@wgrad("rounding", "ties are rounded away from zero", d="f16")
def wgrad_rounds_ties_away(x, dy, shape, padding):
    total = of_w(x, dy, shape, 1, padding)
    return torch.where(total.abs() < 2048, total, rounded_away(total, 10)).half()


@wgrad("*", "precision is lost")
def wgrad_keeps_each_images_sum_in_f16(x, dy, shape, padding):
    parts = (of_w(*pair, shape, 1, padding) for pair in zip(x.split(1), dy.split(1), strict=True))
    return sum(part.half().float() for part in parts)
