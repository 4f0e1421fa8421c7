"""torch's convolutions as candidates: on a GPU, that is cuDNN.

pytest examples/test_torch_conv.py --cutlass-faults=examples/torch_conv_faults.toml
"""

import torch
from torch.nn import functional

from pytest_cutlass import candidate


@candidate("conv2d", x="f16", d="f16", memory_format="channels_last", multiple_of={"c": 8, "k": 8})
def conv2d(x, w, stride, padding, dilation):
    return functional.conv2d(x, w, None, stride, padding, dilation)


@candidate(
    "conv3d", x="bf16", d="bf16", memory_format="channels_last", multiple_of={"c": 8, "k": 8}
)
def conv3d(x, w, stride, padding, dilation):
    return functional.conv3d(x, w, None, stride, padding, dilation)


@candidate(
    "conv2d_dgrad", dy="f16", d="f16", memory_format="channels_last", multiple_of={"c": 8, "k": 8}
)
def input_gradient(dy, w, shape, stride, padding, dilation):
    return torch.nn.grad.conv2d_input(shape, w, dy, stride, padding, dilation)


@candidate("conv2d", x="f32", device="cpu", filter=3, padding=1)
def unfolded_3x3(x, w):
    columns = functional.unfold(x, 3, padding=1)
    return (w.flatten(1) @ columns).unflatten(2, x.shape[2:])
