"""The order and the roundings that fix every bit of a kernel's output."""

import enum
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_cutlass.numerics.bounds import Accumulator, Contract
from pytest_cutlass.numerics.formats import F32, Format, Values

Cuts = Mapping[tuple[int, ...], Sequence[int]]
"""For each (batch, row, column) of a tile whose K is split: the K tiles that start a new sum."""


class Narrowing(enum.Enum):
    """How a float32 operand becomes tf32."""

    NEAREST_EVEN = enum.auto()
    NEAREST_AWAY = enum.auto()
    TRUNCATED = enum.auto()

    def apply(self, values: Values, format: Format) -> Values:
        if not format.input_error:
            return values
        spacing = format.read_spacing(values)
        steps = values / spacing
        if self is Narrowing.NEAREST_EVEN:
            return np.asarray(np.rint(steps) * spacing)
        half = np.copysign(0.5, steps) if self is Narrowing.NEAREST_AWAY else 0
        return np.asarray(np.trunc(steps + half) * spacing)


class Residue(enum.Enum):
    """Where the zeros go that fill K up to whole tiles. They move the blocks' borders."""

    ZEROS_LAST = enum.auto()
    ZEROS_FIRST = enum.auto()
    ZEROS_END_FIRST_TILE = enum.auto()
    """The zeros end the first tile; if K is split, the first tile of its last part."""


class Walk(enum.Enum):
    """How K goes through the runs of a line, which are a convolution's taps."""

    RUN_BY_RUN = enum.auto()
    TILE_BY_TILE = enum.auto()
    """The first K tile of every run, then the second."""
    END_TO_END = enum.auto()
    """The runs are joined into one, with no zeros in between."""


class Scaling(enum.Enum):
    """Where f32 scales meet the sums."""

    TOGETHER = enum.auto()
    """Each K tile's sum is multiplied by the product of the two scales."""
    APART = enum.auto()
    """Each K tile's sum is multiplied by a's scale, and then by b's."""
    AT_THE_END = enum.auto()
    """The total is multiplied by b's scale, and then by a's."""


@dataclass(frozen=True)
class Summation:
    unit: Accumulator
    tile_k: int
    residue: Residue = Residue.ZEROS_LAST
    narrowing: Narrowing = Narrowing.NEAREST_EVEN
    confirmed: bool = False
    """Such kernels have matched the model on this kind of GPU, so a difference is a failure."""
    cuts: Cuts = field(default_factory=dict)
    tile: tuple[int, ...] = (2**62, 2**62)
    """The rows and columns of a tile that `cuts` names."""
    scaling: Scaling = Scaling.TOGETHER
    walk: Walk = Walk.RUN_BY_RUN
    dequantizers: Sequence[Callable[[Any], Values]] = ()
    """What the tensor cores get of the narrower `Operand`, in each way that it may be compiled."""

    def product(
        self,
        contract: Contract,
        a: Values,
        b: Values,
        cuts: Sequence[int] = (),
        scales: tuple[Values, Values] | None = None,
    ) -> Values:
        """Return the accumulators [M, N], from a [M, runs, length] and b [N, runs, length].

        The parts between `cuts` are summed apart, and then added in order in fp32. `scales` are
        [M, blocks] and [N, blocks], with a block for each K tile or one in all.
        """
        from pytest_cutlass.numerics.tensor_core import multiply

        first, second = (contract.widened(each) or each for each in (contract.a, contract.b))
        formats, last_part = (first, second), max(cuts, default=0) * self.tile_k
        rows, columns = map(self._as_read, (a, b), formats, [last_part] * 2)

        is_apart, at_the_end = self.scaling is Scaling.APART, self.scaling is Scaling.AT_THE_END

        def summed(first: int, stop: int) -> Values:
            part = slice(first * self.tile_k, stop * self.tile_k)
            if self.unit.format.is_integer:
                return rows[:, part] @ columns.T[part]
            return multiply(rows[:, part], columns.T[part], formats, self.unit)

        def scaled(first: int, stop: int) -> Values:
            assert scales is not None
            total = np.zeros((len(a), len(b)))
            for tile in range(first, stop):
                x, y, z = summed(tile, tile + 1), scales[0][:, tile, None], scales[1][:, tile]
                term = F32.round(x * y) * z if is_apart else x * F32.round(y * z)
                total = _add(term, total)
            return total

        total = np.zeros((len(a), len(b)))
        for tiles in itertools.pairwise([0, *cuts, rows.shape[1] // self.tile_k]):
            total = F32.round(total + (scaled if scales and not at_the_end else summed)(*tiles))
        if scales and at_the_end:
            return F32.round(F32.round(total * scales[1].T) * scales[0])
        return total

    def _as_read(self, lines: Values, format: Format, last_part: int) -> Values:
        if self.walk is Walk.END_TO_END:
            lines = lines.reshape(len(lines), 1, -1)
        length = lines.shape[-1]
        at = {
            Residue.ZEROS_LAST: length,
            Residue.ZEROS_FIRST: 0,
            Residue.ZEROS_END_FIRST_TILE: last_part + length % self.tile_k,
        }[self.residue]
        zeros = np.zeros((*lines.shape[:-1], -length % self.tile_k))
        filled = np.concatenate([lines[..., :at], zeros, lines[..., at:]], axis=-1)
        if self.walk is Walk.TILE_BY_TILE:
            filled = filled.reshape(*lines.shape[:2], -1, self.tile_k).swapaxes(1, 2)
        return self.narrowing.apply(filled.reshape(len(lines), -1), format)


def epilogues(
    product: Values, alpha: float, addend: Values, bias: Values | None = None
) -> Iterator[Values]:
    """Compute (alpha * product + bias) + addend in fp32. `addend` is beta * c, not yet rounded.

    The compiler may fuse either multiplication into the addition, or neither: one result for each.
    """
    scaled = alpha * product
    if bias is not None:
        firsts = (_add(each, bias) for each in (scaled, F32.round(scaled)))
        return (_add(x, y) for x in firsts for y in (addend, F32.round(addend)))
    pairs = (F32.round(scaled), addend), (scaled, F32.round(addend))
    return (_add(x, y) for x, y in (*pairs, (pairs[0][0], pairs[1][1])))


def _add(x: Values, y: Values) -> Values:
    """Add, rounding once to fp32. An inexact float64 sum is first made odd, so it is no tie."""
    total = x + y
    y_part = total - x
    lost = (x - (total - y_part)) + (y - y_part)
    even = (total.view(np.uint64) & np.uint64(1)) == 0
    odd = np.nextafter(total, np.copysign(np.inf, lost))
    return F32.round(np.where((lost != 0) & even, odd, total))
