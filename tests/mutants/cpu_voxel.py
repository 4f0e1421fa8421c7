"""Voxel convolutions: faults in finding the neighbours, and in the backward pass."""

import itertools
from functools import partial

import torch

from mutants import mutant

voxel = partial(mutant, operation="voxel_conv", features="f32", kernel_size=3)


def neighbours(coords, out_coords, size, stride, key=tuple, padding=None):
    """[outputs, taps], with -1 for an absent input."""
    rows = {key(site): row for row, site in enumerate(coords.tolist())}
    taps = torch.tensor(list(itertools.product(range(size), repeat=3)))
    sites = stride * out_coords.long()[:, None] + taps - (padding or (size - 1) // 2)
    found = [rows.get(key(site), -1) for site in zip(*sites.view(-1, 3).T.tolist(), strict=True)]
    return torch.tensor(found, dtype=torch.long).view(len(out_coords), len(taps))


def product(table, features, weights):
    with_zero_row = torch.nn.functional.pad(features, (0, 0, 0, 1))
    return torch.einsum("otc,dct->od", with_zero_row[table], weights.flatten(2))


def convolved(coords, features, weights, out_coords, stride=1, **how):
    table = neighbours(coords, out_coords, weights.shape[-1], stride, **how)
    return product(table, features, weights)


class Backward(torch.autograd.Function):
    """The identity, with another function in its backward pass."""

    @staticmethod
    def forward(context, tensor, function):
        context.function = function
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        return context.function(gradient), None


@voxel(kernel_size=(2, 3), differentiable=True)
def looks_up_a_dict(coords, features, weights, out_coords, stride):
    return convolved(coords, features, weights, out_coords, stride)


@voxel(features="f16", d="f16", multiple_of={"cin": 8, "cout": 16}, contiguous=True)
def is_submanifold(coords, features, weights):
    return convolved(coords, features.view(features.shape).float(), weights.float(), coords).half()


@voxel("exact", "the taps are flipped")
def flips_the_voxel_taps(coords, features, weights):
    return convolved(coords, features, weights.flip(2, 3, 4), coords)


@voxel("exact", "read as z, y, x")
def takes_z_for_x(coords, features, weights):
    return convolved(coords.flip(1), features, weights, coords.flip(1))


@voxel("exact", "the rows are sorted")
def sorts_the_voxels(coords, features, weights):
    return convolved(coords, features, weights, coords.unique(dim=0) if len(coords) else coords)


@voxel("exact", "negative coordinate")
def loses_negative_voxels(coords, features, weights):
    return convolved(coords, features * (coords >= 0).all(1, keepdim=True), weights, coords)


@voxel("exact")
def divides_towards_zero_for_the_leaf(coords, features, weights):
    def leaf_key(site):
        return tuple((int(each / 8), each & 7) for each in site)

    return convolved(coords, features, weights, coords, key=leaf_key)


@voxel("exact")
def packs_16_bits_an_axis(coords, features, weights):
    return convolved(coords, features, weights, coords, key=lambda s: tuple(c % 2**16 for c in s))


@voxel("exact")
def wraps_at_the_ends_of_int32(coords, features, weights):
    return convolved(coords, features, weights, coords, key=lambda s: tuple(c % 2**32 for c in s))


@voxel("exact", kernel_size=(3, 2))
def pads_an_even_kernel_too_much(coords, features, weights):
    return convolved(coords, features, weights, coords, padding=weights.shape[-1] // 2)


@voxel("exact")
def ignores_the_voxel_stride(coords, features, weights, out_coords, stride):
    return convolved(coords, features, weights, out_coords)


@voxel("exact", stride=(1, 4))
def gives_zeros_at_a_declared_stride(coords, features, weights, out_coords, stride):
    return convolved(coords, features, weights, out_coords, stride) * (stride != 4)


@voxel("exact")
def reads_row_0_for_an_absent_voxel(coords, features, weights):
    return product(neighbours(coords, coords, 3, 1).clamp(0), features, weights)


@voxel("exact")
def adds_a_little_to_unreached_voxels(coords, features, weights, out_coords):
    table = neighbours(coords, out_coords, 3, 1)
    output = product(table, features, weights)
    return output.where((table >= 0).any(1, keepdim=True), 1e-30)


@voxel("specials", "as it does through a mask that multiplies")
def masks_absent_voxels_by_multiplying(coords, features, weights):
    table = neighbours(coords, coords, 3, 1)
    rows = torch.cat([features, features.new_ones(1, features.shape[1])])[table.clamp(0)]
    return torch.einsum("otc,dct->od", rows * (table >= 0)[..., None], weights.flatten(2))


@voxel("gradients", "gradient of the weights", differentiable=True)
def flips_the_weights_gradient(coords, features, weights):
    weights = Backward.apply(weights, lambda gradient: gradient.flip(2, 3, 4))
    return convolved(coords, features, weights, coords)


@voxel("gradients", "gradient of the features", differentiable=True)
def narrows_the_upstream_gradient(coords, features, weights):
    output = convolved(coords, features, weights, coords)
    return Backward.apply(output, lambda gradient: gradient.bfloat16().float())


@voxel("completes", "its backward pass raised", differentiable=True)
def detaches_the_weights(coords, features, weights):
    return convolved(coords, features, weights.detach(), coords)
