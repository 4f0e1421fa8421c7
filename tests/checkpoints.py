"""What the tests of `pytest-cutlass compress` share."""

import safetensors
import torch


def weight(*shape, dtype=torch.half):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 30).to(dtype)


def same(first, second):
    def bits(tensors):
        return {
            name: (each.dtype, each.shape, each.flatten().view(torch.uint8).tolist())
            for name, each in tensors.items()
        }

    return bits(first) == bits(second)


def notes_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()
