"""The kinds of weight in a checkpoint, and how each is packed and restored.

The structs are the record in a compressed file, which docs/compressing.md states.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated

import msgspec
import torch
from torch import Tensor

from pytest_cutlass.numerics.formats import MXFP4, NVFP4
from pytest_cutlass.numerics.packing import pack
from pytest_cutlass.numerics.sparsity import SPARSITY
from pytest_cutlass.ops import scaled, sparse
from pytest_cutlass.ops.arguments import PACKED_FP4
from pytest_cutlass.ops.tensor_files import DTYPES, FLOAT_TYPES, FP4_TYPES, SCALE_TYPES, Entry

Entries = dict[str, Entry]
Tensors = dict[str, Tensor]
Read = Callable[[str], Tensor]
Shape = tuple[int, ...]
"""M and K in elements, after a count of batches if there is one."""


_SPARSE_VECTORS = {each.name: each.scale_vector * SPARSITY for each in (NVFP4, MXFP4)}
_WRITTEN_SCALES = {"nvfp4": "F8_E4M3", "mxfp4": "U8"}
_LARGEST_SCALE_CODES = {"nvfp4": 0x7E, "mxfp4": 0xFE}
_MAGNITUDES = 0x77  # of the two elements in a byte


def _one_of(names: Iterable[str]) -> msgspec.Meta:
    return msgspec.Meta(pattern=f"^({'|'.join(names)})$")


class Plain(msgspec.Struct, frozen=True, tag_field="kind", omit_defaults=True):
    """A weight whose elements a kernel takes as they are. Other kinds override some steps."""

    dtype: str
    """The dtype in the dense file, as safetensors names it."""

    def companions(self, shape: Shape) -> Entries:
        """Return the dense file's other tensors that belong to the weight, such as its scales."""
        return {}

    def extras(self, shape: Shape) -> Entries:
        """Return the stored parts other than the values and the metadata, by their suffixes."""
        return {}

    def load(self, weight: Tensor, prune: bool) -> Tensor:
        """Check the weight, and convert it to the dtype in which it is pruned."""
        narrow = weight.to(dtype := DTYPES[self.dtype])
        if dtype == weight.dtype:
            return weight
        if _infinities(narrow) > _infinities(weight):
            raise ValueError(f"it has values that are too large for {dtype}")
        lost = (narrow == 0).logical_and_(weight)
        if prune and lost.any():  # a lost value matters only if pruning would have kept it
            ranks = torch.full_like(narrow, 2).masked_fill_(narrow == 0, 0).masked_fill_(lost, 1)
            lost = sparse.prune(ranks) == 1
        if lost.any():
            raise ValueError(f"it has values, such as {weight[lost][0]:.3g}, that are 0 in {dtype}")
        return narrow

    def encode(self, weight: Tensor, read: Read, rounding: str | None) -> tuple[Tensor, Tensors]:
        """Split a sparse weight into the elements to compress and the extras."""
        return weight, {}

    def decode(self, elements: Tensor, extras: Tensors) -> tuple[Tensor, Tensors]:
        """The inverse of `encode`, which gives the companions too."""
        return elements, {}


class Floats(Plain, frozen=True, tag="quantized"):
    """A floating-point weight that is quantised to FP4 as it is packed."""

    dtype: Annotated[str, _one_of(FLOAT_TYPES)]
    format: Annotated[str, _one_of(_SPARSE_VECTORS)]

    def extras(self, shape: Shape) -> Entries:
        scales = _swizzled_entry(_WRITTEN_SCALES[self.format], self.format, shape)
        return {"scales": scales, "global_scale": Entry.of("F32", ())}

    def load(self, weight: Tensor, prune: bool) -> Tensor:
        return _finite(weight)

    def encode(self, weight: Tensor, read: Read, rounding: str | None) -> tuple[Tensor, Tensors]:
        vector = _SPARSE_VECTORS[self.format]
        result = scaled.quantize(weight, self.format, scale_vector=vector, scale_rounding=rounding)
        may_overflow = _largest(weight) > torch.finfo(weight.dtype).max / 2
        if may_overflow and _infinities(scaled.dequantize(result, weight.dtype)):
            raise ValueError(f"{self.format} rounds its largest values past {weight.dtype}'s range")
        return result.values.view(PACKED_FP4), {
            "scales": scaled.swizzle_scales(result.scales),
            "global_scale": torch.as_tensor(result.global_scale, dtype=torch.float32),
        }

    def decode(self, elements: Tensor, extras: Tensors) -> tuple[Tensor, Tensors]:
        parts = elements, _unswizzled(extras["scales"], self.format, elements)
        quantized = scaled.Quantized(*parts, extras["global_scale"], format=self.format)
        # A stored value may have been rounded up past its type's range, and is still finite.
        largest = torch.finfo(dtype := DTYPES[self.dtype]).max
        return scaled.dequantize(quantized, dtype).clamp_(-largest, largest), {}


