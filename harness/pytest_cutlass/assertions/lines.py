"""A user's tensors as the lines of an operand, with their format and blocks read from them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.shapes import ceil_div, spell_extents
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import within
from pytest_cutlass.families.gemm.candidate import is_k_major
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.formats import E2M1, E4M3, FP8, U8, UE8M0, WHOLE, Format, Values
from pytest_cutlass.numerics.packing import unpack
from pytest_cutlass.numerics.types import parse_type
from pytest_cutlass.ops.scaled import swizzled_bytes, unswizzle_scales
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices

Index = Indices | slice
_CODES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_LEAST_VECTOR = 16  # no scale covers less of K


def format_of(name: str, tensor: Any) -> Format:
    if not isinstance(tensor, torch.Tensor):
        raise BadInput(f"{name} is a {type(tensor).__name__}, and not a torch tensor")
    if tensor.layout != torch.strided:
        raise BadInput(f"{name} is a {tensor.layout} tensor; call `.to_dense()` on it")
    with within(name):
        return UE8M0 if tensor.dtype == torch.float8_e8m0fnu else parse_type(str(tensor.dtype))


def values_of(tensor: Tensor, *index: Index, format: Format | None = None) -> Values:
    """A part of each matrix of [L, rows, columns], on the host. Narrow elements fill rows packed.

    NumPy converts them, since torch's threads would still spin while NumPy's multiply.
    """
    format = format or format_of("", tensor)
    codes = tensor.view(_CODES[tensor.element_size()])[:, *index].cpu()
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.asarray(unpack(codes, min(format.bits, 8)).numpy().view(format.dtype), np.float64)


def stacked(name: str, tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    """With one leading extent, which is 1 if all batches share it."""
    *leading, rows, columns = tensor.shape
    if math.prod(leading) == 1:
        return tensor.detach().reshape(1, rows, columns)
    try:
        return tensor.detach().expand(*batch, -1, -1).reshape(math.prod(batch), rows, columns)
    except RuntimeError:
        raise BadInput(f"{name} has the batches {leading}, and out has {list(batch)}") from None


@dataclass(frozen=True)
class Lines:
    """The rows of a, or the columns of b."""

    format: Format
    elements: Tensor
    """[L, lines, K], as they are stored."""
    scales: Tensor | None = None
    """[L, blocks of lines, blocks of K], and the zero points likewise."""
    zeros: Tensor | None = None
    block: tuple[int, int] = 1, 1

    @classmethod
    def read(
        cls, name: str, out: Tensor, tensor: Tensor, format: Format, scales: Any, zeros: Any
    ) -> Self:
        """`name` is "a" or "b". Raises `BadInput`."""
        batch, count = out.shape[:-2], out.shape[-2 if name == "a" else -1]
        is_turned = name == "b" and not _has_lines_first(tensor, format, scales, count)
        lines = cls(format, stacked(name, tensor.mT if is_turned else tensor, batch))
        if lines.elements.shape[1] != count:
            form = "[M, K]" if name == "a" else "[K, N]"
            advice = f"; did you mean {name}.mT?" * (lines.elements.shape[2] == count)
            shapes = f"{form} = {list(tensor.shape)}, and out is [M, N] = {list(out.shape)}"
            raise BadInput(f"{name} is {shapes}{advice}")
        if scales is None:
            if format.scale or zeros is not None:
                raise BadInput(
                    f"{format if format.scale else f'`zero_{name}`'} needs `scale_{name}`"
                )
            return lines
        with within(f"scale_{name}"):
            scales = lines._by_block(scales, name == "b", is_turned, batch)
            extents = zip((count, lines.length), scales.shape[1:], ("lines", "of K"), strict=True)
            down, along = (
                (1, format.scale_vector) if format.scale else (_block(*it) for it in extents)
            )
        if zeros is not None:
            with within(f"zero_{name}"):
                zeros = torch.as_tensor(zeros).double()
                zeros = lines._by_block(zeros, name == "b", is_turned, batch)
                if zeros.shape[1:] not in (scales.shape[1:], (1, 1)):
                    raise BadInput(f"it must be one number, or have the shape of scale_{name}")
                zeros = zeros.expand(-1, *scales.shape[1:])
        return replace(lines, scales=scales, zeros=zeros, block=(down, along))

    @property
    def length(self) -> int:
        return self.elements.shape[2] * 8 // min(self.format.bits, 8)

    def keys(self, name: str) -> dict[str, Any]:
        """Those with which a `@candidate` gets such tensors as its "a" or "b"."""
        if self.scales is None or self.format.scale:
            return {name: self.format}
        (lines, vector), scale = self.block, format_of(f"scale_{name}", self.scales)
        sides = 1 if lines == WHOLE else lines, vector
        block = spell_extents(sides if name == "a" else sides[::-1])
        if vector == WHOLE:
            block = "tensor" if lines == WHOLE else "row" if name == "a" else "column"
        keys = {name: self.format, f"scale_{name}": block, f"zero_{name}": self.zeros is not None}
        return keys | {"scale_type": formats.F32 if scale.bits > 32 else scale}

    def take(self, index: Index) -> Operand:
        """With the scales of each line apart."""
        blocks = np.arange(self.elements.shape[1])[index] // self.block[0]
        scales, zeros = (
            it if it is None else values_of(it, blocks) for it in (self.scales, self.zeros)
        )
        return Operand(
            values_of(self.elements, index, format=self.format),
            scales,
            (1, self.block[1]),
            zeros=zeros,
        )

    def _by_block(
        self, tensor: Tensor, is_b: bool, is_turned: bool, batch: tuple[int, ...]
    ) -> Tensor:
        """From one number, a vector, a matrix, or swizzled scales."""
        if not self.format.scale:
            matrix = tensor.reshape(-1, 1) if tensor.ndim < 2 else tensor.mT if is_b else tensor
            if (
                matrix.shape[-2:] == (1, count := self.elements.shape[1])
                and self.length < _LEAST_VECTOR * count
            ):
                matrix = matrix.mT  # one for each line, as a checkpoint has them
            return stacked("it", matrix, batch)
        shape = self.elements.shape[1], ceil_div(self.length, self.format.scale_vector)
        if tensor.ndim == 1 and len(tensor) == swizzled_bytes(*shape):
            tensor = unswizzle_scales(tensor, *shape)
        elif tensor.shape[-2:] == shape[::-1] and (is_turned or (is_b and shape[0] != shape[1])):
            tensor = tensor.mT
        if tensor.shape[-2:] != shape:
            forms = f"{list(shape)}, or swizzled as [{swizzled_bytes(*shape)}]"
            raise BadInput(f"those of {self.format} are {forms}, and not {list(tensor.shape)}")
        return stacked("it", tensor, batch)


def operand_format(name: str, tensor: Tensor, named: Any, scales: Any, others: Any) -> Format:
    """The one that is `named`, or else from the dtypes. `others` are the other operand's scales."""
    stored = format_of(name, tensor)
    if tensor.ndim < 2:
        raise BadInput(f"{name} has shape {list(tensor.shape)}; give a vector a second extent")
    scale = None if scales is None else format_of(f"scale_{name}", scales)
    if scale and scale.is_integer:
        raise BadInput(f"scale_{name} holds integers; for MX, view it as torch.float8_e8m0fnu")
    if named is not None:
        with within(f"{name}_type"):
            format = parse_type(str(named))
        if not (stored.bits <= 8 if format.bits <= 8 else stored.dtype_name == format.dtype_name):
            raise BadInput(f"{name} is a {tensor.dtype} tensor, which cannot hold {format}")
        return format
    if stored in (E2M1, U8) and scale in (E4M3, UE8M0):
        return formats.NVFP4 if scale == E4M3 else formats.MXFP4
    if stored == E2M1:
        raise BadInput(f"FP4 needs a `scale_{name}` of float8_e4m3fn or float8_e8m0fnu")
    if stored in FP8 and scale == UE8M0 and getattr(others, "dtype", None) == scales.dtype:
        (mx,) = (each for each in formats.MX if each.element == stored)
        return mx if scales.numel() * mx.scale_vector >= tensor.numel() else stored
    return stored


def _has_lines_first(b: Tensor, format: Format, scales: Any, columns: int) -> bool:
    """A packed or block-scaled b may be [N, K], as a candidate gets it."""
    if not is_k_major(format) or b.shape[-2] != columns:
        return False
    if b.shape[-1] != columns:
        return True
    has_scales_across = format.bits == 8 and getattr(scales, "shape", ())[-2:-1] not in (
        (),
        (columns,),
    )
    return b.stride(-1) == 1 and not has_scales_across


def _block(extent: int, count: int, name: str) -> int:
    """A power of two if one fits, as with 3 blocks for 300; or else an equal share."""
    if count == 1:
        return WHOLE
    least = ceil_div(extent, max(count, 1))
    for block in 2 ** (least - 1).bit_length(), least if least * count == extent else 0:
        if block and ceil_div(extent, block) == count:
            return int(block)
    raise BadInput(f"no size of block gives {count:,} scales along {extent:,} {name}")
