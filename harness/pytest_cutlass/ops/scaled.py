"""Block-scaled tensors, as CUTLASS's NVFP4 and MX kernels take them."""

import contextlib
import math
import operator
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from numbers import Real

import torch
from torch import Tensor

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.numerics import quantization
from pytest_cutlass.numerics.formats import BLOCK_SCALED, NVFP4, Format, by_spelling
from pytest_cutlass.numerics.sparsity import SPARSITY
from pytest_cutlass.ops.arguments import PACKED_FP4, listed, named, plain, value_errors

_FORMATS = by_spelling(*BLOCK_SCALED)
_IS_OCP = {"cutlass": False, "ocp": True}
_FLOATS = torch.float32, torch.float16, torch.bfloat16

# An atom of scales is 128 rows by 4 blocks. Rows that are 32 apart lie side by side.
_BANDS, _BAND_ROWS, _ATOM_BLOCKS = 4, 32, 4
_ATOM_ROWS = _BANDS * _BAND_ROWS


@dataclass(frozen=True, eq=False)
class Quantized:
    """A block-scaled tensor [..., K]. A value is its element * its scale * `global_scale`."""

    values: Tensor
    """FP4 and FP6: uint8 [..., K * bits / 8], low bits first. MXFP8: float8 [..., K]."""
    scales: Tensor
    """[..., K / vector], not swizzled: float8_e4m3fn for NVFP4, and float8_e8m0fnu for MX."""
    global_scale: float | Tensor = 1.0
    _: KW_ONLY
    format: str | None = None
    """The format's name. It may be left out if the dtypes and the shapes fit only one format."""

    def __post_init__(self) -> None:
        if self.format is None:
            object.__setattr__(self, "format", _only_format(self.values, self.scales).name)


