"""The order and the roundings that fix every bit of a kernel's output."""

import enum
from dataclasses import dataclass

import numpy as np

from pytest_cutlass.numerics.bounds import Accumulator, Contract
from pytest_cutlass.numerics.formats import F32, Format, Values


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


@dataclass(frozen=True)
class Summation:
    unit: Accumulator
    tile_k: int
    residue: Residue = Residue.ZEROS_LAST
    narrowing: Narrowing = Narrowing.NEAREST_EVEN
    confirmed: bool = False
    """Such kernels have matched the model on this kind of GPU, so a difference is a failure."""

    def product(self, contract: Contract, a: Values, b: Values) -> Values:
        """The accumulators [M, N], from a [M, runs, length] and b [N, runs, length]."""
        from pytest_cutlass.numerics.tensor_core import multiply

        rows, columns = self._as_read(a, contract.a), self._as_read(b, contract.b)
        return multiply(rows, columns.T, (contract.a, contract.b), self.unit)

    def _as_read(self, lines: Values, format: Format) -> Values:
        length = lines.shape[-1]
        at = {
            Residue.ZEROS_LAST: length,
            Residue.ZEROS_FIRST: 0,
            Residue.ZEROS_END_FIRST_TILE: length % self.tile_k,
        }[self.residue]
        zeros = np.zeros((*lines.shape[:-1], -length % self.tile_k))
        filled = np.concatenate([lines[..., :at], zeros, lines[..., at:]], axis=-1)
        return self.narrowing.apply(filled.reshape(len(lines), -1), format)


def epilogues(product: Values, alpha: float, addend: Values) -> list[Values]:
    """alpha * product + addend in fp32, where `addend` is beta * c, not yet rounded.

    The compiler may fuse either multiplication into the addition, or neither: one result for each.
    """
    scaled = alpha * product
    pairs = (F32.round(scaled), addend), (scaled, F32.round(addend))
    return [_add(x, y) for x, y in (*pairs, (pairs[0][0], pairs[1][1]))]


def _add(x: Values, y: Values) -> Values:
    """Rounded once to fp32. An inexact float64 sum is first made odd, so that it is no tie."""
    total = x + y
    y_part = total - x
    lost = (x - (total - y_part)) + (y - y_part)
    even = (total.view(np.uint64) & np.uint64(1)) == 0
    odd = np.nextafter(total, np.copysign(np.inf, lost))
    return F32.round(np.where((lost != 0) & even, odd, total))
