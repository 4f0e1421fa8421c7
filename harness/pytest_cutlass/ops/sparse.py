"""Structured-sparse weights, as CUTLASS's sparse kernels take them.

Shapes are torch's own, so the last extent of packed FP4 counts bytes, of two elements each.
"""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral

import torch
from torch import Tensor

from pytest_cutlass.arch import ARCHITECTURES, parse_target
from pytest_cutlass.numerics import compression
from pytest_cutlass.numerics.formats import BF16, E4M3, E5M2, F16, NVFP4, S8, TF32, Format
from pytest_cutlass.numerics.packing import pack, unpack
from pytest_cutlass.numerics.sparsity import SPARSITY, Metadata, SparseLayout
from pytest_cutlass.ops.arguments import PACKED_FP4, listed, plain, value_errors

FORMATS: dict[torch.dtype, Format] = {
    getattr(torch, each.dtype_name): each for each in (F16, BF16, TF32, E4M3, E5M2, S8)
} | {PACKED_FP4: NVFP4}
_CODES = {8: torch.int8, 16: torch.int16, 32: torch.int32}


@dataclass(frozen=True, eq=False)
class Compressed:
    """The two operands of a sparse kernel, and the layout that they were packed for."""

    values: Tensor
    """[..., M, K/2] in the weight's dtype, with any padding that the layout asks for."""
    metadata: Tensor
    """[..., bytes] of uint8."""
    shape: tuple[int, ...]
    """The dense weight's shape, as torch gives it: K counts bytes for packed FP4."""
    _: KW_ONLY
    arch: str
    tile_k: int | None = None
    """Required for sm90."""
    column_major: bool = False


def prune(weight: Tensor, *, pairs: bool = False) -> Tensor:
    """A copy of `weight` [..., M, K] with the smaller half of each group along K set to zero.

    A group is 4 elements, or 2 of float32. Ties keep the earlier element, and NaN is the largest.
    With `pairs`, and always for packed FP4, a group is 4 adjacent pairs, and the 2 with the larger
    sums of squares stay. That is the pattern of a sparse FP4 kernel.
    """
    pruned = compression.prune(_codes(weight), FORMATS[weight.dtype], bool(pairs))
    return _from_codes(pruned, weight.dtype).view(weight.shape)


def compress(
    weight: Tensor, arch: str, *, tile_k: int | None = None, column_major: bool = False
) -> Compressed:
    """Pack `weight` [..., M, K], which must be sparse already, on its own device.

    Args:
        weight: float16, bfloat16, float32, float8_e4m3fn, float8_e5m2, int8 or float4_e2m1fn_x2.
            -0 is a zero. FP4 keeps 2 of 4 pairs, and only a row-major sm100 or sm120 takes it.
        arch: The kernel's: "sm80", "sm89", "sm90", "sm100" or "sm120".
        tile_k: The kernel's K tile. Required for sm90, whose layout depends on it.
        column_major: The kernel takes a column-major operand. `weight` may have any strides.

    Raises:
        ValueError: A group has too many values. The message names the first; its column counts
            elements, for FP4 too.
    """
    codes = _codes(weight)
    layout = layout_for(weight.dtype, arch, tile_k, column_major)
    try:
        values, metadata = compression.compress(codes, layout)
    except compression.Overfull as error:
        batch, row, column = error.place
        index = [int(each) for each in torch.unravel_index(torch.tensor(batch), weight.shape[:-2])]
        byte, what = "", f"{error.group // SPARSITY} of the {error.group} elements"
        if layout.format.is_paired:
            byte, what = f" (byte {column // 2})", "2 of the 4 pairs"
        matrix = f"matrix {index}, " if index else ""
        raise ValueError(
            f"{matrix}row {row}, column {column}{byte}: more than {what} from there are non-zero;"
            " prune the weight first"
        ) from None
    values = _from_codes(values, weight.dtype)
    values = values.mT.contiguous().mT if column_major else values
    batches = weight.shape[:-2]
    return Compressed(
        values.view(*batches, *values.shape[1:]),
        metadata.view(*batches, metadata.shape[1]),
        tuple(weight.shape),
        arch=parse_target(str(arch)).value,
        tile_k=tile_k,
        column_major=column_major,
    )