class Scales(msgspec.Struct, frozen=True):
    """A weight's block scales, as the dense file stores them."""

    name: str
    dtype: Annotated[str, _one_of(SCALE_TYPES)]
    format: Annotated[str, _one_of(_SPARSE_VECTORS)]
    vector: int
    requantized: bool

    def __post_init__(self) -> None:
        if _SPARSE_VECTORS[self.format] not in (self.vector, self.vector * SPARSITY):
            raise ValueError(f"{self.format} has no scale vector of {self.vector}")


class Fp4(Plain, frozen=True, tag="packed"):
    """A weight that is FP4 already, with two elements in a byte."""

    dtype: Annotated[str, _one_of(FP4_TYPES)]
    scales: Scales | None = None

    def companions(self, shape: Shape) -> Entries:
        if not (scales := self.scales):
            return {}
        return {scales.name: Entry.of(scales.dtype, (*shape[:-1], shape[-1] // scales.vector))}

    def extras(self, shape: Shape) -> Entries:
        if not (scales := self.scales):
            return {}
        return {"scales": _swizzled_entry(scales.dtype, scales.format, shape)}

    def load(self, weight: Tensor, prune: bool) -> Tensor:
        return weight.view(PACKED_FP4)

    def encode(self, weight: Tensor, read: Read, rounding: str | None) -> tuple[Tensor, Tensors]:
        if not (scales := self.scales):
            return weight, {}
        codes, vector = read(scales.name).view(torch.uint8), _SPARSE_VECTORS[scales.format]
        if (codes > _LARGEST_SCALE_CODES[scales.format]).any():
            raise ValueError(f"{scales.name} has a scale that is NaN or negative")
        if scales.requantized:
            quantized = scaled.Quantized(weight, codes, format=scales.format)
            exact = _finite(scaled.dequantize(quantized, torch.bfloat16))
            result = scaled.quantize(
                exact, scales.format, scale_vector=vector, global_scale=1.0, scale_rounding=rounding
            )
            weight, codes = result.values.view(PACKED_FP4), result.scales
        elif scales.vector != vector:
            codes = _merged(codes, weight, scales)
        return weight, {"scales": scaled.swizzle_scales(codes)}

    def decode(self, elements: Tensor, extras: Tensors) -> tuple[Tensor, Tensors]:
        if not (scales := self.scales):
            return elements, {}
        codes = _unswizzled(extras["scales"], scales.format, elements)
        copies = _SPARSE_VECTORS[scales.format] // scales.vector
        return elements, {scales.name: codes.repeat_interleave(copies, dim=-1)}


class Packed(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one weight was packed."""

    shape: Annotated[Shape, msgspec.Meta(min_length=2, max_length=3)]
    transposed: bool
    """The checkpoint had it as [K, M]."""
    arch: str
    tile_k: int
    fp4: Floats | Fp4 | None = None

    def __post_init__(self) -> None:
        if self.transposed and isinstance(self.fp4, Fp4):
            raise ValueError("packed FP4 is never transposed")


@dataclass(frozen=True)
class Weight:
    """One weight on its way between a dense file and a compressed one. Raises `ValueError`."""

    name: str
    packed: Packed
    kind: Plain

    def dense_entries(self) -> Entries:
        (*batches, m, k), dtype = self.packed.shape, self.kind.dtype
        matrix = (k, m) if self.packed.transposed else (m, k // 2 if dtype == "U8" else k)
        own = Entry.of(dtype, (*batches, *matrix))
        return {self.name: own, **self.kind.companions(self.packed.shape)}

    def packed_entries(self) -> Entries:
        layout = sparse.layout_for(self._elements, self.packed.arch, self.packed.tile_k, False)
        *batches, m, k = self.packed.shape
        _, rows, columns = layout.stored_shape((1, m, k))
        columns //= sparse.elements_per_item(self._elements)
        # As bytes, FP4 opens in any release of safetensors.
        dtype = "U8" if self.packed.fp4 else self.kind.dtype
        parts = {
            "values": Entry.of(dtype, (*batches, rows, columns)),
            "metadata": Entry.of("U8", (*batches, layout.metadata_bytes((1, m, k)))),
            **self.kind.extras(self.packed.shape),
        }
        return {self._part(suffix): entry for suffix, entry in parts.items()}

    def is_sparse(self, read: Read) -> bool:
        try:
            self._compress(self._loaded(read, prune=False))
        except ValueError:
            return False
        return True

    def pack(self, read: Read, prune: bool, rounding: str | None) -> Tensors:
        weight = self._loaded(read, prune)
        if prune:
            weight = sparse.prune(weight, pairs=bool(self.packed.fp4))
        elif self.packed.fp4:  # quantising could round an overfull group into shape
            self._compress(_pattern(weight))
        weight, extras = self.kind.encode(weight, read, rounding)
        result = self._compress(weight)
        parts = {"values": result.values, "metadata": result.metadata, **extras}
        return {self._part(suffix): tensor for suffix, tensor in parts.items()}

    def unpack(self, read: Read) -> Tensors:
        packed, (*lines, k) = self.packed, self.packed.shape
        values = read(self._part("values")).view(self._elements)
        shape = *lines, k // sparse.elements_per_item(self._elements)
        parts = values, read(self._part("metadata")), shape
        weight, companions = self.kind.decode(
            sparse.decompress(sparse.Compressed(*parts, arch=packed.arch, tile_k=packed.tile_k)),
            {suffix: read(self._part(suffix)) for suffix in self.kind.extras(packed.shape)},
        )
        return {self.name: weight.mT if packed.transposed else weight, **companions}

    def _loaded(self, read: Read, prune: bool) -> Tensor:
        """Load the weight with K as its last extent."""
        weight = read(self.name)
        return self.kind.load(weight.mT if self.packed.transposed else weight, prune)

    @property
    def _elements(self) -> torch.dtype:
        return PACKED_FP4 if self.packed.fp4 else DTYPES[self.kind.dtype]

    def _part(self, suffix: str) -> str:
        return f"{self.name}.{suffix}"

    def _compress(self, weight: Tensor) -> sparse.Compressed:
        try:
            return sparse.compress(weight, self.packed.arch, tile_k=self.packed.tile_k)
        except ValueError as error:
            where = str(error).partition(";")[0]
            if self.packed.transposed:
                where = f"in its transpose, {where}"
            advice = "--prune, --exclude, or --transpose if K is its first extent"
            if isinstance(self.kind, Fp4):
                advice = "--prune or --exclude"
            elif weight.dtype == torch.float32:
                advice += ", or --dtype f16 for 2:4 sparsity"
            raise ValueError(f"{where}; use {advice}") from None


def _merged(codes: Tensor, weight: Tensor, scales: Scales) -> Tensor:
    """Merge the scales of each two blocks into one. Raises if that would change a value."""
    lines, codes = codes.shape[:-1], codes.flatten(end_dim=-2)
    by_block = weight.view(torch.uint8).view(*codes.shape, scales.vector // 2)
    is_used = (by_block & _MAGNITUDES).amax(2) != 0
    first, second = codes[:, 0::2], codes[:, 1::2]
    if (clashes := is_used[:, 0::2] & is_used[:, 1::2] & (first != second)).any():
        vector = _SPARSE_VECTORS[scales.format]
        row, block = divmod(int(clashes.flatten().byte().argmax()), clashes.shape[1])
        raise ValueError(
            f"row {row}, column {block * vector}: the {vector} elements from there have two"
            f" scales, and a sparse kernel takes one; add --dtype {scales.format} to quantise"
            " again, which changes the values"
        )
    return torch.where(is_used[:, 1::2], second, first).view(*lines, first.shape[1])


def _pattern(weight: Tensor) -> Tensor:
    """Return packed FP4 that has its zeros where the weight does."""
    if weight.dtype == PACKED_FP4:
        return weight
    return pack((weight != 0).view(torch.uint8), NVFP4.bits).view(PACKED_FP4)


def _swizzled_entry(dtype: str, format: str, shape: Shape) -> Entry:
    *batches, m, k = shape
    blocks, rest = divmod(k, vector := _SPARSE_VECTORS[format])
    if rest:
        raise ValueError(f"its K of {k} is not whole blocks of {vector}; use --exclude")
    return Entry.of(dtype, (*batches, scaled.swizzled_bytes(m, blocks)))


def _unswizzled(swizzled: Tensor, format: str, elements: Tensor) -> Tensor:
    rows, blocks = elements.shape[-2], elements.shape[-1] * 2 // _SPARSE_VECTORS[format]
    return scaled.unswizzle_scales(swizzled.view(torch.uint8), rows, blocks)


def _finite(weight: Tensor) -> Tensor:
    if not math.isfinite(_largest(weight)):
        raise ValueError("it has NaN or Inf, which FP4 cannot hold")
    return weight


def _largest(weight: Tensor) -> float:
    """Return the largest magnitude, or NaN if the weight holds one."""
    return float(torch.stack(weight.aminmax()).abs().max()) if weight.numel() else 0


def _infinities(weight: Tensor) -> int:
    return int(weight.isinf().count_nonzero())
