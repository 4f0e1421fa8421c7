"""A subject, a problem and the options under which one is given the other."""

import enum
import hashlib
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pytest_cutlass.core.shapes import spell_setting
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import Parsed, between, extents


class Expect(enum.Enum):
    """What a subject should answer when it is offered a problem."""

    ACCEPT = enum.auto()
    SPLIT = enum.auto()
    """Accept it, and share the K of some tile among thread blocks."""
    REFUSE = enum.auto()
    EITHER = enum.auto()


class Decomposition(enum.StrEnum):
    HEURISTIC = enum.auto()
    DATA_PARALLEL = enum.auto()
    SPLIT_K = enum.auto()
    STREAM_K = enum.auto()


class Reduction(enum.StrEnum):
    DETERMINISTIC = enum.auto()
    NONDETERMINISTIC = enum.auto()


class Raster(enum.StrEnum):
    HEURISTIC = enum.auto()
    ALONG_M = enum.auto()
    ALONG_N = enum.auto()


TILE_ORDER = "raster", "swizzle"
"""The options that any persistent GEMM kernel takes."""
SCHEDULING = "decomposition", "splits", "reduction", *TILE_ORDER, "sm_count"
"""Those that a Stream-K kernel takes."""
CLUSTERING = "max_active_clusters", "fallback_cluster"
"""Those of a persistent kernel with clusters, and of one that is told its cluster as it runs."""


def _parse_cluster(value: Any) -> tuple[int, int]:
    m, n, *k = extents(value, "MxN", "MxNx1")
    if k not in ([], [1]):
        raise BadInput(f"clusters do not span K; did you mean {m}x{n}?")
    return m, n


Cluster = Annotated[tuple[int, int], Parsed(_parse_cluster)]


@dataclass(frozen=True)
class Options:
    """How a problem is handed over. Options never change the right answer."""

    ld_pad: Annotated[int, between(0, 64)] = 0
    """Unused alignment steps after each row, column or pixel."""
    padded: str = ""
    """The one tensor of a GEMM that has that padding; empty for all."""
    layout: str = ""
    """For a subject that takes any: as in a registry. Empty for its usual one."""
    offset: bool = False
    """Each matrix starts a few alignment steps into its buffer."""
    in_place: bool = False
    """c and d are one tensor."""
    period: int = 0
    """The data repeats after this many rows or images, so that it need not fit the host."""
    decomposition: Decomposition = Decomposition.HEURISTIC
    splits: Annotated[int, between(0, 1024)] = 1
    reduction: Reduction = Reduction.DETERMINISTIC
    raster: Raster = Raster.HEURISTIC
    swizzle: Annotated[int, between(1, 8)] = 1
    sm_count: Annotated[int, between(1, 1024)] = 0
    """How many SMs to use; 0 for all."""
    max_active_clusters: Annotated[int, between(1, 1024)] = 0
    """How many clusters the kernel is told that the GPU holds at once; 0 leaves it to guess."""
    fallback_cluster: Cluster | None = None
    """What the GPU launches where it has no room for the kernel's cluster; None for the least."""

    def padding(self, tensor: str) -> int:
        """The steps for a, b, c or d. They differ, so that no stride can stand for another."""
        return ("abcd".index(tensor) + 1) * self.ld_pad if self.padded in ("", tensor) else 0

    @property
    def scheduling(self) -> dict[str, Any]:
        """Those of `SCHEDULING` and `CLUSTERING` that differ from their defaults."""
        values = {name: getattr(self, name) for name in (*SCHEDULING, *CLUSTERING)}
        return {name: value for name, value in values.items() if value != getattr(Options, name)}

    @property
    def id(self) -> str:
        parts = [f"ldpad{self.ld_pad}{self.padded}"] if self.ld_pad else []
        parts += filter(None, [self.layout, "offset" * self.offset, "inplace" * self.in_place])
        for name, value in self.scheduling.items():
            parts.append(value if isinstance(value, str) else spell_setting(name, value))
        return "".join(f"-{part}" for part in parts).replace("_", "")


class Named(Protocol):
    @property
    def id(self) -> str: ...


class Change(NamedTuple):
    """A case follows a call on that problem, from which it differs in one thing."""

    name: str
    problem: Any
    options: Options


SubjectT = TypeVar("SubjectT", bound=Named, covariant=True)
ProblemT = TypeVar("ProblemT", bound=Named, covariant=True)


@dataclass(frozen=True)
class Case(Generic[SubjectT, ProblemT]):
    subject: SubjectT
    problem: ProblemT
    options: Options = Options()
    expect: Expect = Expect.ACCEPT
    level: Level = Level.SMOKE
    run_seed: int = 0
    checked: bool = True
    """It gets every check. If not, as when it is only timed, it gets `exact` and `bound`."""
    timed: bool = False
    is_brief: bool = False
    """It is there for its size or for its `change`, and gets only `exact`."""
    change: "Change | None" = None
    soak: int | None = 0
    """How often it is launched again. None leaves that to the check, as the nightly level does."""

    @property
    def id(self) -> str:
        changed = f"-new_{self.change.name}" if self.change else ""
        return f"{self.subject.id}/{self.problem.id}{self.options.id}{changed}"

    @property
    def is_large(self) -> bool:
        """It may take most of a device's memory, and long."""
        return bool(self.options.period or getattr(self.problem, "is_large", False))

    @property
    def seed(self) -> int:
        """Derives from the id, so selection and order never change a case's data."""
        return int.from_bytes(hashlib.sha256(f"{self.id} {self.run_seed}".encode()).digest())


@dataclass(frozen=True)
class Standalone:
    """In the problem's place, for a standalone test."""

    is_search: ClassVar[bool] = False

    id: str


StandaloneCase = Case[Any, Standalone]
