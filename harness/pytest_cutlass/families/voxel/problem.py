"""Convolution over a sparse set of voxels, where the absent ones count as zero."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import MNK, parse_extents, round_up
from pytest_cutlass.core.terms import BadInput, Family, Level
from pytest_cutlass.core.values import Stride, between
from pytest_cutlass.families.voxel import sets
from pytest_cutlass.families.voxel.sets import ABSENT, Coords
from pytest_cutlass.numerics.bounds import Contract, ReductionLength
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.numerics.products import matmul
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.ops.voxel.abi import MOST_KERNEL_SIZE
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices, Pattern
from pytest_cutlass.oracle.problem import Choose, Edge, Tiling
from pytest_cutlass.oracle.product import Inputs, Product, Shapes, Storage, View

_MOST_SCENES = 1024


class Outputs(enum.StrEnum):
    """Which voxels make the target."""

    SAME = enum.auto()
    REACHED = enum.auto()
    MIXED = enum.auto()
    NONE = enum.auto()


class Geometry(NamedTuple):
    source: Coords
    target: Coords
    inputs: NDArray[np.intp]
    """[outputs, taps]: rows of the source, or `ABSENT`."""


@dataclass(frozen=True)
class VoxelConv(Product):
    """a is the features [N, Cin], and b the weights [Cout, Cin, k, k, k]."""

    operation: ClassVar[str] = "voxel_conv"
    families: ClassVar[tuple[Family, ...]] = (Family.VOXEL,)
    operand_names: ClassVar[tuple[str, str]] = ("features", "weights")
    settings: ClassVar[tuple[str, ...]] = ("stride", "outputs", "scenes")
    implicit_zeros: ClassVar[bool] = True

    voxels: str
    in_channels: int
    out_channels: int
    kernel_size: int
    stride: Stride = 1
    outputs: Outputs = Outputs.SAME
    scenes: Annotated[int, between(1, _MOST_SCENES)] = 1
    """Above 1, the voxels are dealt to so many, and have a batch index."""

    @classmethod
    def parse(cls, shape: str, **settings: Any) -> Self:
        voxels, star, weights = shape.partition("*")
        if not star:
            raise BadInput(
                f"{shape!r} is not of the form VOXELS*CINxCOUTxK, as 'shell*64x128x3' is"
            )
        in_channels, out_channels, size = parse_extents(weights, "CINxCOUTxK")
        return cls(sets.parse_set(voxels), in_channels, out_channels, size, **settings)

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        """Our backends take any channels, and get them in whole chunks too."""
        tk = tiling.tile.k
        chunks = replace(tiling, step=MNK(tiling.step.m, tk, tk))
        chunked = cls.edges_in_steps(chunks, ragged=Expect.ACCEPT)
        widths = ((16, 16), (8, 24), (4, 64), (24, 8), (64, 16), (72, 40))
        narrow = (cls("shell", *channels, 3) for channels in widths)
        batched = (
            cls("shell", 16, 16, 3, scenes=3),
            cls("600of2048", tk, 2 * tk, 3, 2, Outputs.REACHED, scenes=2),
            cls("extremes", 3, 5, 5, 2, Outputs.MIXED, scenes=2),
        )
        return [*chunked, *cls.edges_in_steps(tiling), *map(Edge, (*narrow, *batched))]

    @classmethod
    def edges_in_steps(cls, tiling: Tiling, ragged: Expect = Expect.REFUSE) -> list[Edge]:
        (tm, tn, tk), (_, sn, sk) = tiling.tile, tiling.step
        short_n, wave = tiling.short_of_a_tile.n, tm * (tiling.wave + 1) + 1
        reached, mixed = Outputs.REACHED, Outputs.MIXED
        edges = [
            # No voxels on either side; one; whole leaves; leaves far apart.
            Edge(cls("empty", sk, sn, 3), expect=Expect.EITHER),
            Edge(cls("empty", sk, sn, 3, outputs=mixed), expect=Expect.EITHER),
            Edge(cls("single", sk, sn, 3, outputs=Outputs.NONE), expect=Expect.EITHER),
            Edge(cls("single", sk, 2 * sn, 7, outputs=reached)),
            Edge(cls("full", 2 * tk, tn, 3)),
            Edge(cls("far", tk + sk, short_n, 3, outputs=reached), Options(ld_pad=1)),
            Edge(cls("extremes", sk, sn, 5, outputs=mixed), expect=Expect.EITHER),
            Edge(cls("extremes", sk, sn, 3, 2, mixed), expect=Expect.EITHER),
            # Each size with each stride, on counts either side of a tile.
            Edge(cls("shell", tk + sk, tn + sn, 3)),
            Edge(cls(f"{tm + 1}of4096", 2 * tk + sk, short_n, 3, 2, reached)),
            Edge(cls(f"{tm - 1}of2048", sk, tn + sn, 5)),
            Edge(cls("shell", tk + sk, 2 * sn, 5, 2, mixed), Options(ld_pad=2)),
            Edge(cls(f"{2 * tm}of{2**15}", sk, short_n, 7, outputs=mixed)),
            Edge(cls("full", tk + sk, sn, 7, 2, reached)),
            # No centre; only a centre; wider than a leaf; more than a wave, with few live taps.
            Edge(cls("shell", sk, sn, 2, 2, reached)),
            Edge(cls("far", tk, tn, 4)),
            Edge(cls("90of1024", tk, tn, 6, 3, reached)),
            Edge(cls(f"{tm}of1024", sk, sn, 1, 3, mixed)),
            Edge(cls("40of512", sk, sn, 9)),
            Edge(cls(f"{wave}of{16 * wave}", sk, sn, 3, outputs=mixed)),
        ]
        halves = (sk // 2, 0), (0, sn // 2)
        between_steps = (cls("single", sk + dk, sn + dn, 3) for dk, dn in halves if dk or dn)
        return [
            *(_as_offered(edge, tiling) for edge in edges),
            *(Edge(problem, expect=ragged) for problem in between_steps),
        ]

    @classmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        size = tiling.drawn_setting("kernel_size", (1, 2, 3, 4, 5, 7), choose)
        stride = tiling.drawn_setting("stride", (1, 2, 3), choose)
        count = tiling.drawn_extent(0, 2, choose)
        usual = [Outputs.SAME, Outputs.MIXED]
        if size < 5:
            usual.append(Outputs.REACHED)
        outputs = tiling.drawn_setting("outputs", usual, choose)
        out_channels, in_channels = (tiling.drawn_extent(axis, 2, choose) for axis in (1, 2))
        sites = count * 2 ** choose(7)
        return cls(f"{count}of{sites}", in_channels, out_channels, size, stride, outputs)

    @classmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        voxels = f"{2**16}of{2**18}" if on_gpu else f"{2**11}of{2**13}"
        return [(Level.SMOKE, cls(voxels, round_up(64, step.k), round_up(128, step.n), 3))]

    @classmethod
    def step_names(cls) -> tuple[str, ...]:
        return "", "Cout", "Cin"

    def changes(self, offered: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, Self]]:
        """Also other voxels, and as many."""
        count = sets.count_voxels(self.voxels)
        yield "voxels", replace(self, voxels=f"{count}of{3 * count + 1}")
        yield from super().changes(offered)

    @property
    def why_invalid(self) -> str:
        if not 1 <= self.kernel_size <= MOST_KERNEL_SIZE:
            return f"a kernel's size is from 1 to {MOST_KERNEL_SIZE}"
        if self.voxels == "extremes" and self.outputs is Outputs.REACHED:
            return "the outputs would lie outside int32's range"
        return ""

    @property
    def is_empty(self) -> bool:
        counts = sets.count_voxels(self.voxels), self.in_channels, self.out_channels
        return not all(counts) or self.outputs is Outputs.NONE

    @property
    def most_elements(self) -> int:
        taps = self.kernel_size**3
        widest = max(self.in_channels, self.out_channels, taps)
        return max(self._most_rows * widest, self.in_channels * self.out_channels * taps)

    @property
    def most_products(self) -> int:
        return self._most_rows * self.out_channels * self.reduction_length.products

    @property
    def _most_rows(self) -> int:
        """A bound on the voxels of the input and the output, which needs no geometry."""
        taps = self.kernel_size**3
        spread = taps // self.stride**3 + 1 if self.outputs is Outputs.REACHED else 1
        return sets.count_voxels(self.voxels) * spread + self.scenes

    @property
    def shape_id(self) -> str:
        return f"{self.voxels}-{self.in_channels}x{self.out_channels}x{self.kernel_size}"

    @property
    def geometry(self) -> Geometry:
        return _geometry(self.voxels, self.kernel_size, self.stride, self.outputs, self.scenes)

    @property
    def view(self) -> View:
        return View(1, *self.shapes.d)

    @property
    def shapes(self) -> Shapes:
        source, target, _ = self.geometry
        weights = self.out_channels, self.in_channels, *[self.kernel_size] * 3
        return Shapes((len(source), self.in_channels), weights, (len(target), self.out_channels))

    @property
    def reduction_length(self) -> ReductionLength:
        return ReductionLength(self.in_channels, runs=self.kernel_size**3)

    @property
    def flops(self) -> int:
        """Only of the pairs that exist."""
        pairs = int(np.count_nonzero(self.geometry.inputs != ABSENT))
        return 2 * pairs * self.in_channels * self.out_channels

    def storage(self, contract: Contract, step: MNK, options: Options) -> Storage:
        """Only the features have padded rows."""
        a, b, d = self.shapes
        return Storage(
            Strided.row_major(contract.a, a, step.k, options.ld_pad),
            Strided.row_major(contract.b, b),
            Strided.row_major(contract.c, d),
            Strided.row_major(contract.d, d),
        )

    def product(self, a: Operand, b: Operand) -> Values:
        x, w = _with_zero_row(a.values), self._by_tap(b.values)
        output, pairs = np.zeros(self.shapes.d), dict(_pairs(self))
        # The zeros matter only opposite a NaN or an Inf.
        for tap in np.flatnonzero(~np.isfinite(w).all(axis=(1, 2))).tolist():
            pairs[tap] = np.arange(len(output)), self.geometry.inputs[:, tap]
        for tap, (rows, inputs) in pairs.items():
            output[rows] += matmul(x[inputs], w[tap].T)
        return output

    def gradients(self, x: Values, w: Values, upstream: Values) -> tuple[Values, Values]:
        """The gradients of the features and of the weights, given that of the output."""
        w = self._by_tap(w)
        of_x, of_w = np.zeros(x.shape), np.zeros(w.shape)
        for tap, (rows, inputs) in _pairs(self).items():
            of_x[inputs] += matmul(dy := upstream[rows], w[tap])  # no input repeats within a tap
            of_w[tap] = matmul(dy.T, x[inputs])
        return of_x, np.moveaxis(of_w, 0, -1).reshape(self.shapes.b)

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        x, w = pattern.factors()
        # An absent input's index is often clamped to an end, and that row then multiplied by 0.
        if len(special := np.flatnonzero(~np.isfinite(x).all(axis=1))):
            x[[0, -1]] = x[special[[0, -1]]]
        return Operand(x), Operand(np.moveaxis(w[0], 0, -1).reshape(self.shapes.b))

    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        x, w = _with_zero_row(inputs.a.values), self._by_tap(inputs.b.values)
        return x[self.geometry.inputs[rows]], w[:, columns].swapaxes(0, 1)

    def known_mistakes(self, a: Operand, b: Operand) -> Iterator[tuple[str, Values]]:
        for cause, w in (
            ("the taps are flipped: this is a correlation", np.flip(b.values, (2, 3, 4))),
            ("the weights' axes are read as z, y, x: x comes first", b.values.swapaxes(2, 4)),
        ):
            yield cause, self.product(a, Operand(w))
        source, target, _ = self.geometry
        by_site, right = np.lexsort(target.T[::-1]), self.product(a, b)
        yield "the rows are sorted by coordinates: keep the caller's order", right[by_site]
        positive = Operand(a.values * (source >= 0).all(axis=1, keepdims=True))
        yield "inputs with a negative coordinate are lost", self.product(positive, b)

    def _by_tap(self, w: Values) -> Values:
        """[taps, Cout, Cin]."""
        return np.moveaxis(w.reshape(*w.shape[:2], self.kernel_size**3), -1, 0).copy()


def _as_offered(edge: Edge, tiling: Tiling) -> Edge:
    suits = all(getattr(edge.problem, name) in values for name, values in tiling.offered.items())
    return edge if suits else replace(edge, expect=Expect.REFUSE)


def _with_zero_row(x: Values) -> Values:
    """Which `ABSENT` indexes."""
    return np.pad(x, [(0, 1), (0, 0)])


@lru_cache(1)
def _pairs(problem: VoxelConv) -> Mapping[int, tuple[Indices, Indices]]:
    """For each tap that has any, the outputs and their inputs."""
    by_tap = problem.geometry.inputs.T
    outputs = (np.flatnonzero(inputs != ABSENT) for inputs in by_tap)
    return {tap: (rows, by_tap[tap, rows]) for tap, rows in enumerate(outputs) if len(rows)}


@lru_cache(4)
def _geometry(voxels: str, size: int, stride: int, outputs: Outputs, count: int) -> Geometry:
    source = sets.voxels(voxels)
    if count == 1:
        return _scene(source, size, stride, outputs)
    scenes = [_scene(each, size, stride, outputs) for each in sets.scenes(source, count)]
    sources, targets, tables = zip(*scenes, strict=True)
    firsts = np.cumsum([0, *map(len, sources[:-1])])
    inputs = [np.where(x == ABSENT, x, x + n) for x, n in zip(tables, firsts, strict=True)]
    return Geometry(sets.batched(sources), sets.batched(targets), np.concatenate(inputs))


def _scene(source: Coords, size: int, stride: int, outputs: Outputs) -> Geometry:
    target = source if outputs is Outputs.SAME else source[:0]
    if make := {Outputs.REACHED: sets.reached, Outputs.MIXED: sets.mixed}.get(outputs):
        target = make(source, size, stride)
    return Geometry(source, target, sets.neighbours(source, target, size, stride))