def decompress(compressed: Compressed) -> Tensor:
    """The dense weight, with +0 wherever no value is stored.

    Raises:
        ValueError: The values or the metadata do not fit the shape and the layout.
    """
    values, metadata, dense = compressed.values, compressed.metadata, tuple(compressed.shape)
    codes = _codes(values)
    layout = layout_for(values.dtype, compressed.arch, compressed.tile_k, compressed.column_major)
    batch, m, k = _as_batch(dense)
    packing = elements_per_item(values.dtype)
    shape = batch, m, k * packing
    stored, size = layout.stored_shape(shape), layout.metadata_bytes(shape)
    if (codes.shape, metadata.numel(), metadata.dtype) != (stored, size, torch.uint8):
        raise ValueError(
            f"a {list(dense)} weight packed for {compressed.arch} has values"
            f" {[stored[1], stored[2] // packing]} and {size:,} of uint8 metadata; these are"
            f" {list(values.shape)} and {metadata.numel():,} of {metadata.dtype}"
        )
    codes = compression.decompress(codes, metadata, shape, layout)
    return _from_codes(codes, values.dtype).view(dense)


def layout_for(
    dtype: torch.dtype, arch: str, tile_k: int | None, column_major: bool
) -> SparseLayout:
    """Raises `ValueError`."""
    with value_errors():
        target = parse_target(str(arch), architectures_only=True)
    format, style = FORMATS[dtype], ARCHITECTURES[target].metadata
    if format.is_paired and style is not Metadata.SM100:
        others = (name for name, each in ARCHITECTURES.items() if each.metadata is Metadata.SM100)
        raise ValueError(f"{target} has no FP4 kernel; name {' or '.join(others)}")
    if style is None:
        raise ValueError(f"{target} has no sparse kernel here")
    if format.is_paired and column_major:
        raise ValueError("a sparse FP4 kernel takes only a row-major operand")
    if style is not Metadata.SM90:
        return SparseLayout(format, style, row_major=not column_major)
    if tile_k is None:
        raise ValueError("sm90's layout depends on the kernel's K tile: give `tile_k`")
    step = SparseLayout.tile_k_step(format)
    if not isinstance(tile_k, Integral) or tile_k < 1 or tile_k % step:
        raise ValueError(f"sm90's K tile for {dtype} is a multiple of {step}, and not {tile_k!r}")
    return SparseLayout(format, style, tile_k, not column_major)


def elements_per_item(dtype: torch.dtype) -> int:
    return 2 if dtype == PACKED_FP4 else 1


def _codes(weight: Tensor) -> Tensor:
    """[L, M, K], where K counts elements."""
    if (weight := plain(weight)).dtype not in FORMATS:
        message = f"no sparse kernel takes {weight.dtype} (valid: {listed(FORMATS)})"
        if weight.dtype == torch.uint8:
            message += f"; if it is packed FP4, pass its .view({PACKED_FP4})"
        raise TypeError(message)
    shape, bits = _as_batch(tuple(weight.shape)), FORMATS[weight.dtype].bits
    if weight.dtype == PACKED_FP4:
        return unpack(weight.view(torch.uint8).reshape(shape), bits)
    return weight.view(_CODES[bits]).reshape(shape)


def _from_codes(codes: Tensor, dtype: torch.dtype) -> Tensor:
    return (pack(codes, NVFP4.bits) if dtype == PACKED_FP4 else codes).view(dtype)


def _as_batch(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2:
        raise ValueError(f"expected a matrix [..., M, K], and got shape {list(shape)}")
    return math.prod(shape[:-2]), *shape[-2:]
