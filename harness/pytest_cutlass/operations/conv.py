"""The 2-D forward convolution, as in `torch.nn.functional.conv2d` but with channels last."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from pytest_cutlass.numerics.bounds import Depth
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.numerics.storage import ceil_div, round_up
from pytest_cutlass.operations.operand import Operand
from pytest_cutlass.operations.patterns import Indices, Pattern
from pytest_cutlass.operations.problem import (
    MNK,
    Choose,
    Edge,
    Tiling,
    parse_extents,
    spell_extents,
)
from pytest_cutlass.operations.product import HUGE_ELEMENTS, Inputs, Product, Shapes, View
from pytest_cutlass.records import Expect, Options
from pytest_cutlass.terms import BadInput, Family, Level


@dataclass(frozen=True)
class Conv2d(Product):
    operation: ClassVar[str] = "conv2d"
    families: ClassVar[tuple[Family, ...]] = (Family.CONV,)
    operand_names: ClassVar[tuple[str, str]] = ("x", "w")
    settings: ClassVar[tuple[str, ...]] = ("stride", "padding", "dilation", *Product.settings)
    implicit_zeros: ClassVar[bool] = True
    outer_axis: ClassVar[int] = 0

    image: tuple[int, ...]
    """N, H, W, C."""
    filters: tuple[int, ...]
    """K, R, S."""
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0)
    dilation: tuple[int, ...] = (1, 1)

    @classmethod
    def parse(cls, shape: str, **settings: Any) -> Self:
        image, star, filters = shape.partition("*")
        if not star:
            raise BadInput(
                f"{shape!r} is not of the form NxHxWxC*KxRxS, as '2x14x14x64*128x3x3' is"
            )
        return cls(parse_extents(image, "NxHxWxC"), parse_extents(filters, "KxRxS"), **settings)

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        (tm, tn, tk), (_, sn, sk) = tiling.tile, tiling.step
        _, short_n, short_k = tiling.short_of_a_tile
        cm, cn = tiling.cluster
        wave_m, wave_n = tiling.past_one_wave
        c, k = tk + sk, tn + sn
        deep = ceil_div(2 * tiling.stages + 1, 9) * tk + sk
        same: dict[str, Any] = {"padding": (1, 1)}
        return [
            # Smaller than a tile; whole tiles; one pixel and one step either side.
            Edge(cls((1, 1, 1, sk), (sn, 1, 1))),
            Edge(cls((1, tm // 8, 8, tk), (2 * tn, 1, 1))),
            Edge(cls((1, 1, tm - 1, short_k), (short_n, 1, 3), padding=(0, 1), beta=1)),
            Edge(cls((1, tm + 1, 1, c), (k, 3, 1), padding=(1, 0), alpha=-2), Options(ld_pad=1)),
            # Odd tile counts under a cluster; K twice round the pipeline; more than one wave.
            Edge(cls((2 * cm + 1, tm // 8, 8, sk), ((2 * cn + 1) * tn, 3, 3), **same)),
            Edge(cls((2, 9, 11, deep), (k, 3, 3), alpha=2, beta=-1, **same)),
            Edge(
                cls((ceil_div(wave_m, tm), tm // 8, 8, sk), (wave_n, 1, 2), padding=(0, 1), beta=1)
            ),
            # Tiles that span images, with each setting unequal in its two directions.
            Edge(cls((3, 13, 18, c), (k, 3, 2), stride=(2, 3), padding=(1, 0), beta=2)),
            Edge(
                cls((2, 15, 12, c), (k, 2, 3), dilation=(3, 2), padding=(0, 2)), Options(ld_pad=2)
            ),
            Edge(cls((2, 5, 4, c), (sn, 5, 3), stride=(1, 2), dilation=(1, 2), padding=(5, 3))),
            Edge(cls((0, 5, 7, c), (k, 3, 3)), expect=Expect.EITHER),
            Edge(cls((1, 5, 7, c + sk // 2), (k, 3, 3)), expect=Expect.REFUSE),
            Edge(cls((1, 5, 7, c), (k + sn // 2, 3, 3)), expect=Expect.REFUSE),
        ]

    @classmethod
    def huge(cls, tiling: Tiling) -> Edge:
        image, period = (11, 16, tiling.tile.k + tiling.step.k), 3
        images = round_up(HUGE_ELEMENTS // math.prod(image), period)
        filters = round_up(image[-1] + 1, tiling.step.n), 3, 3
        problem = cls((images, *image), filters, padding=(1, 1), beta=1)
        return Edge(problem, Options(period=period), Expect.EITHER)

    @classmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        def pair(least: int, count: int) -> tuple[int, ...]:
            return least + choose(count), least + choose(count)

        taps, stride, padding, dilation = pair(1, 4), pair(1, 3), pair(0, 4), pair(1, 3)
        axes = zip(taps, padding, dilation, strict=True)
        sizes = [max(gap * (count - 1) + 1 - 2 * pad, 1) + choose(16) for count, pad, gap in axes]
        filters, channels = (tiling.drawn_extent(axis, 2, choose) for axis in (1, 2))
        return cls((1 + choose(3), *sizes, channels), (filters, *taps), stride, padding, dilation)

    @classmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        return [(Level.SMOKE, cls((32, 28, 28, 256), (256, 3, 3), padding=(1, 1)))]

    def with_outer(self, extent: int) -> Self:
        return replace(self, image=(extent, *self.image[1:]))

    @property
    def impossibility(self) -> str:
        if 0 in self.filters[1:]:
            return "a filter has at least one row and one column"
        if min(self._output_size) < 1:
            return "the dilated filter is larger than the padded image"
        return ""

    @property
    def shape_id(self) -> str:
        return f"{spell_extents(self.image)}-{spell_extents(self.filters)}"

    @property
    def shape_text(self) -> str:
        return self.shape_id.replace("-", "*")

    @property
    def view(self) -> View:
        return View(1, math.prod(self.shapes.d[:-1]), self.filters[0])

    @property
    def shapes(self) -> Shapes:
        batch, *_, channels = self.image
        output = (batch, *self._output_size, self.filters[0])
        return Shapes(self.image, (*self.filters, channels), output)

    @property
    def depth(self) -> Depth:
        return Depth(self.image[-1], runs=self.filters[1] * self.filters[2])

    def product(self, a: Operand, b: Operand) -> Values:
        padded = self._padded(a)
        (p, q), (u, v) = self._output_size, self.stride
        output = np.zeros(self.shapes.d)
        for r, s in np.ndindex(*self.filters[1:]):
            shifted = padded[:, r * self.dilation[0] :: u, s * self.dilation[1] :: v]
            output += np.tensordot(shifted[:, :p, :q], b.values[:, r, s], axes=(-1, -1))
        return output

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        x, w = pattern.factors()
        return Operand(x.reshape(self.image)), Operand(w[0].swapaxes(0, 1).reshape(self.shapes.b))

    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        image, p, q = np.unravel_index(rows[:, None], self.shapes.d[:-1])
        r, s = np.unravel_index(np.arange(self.depth.runs), self.filters[1:])
        h, w = p * self.stride[0] + r * self.dilation[0], q * self.stride[1] + s * self.dilation[1]
        return self._padded(inputs.a)[image, h, w], inputs.b.values[columns][:, r, s]

    def _padded(self, x: Operand) -> Values:
        return np.pad(x.values, [(0, 0), *((pad, pad) for pad in self.padding), (0, 0)])

    @property
    def _output_size(self) -> tuple[int, ...]:
        axes = self.image[1:3], self.filters[1:], self.stride, self.padding, self.dilation
        return tuple(
            (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
            for size, taps, stride, padding, dilation in zip(*axes, strict=True)
        )
