"""Prune, compress and decompress, on any torch device. The reference and `ops` both use this.

Everything works on codes: the bits of each element, as a signed integer of their width or a byte.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.numerics.formats import NVFP4, Bytes, Codes, Format
from pytest_cutlass.numerics.packing import pack, unpack
from pytest_cutlass.numerics.quantization import decode
from pytest_cutlass.numerics.sparsity import SPARSITY, SparseLayout, group_size
from pytest_cutlass.numerics.storage import pack_bits

_GROUPS_AT_ONCE = {"cpu": 2**17}  # fits the cache
_GROUPS_AT_ONCE_ELSEWHERE = 2**22  # amortises a kernel launch
_NIBBLE_BITS = 4
_FIRST_ONES = 0x4  # the nibble of the first two units, or of tf32's first element
_OVERFULL = 0xFF

# What each nibble selects, by the units in a group. A unit is an element, or a pair of FP4.
_SELECTS: dict[int, dict[int, tuple[int, ...]]] = {
    2: {_FIRST_ONES: (0,), 0xE: (1,)},
    4: {0: (0, 0), **{i + 4 * j: (i, j) for i, j in itertools.combinations(range(4), 2)}},
}


class Overfull(ValueError):
    """A group has too many values. `place` is its batch, its row and its first column."""

    def __init__(self, place: tuple[int, ...], group: int) -> None:
        super().__init__(place, group)
        self.place, self.group = place, group


def prune(codes: Tensor, format: Format, pairs: bool = False) -> Tensor:
    """Zero the smaller half of each group in [L, M, K]. Ties keep the earlier; NaN is the largest.

    Pairs, which a paired format always has, compare by their sums of squares.
    """
    pairs |= format.is_paired
    size = group_size(NVFP4 if pairs else format)
    count = size // 2 if pairs else size
    groups = _groups(codes, size).view(-1, count, size // count)
    pruned = groups.new_empty(groups.shape)
    for part in _parts(groups):
        units = groups[part]
        sizes = _squared_lengths(units, format) if pairs else _ranks(units[..., 0], format)
        beaten = torch.zeros(count, len(units), dtype=torch.uint8, device=units.device)
        for i, j in itertools.combinations(range(count), 2):
            later_wins = sizes[:, j] > sizes[:, i]
            beaten[i] += later_wins
            beaten[j] += ~later_wins
        torch.mul(units, (beaten < count // SPARSITY).T[..., None], out=pruned[part])
    return _ungrouped(pruned, codes.shape, size)


def compress(codes: Tensor, layout: SparseLayout) -> tuple[Tensor, Tensor]:
    """Compress [L, M, K] into values of the layout's `stored_shape` and metadata [L, bytes].

    -0 counts as zero. Raises `Overfull`.
    """
    (batch, m, k), groups = codes.shape, _units(_groups(codes, layout.group), layout.format)
    count, across = groups.shape[1], ceil_div(k, layout.group)
    empty = 0 if layout.has_null_nibbles and count == 4 else _FIRST_ONES
    by_mask = [_nibble(mask, count) if mask else empty for mask in range(2**count)]
    nibble_of = torch.tensor(by_mask, dtype=torch.uint8, device=codes.device)
    selected_by = _selections(count, codes.device)[nibble_of.long() % 16].clamp(min=0)
    stored = groups.new_empty(len(groups), count // SPARSITY)
    nibbles = nibble_of.new_empty(len(groups))
    for part in _parts(groups):
        is_value = (groups[part] & _magnitude_mask(layout.format)) != 0
        flags = is_value.view(torch.uint8)
        masks = sum((flags[:, i] << i for i in range(1, count)), flags[:, 0]).int()
        torch.index_select(nibble_of, 0, masks, out=nibbles[part])
        selected = _rows(selected_by, masks)
        torch.gather(groups[part] * is_value, 1, selected, out=stored[part])
    if len(nibbles) and nibbles.max() == _OVERFULL:
        *line, group = map(int, np.unravel_index(int(nibbles.argmax()), (batch, m, across)))
        raise Overfull((*line, group * layout.group), layout.group)

    values = stored.view(codes.dtype).view(batch, m, across * layout.group // SPARSITY)
    metadata = as_metadata(nibbles.view(batch, m, across), layout)
    return _resized(values, layout.stored_shape(codes.shape)), metadata


def as_metadata(nibbles: Tensor, layout: SparseLayout) -> Tensor:
    """Pack the groups' nibbles [L, M, groups] into metadata [L, bytes]."""
    batch, m, across = nibbles.shape
    extents = layout.extents((batch, m, across * layout.group))
    fill = 0 if layout.has_null_nibbles else _FIRST_ONES
    padded = _resized(nibbles, _padded_nibbles(extents), fill).reshape(extents)
    return pack(padded.permute(layout.order).flatten(1), _NIBBLE_BITS)


