"""Convolutions in two or three dimensions, as in `torch.nn.functional`, and their gradients."""

import abc
import math
from dataclasses import make_dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from pytest_cutlass.core.values import per_axis
from pytest_cutlass.families.conv import edges
from pytest_cutlass.families.conv.geometry import GEOMETRY, Conv
from pytest_cutlass.numerics.bounds import ReductionLength
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.numerics.products import matmul
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Extents, Indices, Pattern, Shape
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.oracle.product import Inputs

_GATHERED = 2**19


class _OverTaps(Conv):
    """Each pixel of d sums a line of a's channels for each tap."""

    summed_axis: ClassVar[int]
    """The axis of w along which it sums."""

    @abc.abstractmethod
    def _source(self, tap: Indices, pixel: Indices) -> Indices:
        """The pixel of a that a tap brings to a pixel of d."""

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        return edges.over_taps(cls, tiling)

    @classmethod
    def huge(cls, tiling: Tiling) -> Edge:
        return edges.many_images(cls, tiling)

    @classmethod
    def other_huge(cls, tiling: Tiling) -> list[Edge]:
        return [edges.one_image(cls, tiling)]

    @property
    def outer_axis(self) -> int:
        """The images, or the rows of a lone one."""
        return int(self.image[0] == 1)

    def with_outer(self, extent: int) -> Self:
        images, size, *others = self.image
        if not self.outer_axis:
            return replace(self, image=(extent, size, *others))
        if self.roles[0] == "y":  # the least x that has so many rows of y
            extent = (extent - 1) * self.stride[0] + self._least_size[0]
        return replace(self, image=(images, extent, *others))

    @property
    def reduction_length(self) -> ReductionLength:
        return ReductionLength(self.shapes.a[-1], runs=math.prod(self.taps))

    def product(self, a: Operand, b: Operand) -> Values:
        source, pixels = _with_zeros(a.values, 1, self.rank), math.prod(self.shapes.d[1:-1])
        output, w = np.zeros(self.view[1:]), self._by_tap(b)
        for taps in _few_at_a_time(len(w), len(output) * source.shape[-1]):
            gathered = source.take(self._source(taps, np.arange(pixels)[:, None]), axis=1)
            lines = _joined(w[taps])
            output += matmul(gathered.reshape(len(output), lines.shape[1]), lines.T)
        return output.reshape(self.shapes.d)

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        a, (b,) = pattern.factors()
        w = np.moveaxis(b, (1, 2), (-1 - self.summed_axis, self.summed_axis))
        return Operand(a.reshape(self.shapes.a)), Operand(w.reshape(self.shapes.b))

    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        image, pixel = np.divmod(rows[:, None], math.prod(self.shapes.d[1:-1]))
        sources = self._source(np.arange(self.reduction_length.runs), pixel)
        a = _with_zeros(inputs.a.values, 1, self.rank)[image, sources]
        return a, self._by_tap(inputs.b)[:, columns].swapaxes(0, 1)

    def _by_tap(self, b: Operand) -> Values:
        """[taps, columns, length]."""
        w = b.values.reshape(self.filters[0], self.reduction_length.runs, self.image[-1])
        return np.moveaxis(w, (-1 - self.summed_axis, self.summed_axis), (1, 2))


class Conv2d(_OverTaps):
    operation: ClassVar[str] = "conv2d"
    operand_names: ClassVar[tuple[str, ...]] = ("x", "w")
    direction: ClassVar[str] = "Fprop"
    roles: ClassVar[str] = "xwy"
    channel_axes: ClassVar[tuple[int, int]] = (2, 1)
    summed_axis: ClassVar[int] = -1

    _source = Conv.pixel_of_x


class Conv2dDgrad(_OverTaps):
    operation: ClassVar[str] = "conv2d_dgrad"
    operand_names: ClassVar[tuple[str, ...]] = ("dy", "w")
    direction: ClassVar[str] = "Dgrad"
    roles: ClassVar[str] = "ywx"
    channel_axes: ClassVar[tuple[int, int]] = (1, 2)
    summed_axis: ClassVar[int] = 0

    _source = Conv.pixel_of_y


