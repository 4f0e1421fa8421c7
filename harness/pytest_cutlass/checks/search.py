"""Hypothesis draws problems for one subject, and shrinks a failure to the smallest.

It runs in pytest's process and sends each case to the worker, so that a crash can be shrunk too.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any, TypeVar

from pytest_cutlass.core.terms import Level
from pytest_cutlass.core.verdicts import Check, Finding, Kind, Outcome, Verdict, first_failure
from pytest_cutlass.oracle.problem import Choose
from pytest_cutlass.subjects.search_space import Search
from pytest_cutlass.subjects.subject import AnyCase

T = TypeVar("T")

_MOST_FAILURES = 60
_FATAL_COST = 12  # failures that a new worker takes as long as
# Hypothesis mixes the constants of loaded modules into its draws, which would make them depend on
# the selection. No module has one in this range.
_ORIGIN = 7_310_468_925_113


def search(space: Search, level: Level, run: Callable[[AnyCase], Sequence[Verdict]]) -> Verdict:
    """`run` may leave a case out, by returning no verdict."""
    failures: dict[str, Verdict] = {}
    # Each case runs once, so that a race cannot look like a flaky test to Hypothesis.
    results: dict[str, Sequence[Verdict]] = {}

    def fails(case: AnyCase | None) -> bool:
        if case is None:
            return False
        spent = sum(_FATAL_COST if x.finding.kind is Kind.FATAL else 1 for x in failures.values())
        if case.id not in results and spent < _MOST_FAILURES:
            results[case.id] = run(case)
            if failure := first_failure(results[case.id]):
                failures[case.id] = failure
        return case.id in failures

    draws = space.problem.draws[level]
    if smallest := find(lambda choose: space.problem.case(space, choose), fails, draws, space.seed):
        failure = failures[smallest.id]
        shrunk = "\n".join([f"to {smallest.id}", *space.problem.entry(smallest)])
        return replace(failure, id=space.id, finding=failure.finding.noting("shrunk", shrunk))
    verdicts = [verdict for each in results.values() for verdict in each]
    shown = Check.PARTITION if space.problem.on_host else Check.EXACT
    if passed := sum(v.check == shown and v.outcome is Outcome.PASSED for v in verdicts):
        launches = sum(each.measures.get("launches", 0) for each in verdicts)
        measures = {"problems": passed, **({"launches": launches} if launches else {})}
        return Verdict(space.id, Check.SEARCH, Outcome.PASSED, measures=measures)
    reasons = (each.detail for each in verdicts if each.outcome is Outcome.SKIPPED)
    reason = next(reasons, "every problem that was drawn is a known fault")
    return Verdict(space.id, Check.SEARCH, Outcome.SKIPPED, Finding(reason))


def warm_up() -> None:
    """Hypothesis is slow to import, and reads every loaded module during its first draws."""
    find(lambda choose: [choose(2) for _ in range(100)], lambda _: False, draws=2, seed=0)


def find(
    make: Callable[[Choose], T], fails: Callable[[T], bool], draws: int, seed: int
) -> T | None:
    """The simplest thing that `make` can make and that fails; None if none was drawn."""
    import hypothesis
    from hypothesis import strategies

    made: list[T] = []  # Hypothesis gets only the index, since it warns of a long repr

    @strategies.composite
    def indices(draw: Any) -> int:
        made.append(make(lambda n: draw(strategies.integers(_ORIGIN, _ORIGIN + n - 1)) - _ORIGIN))
        return len(made) - 1

    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),  # and not the user's own
        max_examples=draws,
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        verbosity=hypothesis.Verbosity.quiet,
    )
    try:
        index = hypothesis.find(
            indices(), lambda i: fails(made[i]), settings=settings, random=Random(seed)
        )
    except hypothesis.errors.NoSuchExample:
        return None
    return made[index]
