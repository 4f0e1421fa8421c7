"""What the checks find."""

import enum
import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pytest_cutlass.core.measurements import Timing, Trend, WrongTiles
from pytest_cutlass.core.terms import Family, Stage, Target


class Check(enum.StrEnum):
    """The checks that code other than their own refers to. Any other check's name is plain text."""

    COMPILES = "compiles"
    ACCEPTS = "accepts"
    PARTITION = "partition"
    REFERENCE = "reference"
    TRAITS = "traits"
    INDEX = "index"
    COMPLETES = "completes"
    EXACT = "exact"
    BOUND = "bound"
    ACCUMULATOR = "accumulator"
    ROUNDING = "rounding"
    OPERANDS = "operands"
    SPECIALS = "specials"
    SCALARS = "scalars"
    SCALES = "scales"
    BIAS = "bias"
    MODEL = "model"
    GUARDS = "guards"
    INPUTS = "inputs"
    REPEAT = "repeat"
    WORKSPACE = "workspace"
    STREAM = "stream"
    GRAPH = "graph"
    SOAK = "soak"
    RACES = "races"
    GRADIENTS = "gradients"
    ROUTING = "routing"
    PLAN = "plan"
    PAGES = "pages"
    SANITIZER = "sanitizer"
    SEARCH = "search"
    SPEED = "speed"
    HISTORY = "history"


_OF_THE_OUTPUT = {
    *(Check.EXACT, Check.BOUND, Check.ACCUMULATOR, Check.ROUNDING, Check.OPERANDS),
    *(Check.SPECIALS, Check.SCALARS, Check.SCALES, Check.BIAS, Check.MODEL),
    *(Check.SOAK, Check.GRADIENTS, Check.ROUTING),
}
_LOUD = Check.COMPILES, Check.ACCEPTS, Check.COMPLETES


def urgency(checks: Collection[str]) -> int:
    """A sort key for faults: wrong outputs first, then the other silent ones, then loud ones."""
    if not _OF_THE_OUTPUT.isdisjoint(checks):
        return 0
    return 2 if all(each in _LOUD for each in checks) else 1


class Symptom(enum.StrEnum):
    """What can come with wrong elements, and is a fault of its own. The words are the failure's."""

    UNWRITTEN = "never written"
    STRAY_WRITE = "wrote"
    CHANGED_INPUT = "changed its input"


class Outcome(enum.StrEnum):
    """In order of precedence: see `overall`."""

    FAILED = "failed"
    KNOWN_FAULT = "known fault"
    SKIPPED = "skipped"
    INCONCLUSIVE = "inconclusive"
    PASSED = "passed"
    REFUSED = "refused"
    REPORTED = "reported"
    """A measurement that decides nothing."""


WRONG = Outcome.FAILED, Outcome.KNOWN_FAULT


def as_utf8(text: str) -> str:
    """With lone surrogates escaped. Python makes them of a file name's bytes; JSON has none."""
    return text.encode(errors="backslashreplace").decode()


class Kind(enum.StrEnum):
    """What a finding is, where that decides how the runner or `compare` treats it."""

    OTHER = "other"
    REFUSAL = "refusal"
    """The subject would not take the problem, whether or not the case allows that."""
    FATAL = "fatal"
    """A crash, a hang or a GPU fault, which has cost the worker."""
    STALE_FAULT = "stale fault"
    """The check passed, and fails only for being listed as a known fault."""
    HARNESS_ERROR = "harness error"
    """The test fails, and that says nothing of the subject."""


@dataclass(frozen=True)
class Finding:
    """Why a check did not pass. As text it is the headline, and then a labelled line a field."""

    headline: str = ""
    kind: Kind = Kind.OTHER
    first: str = ""
    """The first wrong element, with its value and the expected one."""
    worst: str = ""
    where: str = ""
    likely: str = ""
    """The likely cause."""
    notes: tuple[tuple[str, str], ...] = ()
    """Further lines, each with its label."""
    symptoms: tuple[Symptom, ...] = ()
    """A known fault excuses the failure only if its message names each of these."""
    tiles: WrongTiles | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "headline", as_utf8(self.headline))

    def __str__(self) -> str:
        fields = ((name, getattr(self, name)) for name in ("first", "worst", "where", "likely"))
        lines = (f"{label:7} {text}" for label, text in (*fields, *self.notes) if text)
        return "\n".join([self.headline, *lines])

    def without(self, label: str) -> Self:
        return replace(self, notes=tuple(each for each in self.notes if each[0] != label))

    def noting(self, label: str, text: str) -> Self:
        return replace(self, notes=(*self.notes, (label, as_utf8(text))))