class Conv2dWgrad(Conv):
    """dw [R, S, C, K] from x [H, W, C, N] and dy [P, Q, K, N].

    In that order it looks to a pattern like a forward convolution, with dy for its filters and
    images for its channels. Only along the images does every tap pair the same places of a and b.
    """

    operation: ClassVar[str] = "conv2d_wgrad"
    operand_names: ClassVar[tuple[str, ...]] = ("x", "dy")
    direction: ClassVar[str] = "Wgrad"
    roles: ClassVar[str] = "xyw"
    channel_axes: ClassVar[tuple[int, int]] = (0, 1)

    @property
    def outer_axis(self) -> int:
        return -2

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        return edges.over_pixels(cls, tiling)

    @classmethod
    def huge(cls, tiling: Tiling) -> Edge:
        return edges.many_channels(cls, tiling)

    def with_outer(self, extent: int) -> Self:
        return replace(self, image=(*self.image[:-1], extent))

    @property
    def order(self) -> Shape:
        return *range(1, self.rank + 2), 0

    @property
    def reduction_length(self) -> ReductionLength:
        return ReductionLength(math.prod(self.tensors.y[:-1]))

    @property
    def extents(self) -> Extents:
        by_pixel = ReductionLength(self.image[0], math.prod(self.output_size))
        return replace(super().extents, reduction_length=by_pixel)

    def product(self, a: Operand, b: Operand) -> Values:
        source, dy = _with_zeros(a.values, 0, self.rank), self._by_pixel(b)
        columns, sums = _joined(dy).T, []
        for taps in _few_at_a_time(math.prod(self.taps), len(dy) * source[0].size):
            gathered = source.take(self.pixel_of_x(taps, np.arange(len(dy))[:, None]), axis=0)
            rows = len(taps) * source.shape[1]
            sums.append(matmul(_joined(gathered.reshape(len(dy), rows, dy.shape[2])), columns))
        return np.concatenate(sums).reshape(self.shapes.d)

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        x, dy = pattern.factors()
        return Operand(x.reshape(self.shapes.a)), Operand(dy.reshape(self.shapes.b))

    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        """One run, image by image."""
        tap, channel = np.divmod(rows[:, None], self.image[-1])
        dy = self._by_pixel(inputs.b)[:, columns]
        sources = self.pixel_of_x(tap, np.arange(len(dy)))
        x = _with_zeros(inputs.a.values, 0, self.rank)[sources, channel]
        return x.mT.reshape(len(rows), 1, -1), np.moveaxis(dy, 0, 2).reshape(len(columns), 1, -1)

    def _by_pixel(self, b: Operand) -> Values:
        return b.values.reshape(math.prod(self.output_size), *self.shapes.b[-2:])


def _in_3d(flat: type[Conv]) -> type[Conv]:
    """The same direction, with a depth in each setting."""
    settings = [
        (name, Annotated[Shape, per_axis(least, rank=3)], (least,) * 3)
        for name, least in GEOMETRY.items()
    ]
    facts = {"__module__": __name__, "rank": 3, "operation": flat.operation.replace("2d", "3d")}
    name = flat.__name__.replace("2d", "3d")
    return make_dataclass(name, settings, bases=(flat,), namespace=facts, frozen=True)


_IN_2D: list[type[Conv]] = [Conv2d, Conv2dDgrad, Conv2dWgrad]
Conv3d, Conv3dDgrad, Conv3dWgrad = map(_in_3d, _IN_2D)
CONVOLUTIONS = *_IN_2D, Conv3d, Conv3dDgrad, Conv3dWgrad


def _few_at_a_time(taps: int, elements_each: int) -> list[Indices]:
    """As many as gather about `_GATHERED` elements, or one."""
    count = max(_GATHERED // max(elements_each, 1), 1)
    return np.split(np.arange(taps), range(count, taps, count))


def _joined(values: Values) -> Values:
    """From [runs, lines, length] to [lines, runs * length]."""
    runs, lines, length = values.shape
    return values.swapaxes(0, 1).reshape(lines, runs * length)


def _with_zeros(values: Values, first: int, rank: int) -> Values:
    """The spatial axes, from `first` on, as one, with zeros at its end for `NOWHERE`."""
    before, after = values.shape[:first], values.shape[first + rank :]
    flat = values.reshape(*before, math.prod(values.shape[first : first + rank]), *after)
    return np.concatenate([flat, np.zeros((*before, 1, *after), flat.dtype)], axis=first)
