"""A tensor's elements, with their scales if its format has any."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.numerics.formats import WHOLE, Format, Values


@dataclass(frozen=True)
class Operand:
    values: Values
    scales: Values | None = None
    """One for each block of the last two extents."""
    block: tuple[int, int] = (1, 1)
    source: Values | None = None
    """What the subject is given, if it derives the values itself."""
    slack: Values | None = None
    """How far from each value that derivation may lead; None if it is exact."""
    zeros: Values | None = None
    """A zero point for each scale."""

    @classmethod
    def in_format(cls, format: Format, lines: Values, scales: Values | None) -> "Operand":
        return cls(lines, scales, (format.scale_lines, format.scale_vector))

    def mapped(self, change: Callable[[Values], Values]) -> "Operand":
        """With that change to its values, its scales and its zero points."""
        scales, zeros = (None if it is None else change(it) for it in (self.scales, self.zeros))
        return Operand(change(self.values), scales, self.block, zeros=zeros)

    def transposed(self) -> "Operand":
        return replace(self.mapped(np.matrix_transpose), block=self.block[::-1])

    @property
    def stored(self) -> Values:
        return self.values if self.source is None else self.source

    @property
    def element_scales(self) -> Values:
        """In the shape of the values."""
        if self.scales is None:
            return np.broadcast_to(1.0, self.values.shape)
        return self.spread(self.scales)

    @property
    def centred(self) -> Values:
        """The values less their zero points."""
        return self.values if self.zeros is None else self.values - self.spread(self.zeros)

    @property
    def scaled(self) -> Values:
        """The numbers that it stands for."""
        return self.values if self.scales is None else self.centred * self.element_scales

    def spread(self, by_block: Values) -> Values:
        """From one number for each block to one for each value."""
        if not self.values.flags.c_contiguous and self.values.mT.flags.c_contiguous:
            return self.transposed().spread(by_block.mT).mT  # NumPy is slow on mixed orders
        rows, columns = self.values.shape[-2:]
        down, across = map(min, self.block, (rows, columns))
        return by_block.repeat(down, -2).repeat(across, -1)[..., :rows, :columns]

    def sizes(self, least: float = 0) -> "Operand":
        """What errors are proportional to. A value that is not zero counts as at least `least`."""
        from pytest_cutlass.numerics.loops import converted, floor_sizes

        sizes = converted(floor_sizes, self.values, np.float64, float(least))[0]
        zeros = None if self.zeros is None else -np.abs(self.zeros)
        scales = None if self.scales is None else np.abs(self.scales)
        return replace(self, values=sizes, scales=scales, zeros=zeros)


def scales_shape(format: Format, lines: tuple[int, ...]) -> tuple[int, int, int]:
    """For [L, count, length] elements."""
    sides = zip(lines[1:], (format.scale_lines, format.scale_vector), strict=True)
    count, blocks = (1 if side == WHOLE else ceil_div(extent, side) for extent, side in sides)
    return lines[0], count, blocks


def block_maxima(format: Format, lines: Values) -> Values:
    """The largest value under each scale of a line, or NaN if there is one."""
    starts = np.arange(0, lines.shape[-1], format.scale_vector)
    return np.asarray(np.maximum.reduceat(lines, starts, axis=-1))
