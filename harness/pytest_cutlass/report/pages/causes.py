"""The tests that did not pass, grouped by cause."""

from collections.abc import Iterable
from dataclasses import dataclass

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.verdicts import Check, Outcome, urgency
from pytest_cutlass.report.pages.evidence import is_slowdown
from pytest_cutlass.report.schema import Entry, Finding
from pytest_cutlass.report.wording import counted, listed


@dataclass(frozen=True)
class Example:
    entry: Entry
    finding: Finding

    @property
    def id(self) -> str:
        return self.finding.case or self.entry.id


@dataclass(frozen=True)
class Cause:
    outcome: Outcome
    checks: tuple[str, ...]
    words: str
    """The cause, as the first example states it."""
    varies: bool
    """Other examples have other numbers in those words."""
    kernels: tuple[str, ...]
    """The kernels' ids, and the family names of any standalone tests."""
    examples: tuple[Example, ...]
    """One example for each case. One of each kernel comes first, with a picture if possible."""

    @property
    def extent(self) -> str:
        families = sorted({it.entry.subject for it in self.examples if it.entry.is_standalone})
        count = len(self.kernels) - len(families)
        subjects = listed([counted(count, "kernel"), *families] if count else families)
        if all(each.id == each.entry.subject for each in self.examples):
            return subjects
        return f"{counted(len(self.examples), 'case')} of {subjects}"


def causes(entries: Iterable[Entry], outcome: Outcome) -> tuple[Cause, ...]:
    """Group the tests with an outcome by cause, most urgent first. Slowdowns are left out."""
    examples = (Example(each, finding) for each in entries for finding in _findings(each, outcome))
    groups = grouped(examples, lambda each: _key(each.finding))
    found = map(_cause, groups.values())
    return tuple(sorted(found, key=lambda each: (urgency(each.checks), -len(each.examples))))


def _key(finding: Finding) -> tuple[str, ...]:
    """Only failures are also told apart by their check."""
    return finding.check if finding.outcome is Outcome.FAILED else "", finding.cause


def _findings(entry: Entry, outcome: Outcome) -> list[Finding]:
    if entry.outcome is not outcome:  # a test that passed may hold refusals that were expected
        return []
    found = [each for each in entry.findings if each.outcome is outcome]
    if not found:
        return [Finding(Check.COMPLETES, outcome, "the test gave no verdict; see pytest's output")]
    # A case that fails on exact data breaks the bound too, which is no cause of its own.
    implied = {(each.case, Check.BOUND) for each in found if each.check == Check.EXACT}
    return [f for f in found if not is_slowdown(f) and (f.case, f.check) not in implied]


def _cause(found: list[Example]) -> Cause:
    checks = tuple(dict.fromkeys(each.finding.check for each in found))
    pictures_first = sorted(found, key=lambda each: each.finding.tiles is None)
    cases = (alike[0] for alike in grouped(pictures_first, lambda each: each.id).values())
    by_kernel = grouped(cases, lambda each: each.entry.subject)
    examples = [alike[0] for alike in by_kernel.values()]
    examples += (each for alike in by_kernel.values() for each in alike[1:])
    first = examples[0].finding
    varies = len({each.finding.words for each in examples}) > 1
    return Cause(first.outcome, checks, first.words, varies, tuple(by_kernel), tuple(examples))