def as_nibbles(metadata: Tensor, shape: tuple[int, ...], layout: SparseLayout) -> Tensor:
    """The inverse of `as_metadata`, for a dense [L, M, K]."""
    (_, m, k), extents = shape, layout.extents(shape)
    in_memory = unpack(metadata, _NIBBLE_BITS).view([extents[axis] for axis in layout.order])
    padded = in_memory.permute(np.argsort(layout.order).tolist()).reshape(_padded_nibbles(extents))
    return padded[:, :m, : ceil_div(k, layout.group)]


def decompress(
    values: Tensor, metadata: Tensor, shape: tuple[int, ...], layout: SparseLayout
) -> Tensor:
    """The inverse of `compress`. Raises `ValueError` for metadata that it cannot have made."""
    (_, m, k), nibbles = shape, as_nibbles(metadata, shape, layout).flatten()
    stored = values[:, :m, : round_up(k, layout.group) // SPARSITY]
    stored = _units(stored.reshape(len(nibbles), layout.group // SPARSITY), layout.format)
    groups = stored.new_zeros(len(stored), stored.shape[1] * SPARSITY)
    selected_by = _selections(groups.shape[1], values.device)
    for part in _parts(groups):
        selected = _rows(selected_by, nibbles[part].int())
        is_lost = (nibbles[part, None] == 0) & (stored[part] != 0)
        if ((selected < 0) | is_lost).any():
            raise ValueError("the metadata is damaged, or was packed for another layout")
        groups[part].scatter_(1, selected, stored[part])
    return _ungrouped(groups.view(values.dtype), shape, layout.group)


def compressed_bytes(codes: Codes, layout: SparseLayout) -> tuple[Bytes, Bytes]:
    """Compress `codes`, and return the bytes of the values and the bytes of the metadata."""
    values, metadata = compress(torch.from_numpy(codes.view(f"i{codes.itemsize}")), layout)
    lines = (values if layout.row_major else values.mT).numpy().ravel()
    return pack_bits(lines.view(np.uint8), layout.format.bits), metadata.numpy().ravel()


def _nibble(mask: int, count: int) -> int:
    """Return the metadata nibble of a group whose nonzero units are the set bits of `mask`."""
    kept = [i for i in range(count) if mask >> i & 1]
    if len(kept) > count // SPARSITY:
        return _OVERFULL
    if len(kept) < count // SPARSITY:  # as in CUTLASS, a lone value goes with the last unit
        kept = [kept[0] % 3, 3]
    return next(nibble for nibble, units in _SELECTS[count].items() if units == tuple(kept))


def _selections(count: int, device: "torch.device") -> Tensor:
    """Return the units that each nibble selects, [16, stored units]; -1 for an invalid nibble."""
    nothing = (-1,) * (count // SPARSITY)
    return torch.tensor([_SELECTS[count].get(each, nothing) for each in range(16)], device=device)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """A GPU is slow to select short rows, so each row of small numbers is one element meanwhile."""
    whole = table.char().view(torch.int16 if table.shape[1] == 2 else torch.int8).flatten()
    return whole.index_select(0, indices).view(torch.int8).view(-1, table.shape[1]).long()


def _magnitude_mask(format: Format) -> int:
    """Return the mask of the bits that tell a unit from zero."""
    if format.is_integer:
        return -1
    element = (1 << format.bits - 1) - 1
    return element * 0x101 if format.is_paired else element


def _units(codes: Tensor, format: Format) -> Tensor:
    return codes.contiguous().view(torch.int16) if format.is_paired else codes


def _ranks(codes: Tensor, format: Format) -> Tensor:
    """Return integers that sort as the elements' magnitudes do."""
    return codes.short().abs() if format.is_integer else codes & _magnitude_mask(format)


def _squared_lengths(pairs: Tensor, format: Format) -> Tensor:
    if format.bits < 8:
        values = decode(pairs, format, torch.float64)
    else:
        values = pairs.view(getattr(torch, format.dtype_name)).double()
    squares, top = values.square_(), torch.finfo(torch.float64).max
    return (squares[..., 0] + squares[..., 1]).nan_to_num_(nan=top, posinf=top / 2)


def _groups(codes: Tensor, size: int) -> Tensor:
    """Reshape the codes to [groups, size]. Zeros fill the last group of each row."""
    batch, m, k = codes.shape
    return _resized(codes, (batch, m, round_up(k, size))).reshape(-1, size)


def _ungrouped(groups: Tensor, shape: tuple[int, ...], size: int) -> Tensor:
    batch, m, k = shape
    return groups.reshape(batch, m, round_up(k, size))[..., :k].contiguous()


def _parts(groups: Tensor) -> Iterator[slice]:
    step = _GROUPS_AT_ONCE.get(groups.device.type, _GROUPS_AT_ONCE_ELSEWHERE)
    return (slice(first, first + step) for first in range(0, len(groups), step))


def _padded_nibbles(extents: tuple[int, ...]) -> tuple[int, int, int]:
    return extents[0], math.prod(extents[1:5]), math.prod(extents[5:])


def _resized(matrices: Tensor, shape: tuple[int, int, int], fill: int = 0) -> Tensor:
    if matrices.shape == shape:
        return matrices
    padded = matrices.new_full(shape, fill)
    padded[:, : matrices.shape[1], : matrices.shape[2]] = matrices
    return padded