def quantize(
    tensor: Tensor,
    format: str = NVFP4.name,
    *,
    scale_vector: int | None = None,
    global_scale: float | Tensor | None = None,
    scale_rounding: str | None = None,
) -> Quantized:
    """Quantise `tensor` [..., K] in blocks along K, on its own device, as CUTLASS's epilogue does.

    Args:
        tensor: float32, float16 or bfloat16. A NaN makes its block's scale NaN.
        format: "nvfp4", "mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8" or "mxfp8_e5m2".
        scale_vector: The elements of a block: 16 for NVFP4 and 32 for MX by default, or twice
            that, which a sparse kernel takes for both of its operands.
        global_scale: Positive. By default 1 for MX, and for NVFP4 the largest finite magnitude
            over 6 * 448, as a 0-d float32 tensor.
        scale_rounding: For MX. "cutlass", the default, rounds a scale up, so that no element
            saturates. "ocp" follows the OCP specification, whose scale may be half of that.
    """
    tensor, chosen = _typed("the tensor", tensor, _FLOATS), _format(format)
    is_ocp = named("scale_rounding", scale_rounding or "cutlass", _IS_OCP)
    if is_ocp and chosen is NVFP4:
        raise ValueError('scale_rounding="ocp" is for the MX formats, and not for nvfp4')
    vectors = _vectors(chosen)
    if scale_vector is not None and scale_vector not in vectors:
        raise ValueError(
            f"{chosen} has a scale_vector of {vectors[0]}, or {vectors[1]} for a sparse kernel,"
            f" and not {scale_vector!r}"
        )
    vector = int(scale_vector or vectors[0])
    if not tensor.ndim or tensor.shape[-1] % vector:
        raise ValueError(
            f"the last extent must be whole blocks of {vector}, and the shape is"
            f" {list(tensor.shape)}; pad it with zeros"
        )
    (*lines, k), blocks = tensor.shape, tensor.reshape(-1, vector)
    if global_scale is None:
        global_scale = quantization.fitting_global_scale(blocks, chosen) if chosen is NVFP4 else 1.0
    factor = _factor(global_scale, tensor.device)
    values, scales = quantization.quantize(blocks, chosen, factor, is_ocp)
    return Quantized(
        values.view(*lines, k * chosen.bits // 8).view(_value_dtypes(chosen)[0]),
        scales.view(*lines, k // vector).view(_scale_dtypes(chosen)[0]),
        global_scale,
        format=chosen.name,
    )


def dequantize(quantized: Quantized, dtype: torch.dtype = torch.float32) -> Tensor:
    """The values [..., K], rounded once to `dtype`: float32, float16, bfloat16 or float64.

    The shapes give the scale vector. Either part may be uint8, and FP4 may be float4_e2m1fn_x2.
    """
    if not isinstance(quantized, Quantized):
        raise TypeError(f"expected a Quantized, and got {type(quantized).__name__}")
    if dtype not in (dtypes := (*_FLOATS, torch.float64)):
        raise TypeError(f"the result cannot be {dtype!r} (valid: {listed(dtypes)})")
    format, global_scale = _format(quantized.format), quantized.global_scale
    values = _typed(f"{format} values", quantized.values, _value_dtypes(format)).view(torch.uint8)
    scales = _typed(f"{format} scales", quantized.scales, _scale_dtypes(format)).view(torch.uint8)
    if values.device != scales.device:
        raise ValueError(f"the values are on {values.device}, and the scales on {scales.device}")
    vector = _vector_of(values.shape, scales.shape, format)
    is_one = not isinstance(global_scale, Tensor) and global_scale == 1
    factor = None if is_one else _factor(global_scale, values.device)
    values = values.reshape(-1, vector * format.bits // 8)
    blocks = quantization.dequantize(values, scales.flatten(), format, factor, dtype)
    return blocks.view(*scales.shape[:-1], scales.shape[-1] * vector)


def swizzle_scales(scales: Tensor) -> Tensor:
    """Reorder [..., rows, blocks] into the [..., bytes] that Blackwell reads, in the same dtype.

    Zeros pad the rows to a multiple of 128, and the blocks to one of 4.
    """
    codes = _scale_codes(scales)
    if codes.ndim < 2:
        raise ValueError(f"expected scales [..., rows, blocks], and got shape {list(codes.shape)}")
    *batches, rows, blocks = codes.shape
    down, across = ceil_div(rows, _ATOM_ROWS), ceil_div(blocks, _ATOM_BLOCKS)
    padded = codes.new_zeros(*batches, down * _ATOM_ROWS, across * _ATOM_BLOCKS)
    padded[..., :rows, :blocks] = codes
    atoms = padded.view(*batches, down, _BANDS, _BAND_ROWS, across, _ATOM_BLOCKS)
    return atoms.transpose(-4, -2).flatten(-5).view(scales.dtype)


def unswizzle_scales(swizzled: Tensor, rows: int, blocks: int) -> Tensor:
    """The inverse of `swizzle_scales`. The padding may hold anything."""
    codes, rows, blocks = _scale_codes(swizzled), operator.index(rows), operator.index(blocks)
    if rows < 0 or blocks < 0:
        raise ValueError(f"there cannot be {rows} rows of {blocks} blocks")
    if codes.shape[-1:] != (size := swizzled_bytes(rows, blocks),):
        raise ValueError(
            f"{rows} rows of {blocks} blocks are swizzled as [..., {size}], and the shape is"
            f" {list(codes.shape)}"
        )
    down, across = ceil_div(rows, _ATOM_ROWS), ceil_div(blocks, _ATOM_BLOCKS)
    atoms = codes.reshape(*codes.shape[:-1], down, across, _BAND_ROWS, _BANDS, _ATOM_BLOCKS)
    padded = atoms.transpose(-4, -2).flatten(-2).flatten(-4, -2)
    return padded[..., :rows, :blocks].contiguous().view(swizzled.dtype)


def swizzled_bytes(rows: int, blocks: int) -> int:
    return ceil_div(rows, _ATOM_ROWS) * ceil_div(blocks, _ATOM_BLOCKS) * _ATOM_ROWS * _ATOM_BLOCKS


def _only_format(values: Tensor, scales: Tensor) -> Format:
    """Infer the format, or raise. As bytes, dense MXFP4's scales look like sparse NVFP4's."""
    values, scales, fitting = plain(values), plain(scales), []
    for format in BLOCK_SCALED:
        if values.dtype in _value_dtypes(format) and scales.dtype in _scale_dtypes(format):
            with contextlib.suppress(ValueError):
                _vector_of(values.shape, scales.shape, format)
                fitting.append(format)
    if len(fitting) == 1:
        return fitting[0]
    found = f"fit {' and '.join(map(str, fitting))}" if fitting else "fit no format, unswizzled"
    raise ValueError(
        f"{values.dtype} values {list(values.shape)} with {scales.dtype} scales"
        f" {list(scales.shape)} {found}; give `format`"
    )


def _format(name: str | None) -> Format:
    with value_errors():
        return lookup("format", str(name), _FORMATS)


def _vectors(format: Format) -> tuple[int, int]:
    return format.scale_vector, format.scale_vector * SPARSITY


def _vector_of(values: torch.Size, scales: torch.Size, format: Format) -> int:
    vectors = _vectors(format)
    for vector in vectors:
        if scales and values == (*scales[:-1], scales[-1] * vector * format.bits // 8):
            return vector
    raise ValueError(
        f"{format} has values [..., K * {format.bits} / 8] and scales [..., K / {vectors[0]}] or"
        f" [..., K / {vectors[1]}], not swizzled; these are {list(values)} and {list(scales)}"
    )


def _value_dtypes(format: Format) -> tuple[torch.dtype, ...]:
    """Return the dtypes that the values may have. `quantize` gives the first."""
    if format.bits == 8:
        return getattr(torch, format.dtype_name), torch.uint8
    return (torch.uint8, PACKED_FP4) if format.bits == 4 else (torch.uint8,)


def _scale_dtypes(format: Format) -> tuple[torch.dtype, ...]:
    assert format.scale
    return getattr(torch, format.scale.dtype_name), torch.uint8


def _typed(what: str, tensor: Tensor, dtypes: Collection[torch.dtype]) -> Tensor:
    if (tensor := plain(tensor)).dtype not in dtypes:
        raise TypeError(f"{what} cannot be {tensor.dtype} (valid: {listed(dtypes)})")
    return tensor


def _scale_codes(scales: Tensor) -> Tensor:
    if (scales := plain(scales)).itemsize != 1:
        raise TypeError(f"a scale is one byte, and these are {scales.dtype}")
    return scales.view(torch.uint8)


def _factor(global_scale: float | Tensor, device: torch.device) -> Tensor:
    """Return the scale as a 0-d float64. One on a GPU is not checked: that would synchronise."""
    if isinstance(global_scale, Tensor):
        if global_scale.numel() != 1:
            raise ValueError(f"global_scale is one number, and not {list(global_scale.shape)}")
        if not global_scale.is_cpu:
            return global_scale.detach().reshape(()).to(device, torch.float64)
        global_scale = global_scale.item()
    if not isinstance(global_scale, Real):
        raise TypeError(f"global_scale is a number or a tensor, and not {global_scale!r}")
    if not 0 < global_scale < math.inf:
        raise ValueError(f"global_scale must be positive and finite, and is {global_scale}")
    return torch.full((), float(global_scale), dtype=torch.float64, device=device)
