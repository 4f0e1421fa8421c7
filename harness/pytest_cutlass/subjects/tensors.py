"""Buffers as the typed, strided tensors that a Python subject takes."""

from typing import TYPE_CHECKING

from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.numerics.storage import Strided

if TYPE_CHECKING:
    import torch


def dtype(format: Format) -> "torch.dtype":
    import torch

    result: torch.dtype = getattr(torch, format.dtype_name)
    return result


def view(buffer: "torch.Tensor", where: Strided) -> "torch.Tensor":
    return buffer.view(dtype(where.format)).as_strided(where.shape, where.strides)
