"""Tiled images, and which of their bytes a span of tiles owns, found pixel by pixel."""

import enum
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.oracle.problem import Choose, one_of

Mask = NDArray[np.bool_]
Span = tuple[int, int]
"""The first tile, and the number of tiles."""


class ImageLayout(enum.StrEnum):
    CHANNELS_LAST = enum.auto()
    CHANNELS_FIRST = enum.auto()
    PER_TILE = enum.auto()
    """Channels last, with one entry a tile."""


@dataclass(frozen=True)
class Images:
    layout: ImageLayout
    cameras: int
    height: int
    width: int
    channels: tuple[int, ...]
    itemsize: int
    tile: int

    @classmethod
    def drawn(cls, layout: ImageLayout, choose: Choose) -> Self:
        cameras, height, width, tile = (1 + choose(most) for most in (4, 13, 13, 6))
        channels = tuple(one_of((1, 2, 3, 3, 4, 0), choose) for _ in range(choose(3)))
        return cls(layout, cameras, height, width, channels, 2 ** choose(4), tile)

    @property
    def channels_first(self) -> bool:
        return self.layout is ImageLayout.CHANNELS_FIRST

    @property
    def tile_size(self) -> int:
        """As the planner is to be told."""
        return 1 if self.layout is ImageLayout.PER_TILE else self.tile

    @property
    def shape(self) -> tuple[int, ...]:
        cameras, *plane = self._owners.shape
        if self.channels_first:
            return cameras, *self.channels, *plane
        return cameras, *plane, *self.channels

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.itemsize

    @cached_property
    def tiles(self) -> int:
        return int(self._owners.max()) + 1

    @cached_property
    def _owners(self) -> NDArray[np.int32]:
        """The number of each pixel's tile, as [cameras, height, width]; or of each entry's."""
        rows, columns = (len(range(0, each, self.tile)) for each in (self.height, self.width))
        numbers = np.arange(self.cameras * rows * columns, dtype=np.int32)
        grid = numbers.reshape(self.cameras, rows, columns)
        if self.layout is ImageLayout.PER_TILE:
            return grid
        return grid.repeat(self.tile, 1).repeat(self.tile, 2)[:, : self.height, : self.width]

    def masks(self, span: Span) -> tuple[Mask, Mask]:
        """Over the bytes: the span's own, and all from its first to its last pixel of a plane."""
        first, count = span
        owned = ((first <= self._owners) & (self._owners < first + count)).reshape(self.cameras, -1)
        after_first = np.logical_or.accumulate(owned, axis=1)
        before_last = np.logical_or.accumulate(owned[:, ::-1], axis=1)[:, ::-1]
        return self._bytes(owned), self._bytes(after_first & before_last)

    def _bytes(self, pixels: Mask) -> Mask:
        channels = math.prod(self.channels)
        planes, in_a_pixel = (channels, 1) if self.channels_first else (1, channels)
        return pixels.repeat(in_a_pixel * self.itemsize, axis=1).repeat(planes, axis=0).ravel()
