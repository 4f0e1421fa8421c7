"""What every operation provides, and what it is given to derive edge cases from."""

import abc
import math
import re
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

from pytest_cutlass.numerics.bounds import Contract, Depth
from pytest_cutlass.numerics.formats import Bytes, Values
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.operations.patterns import Pattern
from pytest_cutlass.records import Expect, Options
from pytest_cutlass.terms import BadInput, Family

MAX_ELEMENTS = 2**28
"""In any one tensor. The reference holds several float64 copies."""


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
    c: Values


class Shapes(NamedTuple):
    a: tuple[int, ...]
    b: tuple[int, ...]
    d: tuple[int, ...]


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

    alpha: float = 1
    beta: float = 0

    @classmethod
    @abc.abstractmethod
    def parse(cls, shape: str, **settings: Any) -> Self: ...

    @classmethod
    @abc.abstractmethod
    def edges(cls, tiling: Tiling) -> "list[Edge]":
        """The problems on which a subject with that tiling is most likely to go wrong."""

    @property
    @abc.abstractmethod
    def shape_id(self) -> str: ...

    @property
    @abc.abstractmethod
    def shapes(self) -> Shapes: ...

    @property
    @abc.abstractmethod
    def depth(self) -> Depth: ...

    @abc.abstractmethod
    def product(self, a: Operand, b: Operand) -> Values:
        """The CPU reference of a . b, in float64."""

    def magnitude(self, a: Operand, b: Operand) -> Values:
        """What the error of each output is proportional to, given non-negative operands."""
        return self.product(a, b)

    def operands(self, contract: Contract, pattern: Pattern) -> tuple[Operand, Operand]:
        return (
            Operand(pattern.factors(contract.a, self.shapes.a)),
            Operand(pattern.factors(contract.b, self.shapes.b)),
        )

    def draw(self, contract: Contract, pattern: Pattern) -> Inputs:
        a, b = self.operands(contract, pattern)
        return Inputs(a, b, pattern.addends(contract.c, self.shapes.d))

    def with_scalars_for(self, pattern: Pattern) -> Self:
        return replace(self, alpha=pattern.scalar(self.alpha), beta=pattern.scalar(self.beta))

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
        """The shape, then each setting that differs from its default."""
        defaults = {each.name: each.default for each in fields(self)}
        changed = (name for name in self.settings if getattr(self, name) != defaults[name])
        return "-".join([self.shape_id, *(name + _spell(getattr(self, name)) for name in changed)])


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


def _spell(value: float | tuple[int, ...]) -> str:
    return spell_extents(value) if isinstance(value, tuple) else str(value).removesuffix(".0")
