"""What the tests showed: by family and target, by kernel, and as shares of the error bound."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import Family, Stage, Target
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.report.schema import Entry, Finding
from pytest_cutlass.report.summary import row_order
from pytest_cutlass.report.wording import counted

SLOWER = "slower"
STAND_IN = "The emulated family is a stand-in on Hopper, and no evidence for Blackwell."
_ORDER = list(dict.fromkeys([Outcome.FAILED, SLOWER, Outcome.PASSED, *Outcome]))
_BINS = 10


def is_slowdown(finding: Finding) -> bool:
    is_failure = finding.outcome is Outcome.FAILED and not finding.stale_fault
    return is_failure and finding.check == Check.HISTORY


def status(entry: Entry) -> str:
    """Return the test's outcome, or `SLOWER` if a slowdown is its only failure."""
    failures = [each for each in entry.findings if each.outcome is Outcome.FAILED]
    return SLOWER if failures and all(map(is_slowdown, failures)) else entry.outcome


def gpus(entries: Iterable[Entry]) -> tuple[str, ...]:
    """Return the names of the GPUs on which any of the tests really ran."""
    return tuple(sorted({each.ran_on for each in entries if each.ran and each.ran_on}))


@dataclass(frozen=True)
class Count:
    status: str
    tests: int

    def __str__(self) -> str:
        if self.status == Outcome.KNOWN_FAULT:
            return counted(self.tests, self.status)
        return f"{self.tests:,} {self.status}"


def tally(entries: Iterable[Entry]) -> tuple[Count, ...]:
    """Count the tests by status: failures and slowdowns first, then passes, then the rest."""
    counts = Counter(map(status, entries))
    return tuple(Count(each, counts[each]) for each in _ORDER if counts[each])


@dataclass(frozen=True)
class Coverage:
    """The hardware on which a group of tests ran, if any."""

    kind: str
    """One of "gpu", "simulated", "stand-in", "cpu" and "not-run"."""
    words: str
    """A page prints the names of the GPUs after these words."""
    gpus: tuple[str, ...] = ()

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Coverage":
        if names := gpus(each for each in entries if Family.EMULATED not in each.families):
            return cls("gpu", "Ran on", names)
        if any(each.ran and each.stage is Stage.SIM for each in entries):
            return cls("simulated", "Only simulated")
        if names := gpus(entries):
            return cls("stand-in", "Stand-in on", names)
        if all(each.target is Target.CPU for each in entries):
            on_host = (each for each in entries if each.stage is Stage.HOST and each.passed)
            ran = any(each.ran for each in entries) or any(on_host)
            return cls("cpu", "Ran on the CPU") if ran else cls("not-run", "Not run")
        return cls("not-run", "Not run on a GPU")


@dataclass(frozen=True)
class Row:
    families: tuple[Family, ...]
    target: Target
    coverage: Coverage
    stages: dict[Stage, tuple[Count, ...]]


def rows(entries: Iterable[Entry]) -> Iterator[Row]:
    """Yield a row for each family and target, in the order of the terminal's table."""
    places = grouped(entries, lambda each: (each.families, each.target))
    for place in sorted(places, key=row_order):
        by_stage = grouped(places[place], lambda each: each.stage)
        stages = {stage: tally(tests) for stage, tests in by_stage.items()}
        yield Row(*place, Coverage.of(places[place]), stages)


@dataclass(frozen=True)
class Kernel:
    id: str
    coverage: Coverage
    tally: tuple[Count, ...]
    resources: dict[str, float]
    """What the kernel uses, such as "registers". Empty if it was not built."""


def kernels(entries: Iterable[Entry]) -> tuple[Kernel, ...]:
    """List the kernels that failed, then those that slowed down, then the rest; each part by id."""
    found = []
    of_kernels = (each for each in entries if not each.is_standalone)
    for id, tests in grouped(of_kernels, lambda each: each.subject).items():
        resources = {
            name.removeprefix("resources."): value
            for each in tests
            if each.stage is Stage.BUILD
            for name, value in each.measures.items()
            if name.startswith("resources.")
        }
        found.append(Kernel(id, Coverage.of(tests), tally(tests), resources))
    rank = {Outcome.FAILED: 0, SLOWER: 1}
    return tuple(sorted(found, key=lambda each: (rank.get(each.tally[0].status, 2), each.id)))


@dataclass(frozen=True)
class Shares:
    """How much of the error bound was used, in the real runs that passed that check."""

    bins: tuple[int, ...]
    """The number of tests in each equal part of the range from 0 to 1."""
    highest: tuple[tuple[str, float], ...]
    """The id and share of each kernel's highest case, in falling order."""


def shares(entries: Iterable[Entry]) -> Shares:
    passed = (it for it in entries if Check.BOUND in it.passed and it.stage is not Stage.SIM)
    found = [(each, each.measures.get("bound.share", -1.0)) for each in passed]
    found = sorted((pair for pair in found if 0 <= pair[1] <= 1), key=lambda pair: -pair[1])
    bins = Counter(min(int(share * _BINS), _BINS - 1) for _, share in found)
    firsts = (pairs[0] for pairs in grouped(found, lambda pair: pair[0].subject).values())
    highest = tuple((each.id, share) for each, share in firsts)
    return Shares(tuple(bins[index] for index in range(_BINS)), highest)
