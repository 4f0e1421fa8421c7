"""Hypothesis draws problems for one subject, and shrinks a failure to the smallest.

It runs in pytest's process and sends each case to the worker, so that a crash can be shrunk too.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from pytest_cutlass.records import Check, Outcome, Verdict
from pytest_cutlass.registry.space import Search
from pytest_cutlass.subjects.protocol import AnyCase
from pytest_cutlass.terms import Level

_DRAWS = {Level.STANDARD: 16, Level.NIGHTLY: 48}
_MOST_FAILURES = 60
_FATAL_COST = 12  # failures that a new worker takes as long as
# Hypothesis mixes the constants of loaded modules into its draws, which would make them depend on
# the selection. No module has one in this range.
_ORIGIN = 7_310_468_925_113


def search(space: Search, level: Level, run: Callable[[AnyCase], Sequence[Verdict]]) -> Verdict:
    """`run` may leave a case out, by returning no verdict."""
    import hypothesis
    from hypothesis import strategies

    failures: dict[str, Verdict | None] = {}
    passed = spent = 0
    obstacle = "every problem that was drawn is a known fault, or was refused"

    @strategies.composite
    def cases(draw: Any) -> AnyCase | None:
        def choose(count: int) -> int:
            return int(draw(strategies.integers(_ORIGIN, _ORIGIN + count - 1))) - _ORIGIN

        return space.problem.case(space, choose)

    def fails(case: AnyCase | None) -> bool:
        nonlocal passed, spent, obstacle
        if case is None:
            return False
        # Each case runs once, so that a race cannot look like a flaky test to Hypothesis.
        if case.id not in failures and spent < _MOST_FAILURES:
            verdicts = run(case)
            failure = next((each for each in verdicts if each.outcome is Outcome.FAILED), None)
            failures[case.id] = failure
            spent += 0 if failure is None else _FATAL_COST if failure.fatal else 1
            passed += any(v.check is Check.EXACT and v.outcome is Outcome.PASSED for v in verdicts)
            obstacle = next((v.detail for v in verdicts if v.outcome is Outcome.SKIPPED), obstacle)
        return failures.get(case.id) is not None

    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=_DRAWS[level],
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        verbosity=hypothesis.Verbosity.quiet,
    )
    try:
        smallest = hypothesis.find(cases(), fails, settings=settings, random=Random(space.seed))
    except hypothesis.errors.NoSuchExample:
        if not passed:
            return Verdict(space.id, Check.SEARCH, Outcome.SKIPPED, obstacle)
        return Verdict(space.id, Check.SEARCH, Outcome.PASSED, measures={"problems": passed})
    assert smallest is not None
    failure = failures[smallest.id]
    assert failure is not None
    lines = [failure.detail, f"shrunk  to {smallest.id}", *space.problem.entry(smallest)]
    return replace(failure, id=space.id, detail="\n".join(lines))
