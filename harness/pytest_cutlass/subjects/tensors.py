"""Buffers as the typed, strided tensors that a Python subject takes."""

from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.numerics.storage import Strided


def dtype(format: Format) -> "torch.dtype":
    result: torch.dtype = getattr(torch, format.dtype_name)
    return result


def view(buffer: Tensor, where: Strided) -> Tensor:
    """Elements that are narrower than a byte stay packed along the last extent, as uint8."""
    bits = where.format.bits
    buffer = buffer[where.start * bits // 8 :]
    if bits >= 8:
        return buffer.view(dtype(where.format)).as_strided(where.shape, where.strides)
    (*lines, length), (*strides, _) = where.shape, where.strides
    return buffer.as_strided((*lines, length * bits // 8), (*(n * bits // 8 for n in strides), 1))
