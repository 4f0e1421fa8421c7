"""What every operation provides, and what it is given to derive edge cases from."""

import abc
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

from pytest_cutlass.numerics.bounds import Addend, Depth
from pytest_cutlass.numerics.formats import Bytes, Values
from pytest_cutlass.numerics.storage import Strided, round_up
from pytest_cutlass.operations.patterns import Frame, Indices, Pattern
from pytest_cutlass.records import Expect, Options
from pytest_cutlass.terms import BadInput, Family

MAX_ELEMENTS = 2**28
"""In any one tensor. The reference holds several float64 copies."""
HUGE_ELEMENTS = 2**31 + 2**24
"""Well past where a 32-bit offset wraps."""

Choose = Callable[[int], int]
"""Picks a number below its argument. A smaller pick must make a simpler problem."""
SCALARS = (1, 0, -1, 2, 0.3, -1.7)


class MNK(NamedTuple):
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Tiling:
    """Where a subject's behaviour changes, seen as a GEMM."""

    tile: MNK
    step: MNK
    """Each extent must be a multiple of its step."""
    cluster: tuple[int, int]
    """Tiles along M and N that work together."""
    stages: int
    """No fewer than the pipeline has."""
    wave: int
    """No fewer tiles than run at once."""

    @property
    def short_of_a_tile(self) -> MNK:
        """One step less than a tile, unless the tile is one step."""
        return MNK(*(tile - step or step for tile, step in zip(self.tile, self.step, strict=True)))

    @property
    def past_one_wave(self) -> tuple[int, int]:
        """An M and an N of more than one wave: odd, unequal tile counts, the last tile short."""
        columns = math.isqrt(self.wave) | 1
        rows = max((self.wave // columns + 1) | 1, columns + 2)
        short = self.short_of_a_tile
        return (rows - 1) * self.tile.m + short.m, (columns - 1) * self.tile.n + short.n

    def drawn_extent(self, axis: int, tiles: int, choose: Choose) -> int:
        """Up to about that many tiles along M, N or K. Half are on a tile's border or just past."""
        tile, step = self.tile[axis], self.step[axis]
        extent = step * (1 + choose(max(tiles * tile // step, 1)))
        border = round_up(round_up(extent, tile), step)
        return (extent, extent, border, border + step)[choose(4)]


@dataclass(frozen=True)
class Scales:
    values: Values
    """[L, rows, blocks], where the rows are M for a and N for b."""
    vector: int
    """Elements along K in a block."""


@dataclass(frozen=True)
class Operand:
    values: Values
    scales: Scales | None = None


@dataclass(frozen=True)
class Inputs:
    a: Operand
    b: Operand
    c: Values | None
    """None where beta is 0: it must not be read then."""


class Shapes(NamedTuple):
    a: tuple[int, ...]
    b: tuple[int, ...]
    d: tuple[int, ...]


class View(NamedTuple):
    """d as the matrices of a GEMM."""

    batch: int
    rows: int
    columns: int


class Storage(NamedTuple):
    a: Strided
    b: Strided
    c: Strided
    d: Strided

    def encode(self, inputs: Inputs) -> dict[str, Bytes]:
        return {
            "a": self.a.encode(inputs.a.values),
            "b": self.b.encode(inputs.b.values),
            "c": self.c.encode(inputs.c),
        }


@dataclass(frozen=True, kw_only=True)
class Problem(abc.ABC):
    """d = alpha * (a . b) + beta * c, where each operation has its own product."""

    operation: ClassVar[str]
    family: ClassVar[Family]
    operand_names: ClassVar[tuple[str, str]] = ("a", "b")
    settings: ClassVar[tuple[str, ...]] = ("alpha", "beta")
    """The fields that a registry sets by name, beside the shape."""
    implicit_zeros: ClassVar[bool] = False
    """See `Frame`."""
    outer_axis: ClassVar[int]
    """Of a and of d: the axis along which a huge problem's data repeats."""

    alpha: float = 1
    beta: float = 0

    @classmethod
    @abc.abstractmethod
    def parse(cls, shape: str, **settings: Any) -> Self: ...

    @classmethod
    @abc.abstractmethod
    def edges(cls, tiling: Tiling) -> "list[Edge]":
        """The problems on which a subject with that tiling is most likely to go wrong."""

    @classmethod
    @abc.abstractmethod
    def huge(cls, tiling: Tiling) -> "Edge":
        """A problem with `HUGE_ELEMENTS` in a and in d, and the period of its data."""

    @classmethod
    @abc.abstractmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        """A problem of a few tiles that the subject must accept, with alpha 1 and beta 0."""

    @abc.abstractmethod
    def with_outer(self, extent: int) -> Self: ...

    @property
    @abc.abstractmethod
    def shape_id(self) -> str: ...

    @property
    def shape_text(self) -> str:
        """What `parse` reads."""
        return self.shape_id

    @property
    @abc.abstractmethod
    def view(self) -> View: ...

    @property
    @abc.abstractmethod
    def shapes(self) -> Shapes: ...

    @property
    @abc.abstractmethod
    def depth(self) -> Depth: ...

    @abc.abstractmethod
    def product(self, a: Operand, b: Operand) -> Values:
        """The CPU reference of a . b, in float64."""

    @abc.abstractmethod
    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        """The factors behind some rows and some columns of the view, each [count, runs, length]."""

    def addend(self, inputs: Inputs) -> Addend:
        return 0.0 if inputs.c is None else self.beta * inputs.c

    def magnitude(self, a: Operand, b: Operand) -> Values:
        """What the error of each output is proportional to, given non-negative operands."""
        return self.product(a, b)

    @property
    def frame(self) -> Frame:
        *rows, length = self.shapes.a
        batch, _, columns = self.view
        return Frame(math.prod(rows), batch, columns, length, self.depth, self.implicit_zeros)

    @abc.abstractmethod
    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        """The pattern's factors, in the operation's own shapes."""

    def draw(self, pattern: Pattern) -> Inputs:
        a, b = self.operands(pattern)
        return Inputs(a, b, pattern.addends(self.shapes.d) if self.beta else None)

    def with_scalars_for(self, pattern: Pattern) -> Self:
        alpha, beta = pattern.scalars(self.alpha, self.beta)
        return replace(self, alpha=alpha, beta=beta)

    @property
    def changed_settings(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        defaults = {each.name: each.default for each in fields(self)}
        values = {name: getattr(self, name) for name in self.settings}
        return {name: value for name, value in values.items() if value != defaults[name]}

    @property
    def impossibility(self) -> str:
        """Why the shape and the settings make no problem together; empty if they do."""
        return ""

    def validate(self) -> None:
        if self.impossibility:
            raise BadInput(f"{self.id}: {self.impossibility}")
        if max(math.prod(max(n, 1) for n in shape) for shape in self.shapes) > MAX_ELEMENTS:
            raise BadInput(
                f"{self.shape_id} is past the limit of {MAX_ELEMENTS:,} elements a tensor"
            )

    @property
    def id(self) -> str:
        changed = (name + spell_setting(value) for name, value in self.changed_settings.items())
        return "-".join([self.shape_id, *changed])


@dataclass(frozen=True)
class Edge:
    problem: Problem
    options: Options = Options()
    expect: Expect = Expect.ACCEPT


def parse_extents(text: str, *forms: str) -> tuple[int, ...]:
    """Read "128x64x32", with as many numbers as one of `forms` (such as "MxNxK") has."""
    parts = [part.strip() for part in re.split("[xX\N{MULTIPLICATION SIGN}]", text)]
    counts = [form.count("x") + 1 for form in forms]
    if len(parts) not in counts or not all(re.fullmatch("[0-9]{1,10}", part) for part in parts):
        raise BadInput(f"{text!r} is not of the form {' or '.join(forms)}, in whole numbers")
    return tuple(map(int, parts))


def spell_extents(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents))


def spell_setting(value: float | tuple[int, ...]) -> str:
    return spell_extents(value) if isinstance(value, tuple) else str(value).removesuffix(".0")
