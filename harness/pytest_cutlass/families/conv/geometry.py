"""What a convolution and its gradients share: the extents, and which pixels each tap joins.

Forward, y [N, P, Q, K] comes from x [N, H, W, C] and w [K, R, S, C]. A gradient's problem is that
of its forward convolution, with another of the three as the output.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np

from pytest_cutlass.core.shapes import MNK, parse_extents, round_up, spell_extents
from pytest_cutlass.core.terms import BadInput, Family, Level
from pytest_cutlass.core.values import per_axis
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices, Shape
from pytest_cutlass.oracle.problem import Choose, Tiling
from pytest_cutlass.oracle.product import Product, Shapes, View

GEOMETRY = {"stride": 1, "padding": 0, "dilation": 1}
"""The settings with a number for each spatial axis, and the least of each."""
NOWHERE = -1
"""In place of a pixel, where a tap meets the padding or falls between strides."""
_WORKLOADS = {
    (2, True): ((32, 28, 28), 256),
    (3, True): ((4, 8, 28, 28), 128),
    (2, False): ((2, 28, 28), 64),
    (3, False): ((1, 8, 14, 14), 32),
}
"""Pixels and channels, by the rank and by whether the subject is on a GPU."""


class Tensors(NamedTuple):
    x: Shape
    w: Shape
    y: Shape


@dataclass(frozen=True)
class Conv(Product):
    families: ClassVar[tuple[Family, ...]] = (Family.CONV,)
    settings: ClassVar[tuple[str, ...]] = (*GEOMETRY, *Product.settings)
    implicit_zeros: ClassVar[bool] = True
    rank: ClassVar[int] = 2
    direction: ClassVar[str]
    """As CUTLASS names it."""
    roles: ClassVar[str]
    """Which of x, w and y are a, b and d."""
    channel_axes: ClassVar[tuple[int, int]]
    """Along which of the GEMM's M, N and K lie C and K."""

    image: Shape
    """N, (D,) H, W, C."""
    filters: Shape
    """K, (T,) R, S."""
    stride: Annotated[Shape, per_axis(1, rank=2)] = (1, 1)
    padding: Annotated[Shape, per_axis(0, rank=2)] = (0, 0)
    dilation: Annotated[Shape, per_axis(1, rank=2)] = (1, 1)

    @classmethod
    def parse(cls, shape: str, **settings: Any) -> Self:
        forms = "x".join(cls._letters("x").upper()), "x".join(cls._letters("w").upper()[:-1])
        image, star, filters = shape.partition("*")
        if not star:
            example = f"2{'x14' * cls.rank}x64*128{'x3' * cls.rank}"
            raise BadInput(f"{shape!r} is not of the form {'*'.join(forms)}, as {example!r} is")
        return cls(parse_extents(image, forms[0]), parse_extents(filters, forms[1]), **settings)

    @classmethod
    def of(cls, images: int, size: Shape, c: int, k: int, taps: Shape, **settings: Any) -> Self:
        """Sizes and settings may have a depth, which a 2-D convolution leaves out."""
        settings |= {name: settings[name][-cls.rank :] for name in settings.keys() & GEOMETRY}
        return cls((images, *size[-cls.rank :], c), (k, *taps[-cls.rank :]), **settings)

    @classmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        def each_axis(least: int, count: int) -> Shape:
            return tuple(least + choose(count) for _ in range(cls.rank))

        most, spare = (4, 16) if cls.rank == 2 else (3, 6)
        taps, stride = each_axis(1, most), each_axis(1, 3)
        padding, dilation = each_axis(0, most), each_axis(1, 3)
        least = cls.of(1, (1,) * cls.rank, 1, 1, taps, stride=stride, padding=padding)
        least = replace(least, dilation=dilation).under(tiling.fixed)
        size = [extent + choose(spare) for extent in least.image[1:-1]]
        k, c = (tiling.drawn_extent(axis, 2, choose) for axis in cls.channel_axes[::-1])
        return replace(least, image=(1 + choose(3), *size, c), filters=(k, *least.taps))

    @classmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        (images, *size), channels = _WORKLOADS[cls.rank, on_gpu]
        c, k = (round_up(channels, step[axis]) for axis in cls.channel_axes)
        return [(Level.SMOKE, cls.of(images, (*size,), c, k, (3, 3, 3), padding=(1, 1, 1)))]

    @classmethod
    def step_names(cls) -> tuple[str, ...]:
        names = dict(zip(cls.channel_axes, "CK", strict=True))
        return tuple(names.get(axis, "") for axis in range(3))

    def under(self, fixed: Mapping[str, Shape]) -> Self:
        """With those settings and that "filter", on an image that is large enough for them."""
        changed: dict[str, Any] = {name: fixed[name] for name in fixed.keys() & GEOMETRY}
        other = replace(self, filters=(self.filters[0], *fixed.get("filter", self.taps)), **changed)
        images, *size, channels = self.image
        return replace(other, image=(images, *map(max, size, other._least_size), channels))

    def changes(self, offered: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, Self]]:
        """Also more padding round a smaller image, which leaves y as it is."""
        yield from super().changes(offered)
        (images, *size, channels), more = self.image, tuple(each + 1 for each in self.padding)
        if min(size) > 2:
            smaller = images, *(each - 2 for each in size), channels
            yield "padding", replace(self, image=smaller, padding=more)

    @property
    def why_invalid(self) -> str:
        if 0 in self.taps:
            return "a filter has at least one row and one column"
        if min(self.output_size) < 1:
            return "the dilated filter is larger than the padded image"
        return ""

    @property
    def shape_id(self) -> str:
        return f"{spell_extents(self.image)}-{spell_extents(self.filters)}"

    @property
    def taps(self) -> Shape:
        return self.filters[1:]

    @property
    def output_size(self) -> Shape:
        """The size of one image of y."""
        axes = zip(self.image[1:-1], self._least_size, self.stride, strict=True)
        return tuple((size - least) // stride + 1 for size, least, stride in axes)

    @property
    def tensors(self) -> Tensors:
        """With channels last."""
        images, *_, channels = self.image
        y = images, *self.output_size, self.filters[0]
        return Tensors(self.image, (*self.filters, channels), y)

    @property
    def order(self) -> Shape:
        """For each axis in `shapes`, the one in `tensors`."""
        return tuple(range(self.rank + 2))

    @property
    def torch_order(self) -> Shape:
        """For each axis as torch has them, with channels second, the one in `shapes`."""
        return tuple(map(self.order.index, (0, self.rank + 1, *range(1, self.rank + 1))))

    @property
    def shapes(self) -> Shapes:
        tensors = (getattr(self.tensors, role) for role in self.roles)
        return Shapes(*(tuple(each[axis] for axis in self.order) for each in tensors))

    @property
    def index_names(self) -> str:
        return "".join(self._letters(self.roles[2])[axis] for axis in self.order)

    @property
    def view(self) -> View:
        *rows, columns = self.shapes.d
        return View(1, math.prod(rows), columns)

    @property
    def flops(self) -> int:
        """The zeros between a strided dy's pixels do not count."""
        return 2 * math.prod(self.tensors.y) * math.prod(self.tensors.w[1:])

    def known_mistakes(self, a: Operand, b: Operand) -> Iterator[tuple[str, Values]]:
        spatial = self.torch_order[2:]
        flip = partial(np.flip, axis=spatial)
        changes: dict[str, Callable[[Values], Values]] = {
            "the filter is flipped: torch's convolution is a cross-correlation": flip,
            "the taps are in another order: the first spatial axis is the slowest": lambda w: (
                np.moveaxis(w, spatial, spatial[::-1]).reshape(w.shape)
            ),
        }
        for cause, change in changes.items():
            if self.roles[1] == "w":
                yield cause, self.product(a, Operand(change(b.values)))
            else:
                yield cause, change(self.product(a, b))

    @classmethod
    def _letters(cls, role: str) -> str:
        letters = {"x": "ndhwc", "w": "ktrsc", "y": "nzpqk"}[role]
        return letters[0] + letters[-1 - cls.rank :]

    @property
    def _least_size(self) -> Shape:
        """The size of an image that gives one pixel of y. With much padding it is below 1."""
        axes = zip(self.taps, self.dilation, self.padding, strict=True)
        return tuple(dilation * (taps - 1) + 1 - 2 * padding for taps, dilation, padding in axes)

    def _per_axis(self, name: str, like: Indices) -> Indices:
        return np.reshape(getattr(self, name), (-1, *[1] * (like.ndim - 1)))

    def pixel_of_x(self, tap: Indices, pixel: Indices) -> Indices:
        """The one that a tap carries to a pixel of y. All are flat indices within an image."""
        taps, places = _unravelled(tap, self.taps, pixel, self.output_size)
        stride, padding, dilation = (self._per_axis(name, taps) for name in GEOMETRY)
        return _ravelled(places * stride + taps * dilation - padding, self.image[1:-1])

    def pixel_of_y(self, tap: Indices, pixel: Indices) -> Indices:
        """The one to which a tap carries a pixel of x."""
        taps, places = _unravelled(tap, self.taps, pixel, self.image[1:-1])
        stride, padding, dilation = (self._per_axis(name, taps) for name in GEOMETRY)
        steps, between = np.divmod(places + padding - taps * dilation, stride)
        return _ravelled(np.where(between, NOWHERE, steps), self.output_size)


def _unravelled(tap: Indices, taps: Shape, pixel: Indices, size: Shape) -> tuple[Indices, Indices]:
    """Each with one more extent in front, for the spatial axes."""
    rank = max(tap.ndim, pixel.ndim)

    def unravel(flat: Indices, extents: Shape) -> Indices:
        places = np.unravel_index(flat.ravel(), extents)  # NumPy 2.4 gets a long column wrong
        return np.reshape(places, (len(extents), *[1] * (rank - flat.ndim), *flat.shape))

    return unravel(tap, taps), unravel(pixel, size)


def _ravelled(places: Indices, size: Shape) -> Indices:
    flat, is_inside = np.zeros_like(places[0]), np.ones(places.shape[1:], bool)
    for along, extent in zip(places, size, strict=True):
        flat, is_inside = flat * extent + along, is_inside & (along >= 0) & (along < extent)
    return np.where(is_inside, flat, NOWHERE)
