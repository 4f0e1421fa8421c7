"""A tensor's elements, with their scales if its format has any."""

from dataclasses import dataclass

import numpy as np

from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.numerics.formats import Format, Values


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

    @classmethod
    def in_format(cls, format: Format, lines: Values, scales: Values | None) -> "Operand":
        return cls(lines, scales, (format.scale_lines, format.scale_vector))

    def transposed(self) -> "Operand":
        scales = None if self.scales is None else self.scales.mT
        return Operand(self.values.mT, scales, self.block[::-1])

    @property
    def stored(self) -> Values:
        return self.values if self.source is None else self.source

    @property
    def element_scales(self) -> Values:
        """In the shape of the values."""
        if self.scales is None:
            return np.broadcast_to(1.0, self.values.shape)
        rows, columns = self.values.shape[-2:]
        down, across = map(min, self.block, (rows, columns))
        return self.scales.repeat(down, -2).repeat(across, -1)[..., :rows, :columns]

    @property
    def scaled(self) -> Values:
        """The numbers that it stands for."""
        return self.values if self.scales is None else self.values * self.element_scales


def scales_shape(format: Format, lines: tuple[int, ...]) -> tuple[int, int, int]:
    """For [L, count, length] elements."""
    batch, count, length = lines
    return batch, ceil_div(count, format.scale_lines), ceil_div(length, format.scale_vector)


def block_maxima(format: Format, lines: Values) -> Values:
    """The largest value under each scale of a line, or NaN if there is one."""
    starts = np.arange(0, lines.shape[-1], format.scale_vector)
    return np.asarray(np.maximum.reduceat(lines, starts, axis=-1))