@dataclass(frozen=True)
class Verdict:
    id: str
    """The id of the case, or of the kernel for a check that needs no problem."""
    check: str
    outcome: Outcome
    finding: Finding = Finding()
    measures: Mapping[str, float] = field(default_factory=dict)
    digests: tuple[str, ...] = ()
    """For `compiles`, of the machine code. For `bound`, of the inputs and of the output."""
    timing: Timing | None = None
    samples: tuple[float, ...] = ()
    """The times behind the timing, in seconds."""
    trend: Trend | None = None

    @classmethod
    def of(cls, id: str, check: str, finding: Finding | None, **more: Any) -> Self:
        """A failure if there is a finding, and otherwise a pass."""
        outcome = Outcome.FAILED if finding else Outcome.PASSED
        return cls(id, check, outcome, finding or Finding(), **more)

    @classmethod
    def skipped(cls, id: str, reason: str) -> Self:
        return cls(id, Check.COMPLETES, Outcome.SKIPPED, Finding(reason))

    @classmethod
    def refused(cls, id: str, reason: str) -> Self:
        return cls(id, Check.ACCEPTS, Outcome.REFUSED, Finding(reason, Kind.REFUSAL))

    @property
    def detail(self) -> str:
        return str(self.finding)

    def excused(self, reason: str) -> Self:
        """As a known fault."""
        finding = Finding(reason, self.finding.kind, tiles=self.finding.tiles)
        return replace(self, outcome=Outcome.KNOWN_FAULT, finding=finding)


def overall(verdicts: Iterable[Verdict]) -> Outcome:
    """The outcome of a test. With no verdict at all, the harness itself has failed."""
    outcomes = {verdict.outcome for verdict in verdicts}
    return next((outcome for outcome in Outcome if outcome in outcomes), Outcome.FAILED)


def first_failure(verdicts: Iterable[Verdict]) -> Verdict | None:
    return next((each for each in verdicts if each.outcome is Outcome.FAILED), None)


def noting_first_failure(verdicts: list[Verdict], label: str, text: str) -> list[Verdict]:
    first = first_failure(verdicts)
    return [
        replace(it, finding=it.finding.noting(label, text)) if it is first else it
        for it in verdicts
    ]


@dataclass(frozen=True)
class Result:
    """One test's verdicts, with what a report needs to place them."""

    stage: Stage
    target: Target
    families: tuple[Family, ...]
    verdicts: tuple[Verdict, ...] = ()
    ran_on: str = ""
    """The GPU's name, if the test used one."""
    id: str = ""
    rerun: str = ""
    """The command, for a failure."""

    @property
    def outcome(self) -> Outcome:
        return overall(self.verdicts)

    @property
    def has_failed(self) -> bool:
        """A check did, and not the harness."""
        return bool(self.verdicts) and self.outcome is Outcome.FAILED

    def expected_to_fail(self, reason: str) -> "Result":
        verdicts = (x.excused(reason) if x.outcome is Outcome.FAILED else x for x in self.verdicts)
        return replace(self, verdicts=tuple(verdicts))

    @property
    def ran(self) -> bool:
        """Whether the subject computed an output, or failed in the attempt."""
        evidence = {
            *itertools.product((Check.EXACT, Check.PLAN, Check.PAGES), (Outcome.PASSED, *WRONG)),
            *((check, Outcome.FAILED) for check in (Check.COMPLETES, Check.GUARDS, Check.INPUTS)),
            (Check.SEARCH, Outcome.PASSED),
        }
        found = {(verdict.check, verdict.outcome) for verdict in self.verdicts}
        return self.stage is not Stage.HOST and not evidence.isdisjoint(found)
