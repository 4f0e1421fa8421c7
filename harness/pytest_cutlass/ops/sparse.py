"""Structured-sparse weights, as CUTLASS's sparse kernels take them."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral

import torch
from torch import Tensor

from pytest_cutlass.numerics import compression
from pytest_cutlass.numerics.formats import BF16, E4M3, E5M2, F16, S8, TF32, Format
from pytest_cutlass.numerics.sparsity import SM90_ATOM_COLUMNS, SPARSITY, SparseLayout
from pytest_cutlass.spelling import parse_target
from pytest_cutlass.terms import BadInput, Target

FORMATS: dict[torch.dtype, Format] = {
    getattr(torch, each.dtype_name): each for each in (F16, BF16, TF32, E4M3, E5M2, S8)
}
_CODES = {8: torch.int8, 16: torch.int16, 32: torch.int32}


@dataclass(frozen=True, eq=False)
class Compressed:
    """The two operands of a sparse kernel, and the layout that they were packed for."""

    values: Tensor
    """[..., M, K/2] in the weight's dtype, with any padding that the layout asks for."""
    metadata: Tensor
    """[..., bytes] of uint8."""
    shape: tuple[int, ...]
    """Of the dense weight."""
    _: KW_ONLY
    arch: str = "sm90"
    tile_k: int = SM90_ATOM_COLUMNS
    column_major: bool = False


def prune(weight: Tensor) -> Tensor:
    """A copy of `weight` [..., M, K] with the smaller half of each group along K set to zero.

    A group is 4 elements, or 2 of float32. Ties keep the earlier element, and NaN is the largest.
    """
    pruned = compression.prune(_codes(weight), FORMATS[weight.dtype])
    return pruned.view(weight.dtype).view(weight.shape)


def compress(
    weight: Tensor,
    arch: str = "sm90",
    *,
    tile_k: int = SM90_ATOM_COLUMNS,
    column_major: bool = False,
) -> Compressed:
    """Pack `weight` [..., M, K], which must be sparse already, on its own device.

    Args:
        weight: float16, bfloat16, float32, float8_e4m3fn, float8_e5m2 or int8. -0 is a zero.
        arch: The kernel's: "sm80", "sm90", "sm100" or "sm120".
        tile_k: The kernel's K tile. It matters only on sm90, and only below 128.
        column_major: The kernel takes a column-major operand. `weight` may have any strides.

    Raises:
        ValueError: A group has too many values. The message names the first.
    """
    codes = _codes(weight)
    layout = layout_for(weight.dtype, arch, tile_k, column_major)
    try:
        values, metadata = compression.compress(codes, layout)
    except compression.Overfull as error:
        batch, row, column = error.place
        index = [int(each) for each in torch.unravel_index(torch.tensor(batch), weight.shape[:-2])]
        raise ValueError(
            f"matrix {index}, "
            * bool(index)
            + f"row {row}, column {column}: more than {error.group // SPARSITY} of the"
            f" {error.group} elements from there are non-zero; prune the weight first"
        ) from None
    values = values.mT.contiguous().mT if column_major else values
    batches = weight.shape[:-2]
    return Compressed(
        values.view(weight.dtype).view(*batches, *values.shape[1:]),
        metadata.view(*batches, metadata.shape[1]),
        tuple(weight.shape),
        arch=layout.target.value,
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
    shape = _as_batch(dense)
    needed = list(layout.stored_shape(shape)), layout.metadata_bytes(shape), torch.uint8
    if (list(codes.shape), metadata.numel(), metadata.dtype) != needed:
        raise ValueError(
            f"a {list(dense)} weight packed for {layout.target} has values {needed[0][1:]} and"
            f" {needed[1]:,} of uint8 metadata; these are {list(values.shape)} and"
            f" {metadata.numel():,} of {metadata.dtype}"
        )
    return compression.decompress(codes, metadata, shape, layout).view(values.dtype).view(dense)


def layout_for(dtype: torch.dtype, arch: str, tile_k: int, column_major: bool) -> SparseLayout:
    """Raises `ValueError`."""
    try:
        target = parse_target(str(arch), architectures_only=True)
    except BadInput as error:
        raise ValueError(error) from None
    format = FORMATS[dtype]
    step = SparseLayout.tile_k_step(format)
    if target is Target.SM90 and (not isinstance(tile_k, Integral) or tile_k < 1 or tile_k % step):
        raise ValueError(f"sm90's K tile for {dtype} is a multiple of {step}, and not {tile_k!r}")
    return SparseLayout(format, target, tile_k, not column_major)


def _codes(weight: Tensor) -> Tensor:
    """[L, M, K]."""
    if not isinstance(weight, Tensor) or weight.layout != torch.strided:
        found = weight.layout if isinstance(weight, Tensor) else type(weight).__name__
        raise TypeError(f"expected a strided torch tensor, and got {found}")
    if weight.dtype not in FORMATS:
        valid = ", ".join(str(each).removeprefix("torch.") for each in FORMATS)
        raise TypeError(f"no sparse kernel takes {weight.dtype} (valid: {valid})")
    codes = weight.detach().resolve_neg().view(_CODES[FORMATS[weight.dtype].bits])
    return codes.reshape(_as_batch(tuple(weight.shape)))


def _as_batch(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2:
        raise ValueError(f"expected a matrix [..., M, K], and got shape {list(shape)}")
    return math.prod(shape[:-2]), *shape[-2:]
