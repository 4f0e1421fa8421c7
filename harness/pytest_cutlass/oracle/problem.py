"""What every operation provides, and what it is given to derive edge cases from."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeVar

from pytest_cutlass.core.cases import Case, Expect, Options
from pytest_cutlass.core.shapes import MNK, parse_extents, round_up, spell_setting
from pytest_cutlass.core.terms import BadInput, Family, Level

T = TypeVar("T")

MAX_ELEMENTS = 2**28
"""In any one tensor. The reference holds several float64 copies."""
MAX_PRODUCTS = 2**42
"""In one problem: those of the largest GEMM, for which a reference takes minutes."""
MAX_POOLED = 2**34, 2**50
"""The same two for a GEMM, which needs no such copies: see `pooled.py`."""
_LEAST_POOLED = 2**26, 2**40

_SMALL, _A_TILE, _MOST_PLACES = 8, 129, 5

Choose = Callable[[int], int]
"""Picks a number below its argument. A smaller pick must make a simpler problem."""


def one_of(choices: Sequence[T], choose: Choose) -> T:
    return choices[choose(len(choices))]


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
    fixed: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The settings of which it takes only one value, such as a stride of 1."""
    offered: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The fields of a problem of which it takes only some values."""

    @property
    def short_of_a_tile(self) -> MNK:
        """One step less than a tile, unless the tile is one step."""
        return MNK(*(tile - step or step for tile, step in zip(self.tile, self.step, strict=True)))

    def ragged(self, rows: int, columns: int) -> tuple[int, int]:
        """An M and an N of that many tiles, the last one short."""
        short = self.short_of_a_tile
        return (rows - 1) * self.tile.m + short.m, (columns - 1) * self.tile.n + short.n

    @property
    def past_one_wave(self) -> tuple[int, int]:
        """An M and an N of more than one wave: odd, unequal tile counts, the last tile short."""
        columns = math.isqrt(self.wave) | 1
        rows = max((self.wave // columns + 1) | 1, columns + 2)
        return self.ragged(rows, columns)

    def drawn_setting(self, name: str, usual: Sequence[Any], choose: Choose) -> Any:
        return one_of(self.offered.get(name, usual), choose)

    def drawn_extent(self, axis: int, tiles: int, choose: Choose) -> int:
        """Up to about that many tiles along M, N or K. Half are on a tile's border or just past."""
        tile, step = self.tile[axis], self.step[axis]
        extent = step * (1 + choose(max(tiles * tile // step, 1)))
        border = round_up(round_up(extent, tile), step)
        return (extent, extent, border, border + step)[choose(4)]


@dataclass(frozen=True, kw_only=True)
class Problem(abc.ABC):
    """One instance of an operation."""

    is_search: ClassVar[bool] = False
    operation: ClassVar[str]
    families: ClassVar[tuple[Family, ...]]
    operand_names: ClassVar[tuple[str, ...]] = ("a", "b")
    settings: ClassVar[tuple[str, ...]]
    """The fields that a registry sets by name, beside the shape."""
    rank: ClassVar[int] = 0
    """Its spatial axes. A setting such as a stride has a number for each."""

    @classmethod
    @abc.abstractmethod
    def parse(cls, shape: str, **settings: Any) -> Self: ...

    @classmethod
    @abc.abstractmethod
    def edges(cls, tiling: Tiling) -> "list[Edge]":
        """The problems on which a subject with that tiling is most likely to go wrong."""

    @classmethod
    def inner_edges(cls, tiling: Tiling) -> "list[Edge]":
        """More for the nightly level, on the borders inside a tile and a pipeline."""
        return []

    @classmethod
    @abc.abstractmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        """A problem of a few tiles that the subject must accept."""

    @classmethod
    @abc.abstractmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        """The problems on which a subject is timed. Their ids are in users' histories."""

    @classmethod
    def huge(cls, tiling: Tiling) -> "Edge | None":
        """A problem past 2^31 elements, and the period of its data. None if no data can repeat."""
        return None

    @classmethod
    def step_names(cls) -> tuple[str, ...]:
        """The extents that a tiling's steps along M, N and K apply to."""
        return "M", "N", "K"

    @property
    def flops(self) -> int:
        return 0

    @property
    def unread(self) -> tuple[str, ...]:
        """The buffers that a subject is given and has no need of."""
        return ()

    @property
    @abc.abstractmethod
    def shape_id(self) -> str: ...

    @property
    def shape_text(self) -> str:
        """What `parse` reads. Between two tensors' shapes it has a star, and an id has a dash."""
        return self.shape_id.replace("-", "*")

    @property
    @abc.abstractmethod
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shapes of its tensors."""

    @property
    def changed_settings(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        defaults = {each.name: each.default for each in fields(self)}
        values = {name: getattr(self, name) for name in self.settings}
        return {name: value for name, value in values.items() if value != defaults[name]}

    def changes(self, offered: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, Self]]:
        """With another value in one extent or setting, whose name comes first. Some are invalid."""
        for each in fields(self):
            name, value = each.name, getattr(self, each.name)
            if name in offered:
                others = [it for it in offered[name] if it != value][:1]
            else:
                others = (
                    [*_others(value)] if each.default is MISSING or name in self.settings else []
                )
            yield from ((name, replace(self, **{name: other})) for other in others)

    @property
    def why_invalid(self) -> str:
        """Why the shape and the settings make no problem together; empty if they do."""
        return ""

    @property
    def is_empty(self) -> bool:
        return not all(map(math.prod, self.shapes))

    @property
    def elements(self) -> int:
        """In all of its tensors."""
        return sum(map(math.prod, self.shapes))

    @property
    def most_elements(self) -> int:
        """The size of its largest tensor."""
        return max(math.prod(max(n, 1) for n in shape) for shape in self.shapes)

    @property
    def most_products(self) -> int:
        """How many its reference computes."""
        return 0

    @property
    def excess(self) -> str:
        """Which limit it is past; empty if none."""
        elements, products = MAX_POOLED if self.can_pool else (MAX_ELEMENTS, MAX_PRODUCTS)
        if self.most_elements > elements:
            return f"{self.shape_id} is past the limit of {elements:,} elements a tensor"
        if self.most_products > products:
            return f"{self.shape_id} is past the limit of {products:,} products"
        return ""

    @property
    def can_pool(self) -> bool:
        return False

    @property
    def is_large(self) -> bool:
        """Its data is pooled."""
        elements, products = _LEAST_POOLED
        return self.can_pool and (self.most_elements > elements or self.most_products > products)

    @property
    def id(self) -> str:
        changed = map(spell_setting, self.changed_settings, self.changed_settings.values())
        return "-".join([self.shape_id, *changed])


@dataclass(frozen=True)
class Edge:
    problem: Problem
    options: Options = Options()
    expect: Expect = Expect.ACCEPT
    is_brief: bool = False

    def under(self, settings: Mapping[str, Any], options: Mapping[str, Any]) -> "Edge":
        problem = replace(self.problem, **settings)
        return replace(self, problem=problem, options=replace(self.options, **options))

    def case(self, subject: Any, level: Level) -> Case[Any, Problem]:
        return Case(subject, self.problem, self.options, self.expect, level, is_brief=self.is_brief)


def _others(value: Any) -> Iterator[Any]:
    """An extent grows by a tile or so, and a small number such as a stride by 1."""
    if isinstance(value, int | float):
        yield value + (1 if value < _SMALL else min(value + 1, _A_TILE))
    elif isinstance(value, tuple):
        for place, each in enumerate(value[:_MOST_PLACES]):
            changed = *value[:place], *_others(each), *value[place + 1 :]
            yield getattr(value, "_make", tuple)(changed)


def parse_batched(text: str, form: str, settings: Mapping[str, Any]) -> tuple[int, ...]:
    """Like `parse_extents`, with or without a batch count after `form`."""
    extents = parse_extents(text, form, f"{form}xL")
    if len(extents) > form.count("x") + 1:
        if "batch" in settings:
            raise BadInput(f"{text!r} ends in a batch count, and `batch` gives another")
        if extents[-1] == 0:
            raise BadInput(f"{text!r} has no batches; the least is 1")
    return extents
