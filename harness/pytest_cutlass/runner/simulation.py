"""Which cases the simulator takes, and the GPU that it is for each."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import Level
from pytest_cutlass.core.verdicts import (
    Check,
    Finding,
    Outcome,
    Verdict,
    first_failure,
    noting_first_failure,
    overall,
)
from pytest_cutlass.executors.simulator.device import Schedules
from pytest_cutlass.executors.simulator.races import Races
from pytest_cutlass.executors.simulator.triton.tuning import AUTOTUNE, Tuning

MOST_PRODUCTS = 2**32
"""In a simulated case, counted in whole tiles."""
_MOST_FOR_EVERY_CHECK = 2**28  # a larger case gets `exact` and `bound`: two launches, and not ten
_CLUSTERS = 5  # at a time: so few that small problems have second waves, and split unevenly
_LEAST_BUDGET = 2**24
_USUAL_TILE = 128, 128, 64
_SOME_CONFIGURATIONS = 4


def products(case: Case[Any, Any]) -> int:
    """What a launch costs. A function does not tell its tiles, so it gets usual ones."""
    subject, problem = case.subject, case.problem
    if subject.kernel:
        return int(subject.products(problem))
    (batch, rows, columns), (m, n, k) = problem.view, _USUAL_TILE
    heights = np.bincount(problem.groups_of(np.arange(rows))).tolist()
    outputs = batch * sum(round_up(each, m) for each in heights) * round_up(columns, n)
    return int(outputs * problem.reduction_length.blocks(k) * k)


def why_too_large(case: Case[Any, Any]) -> str:
    """Empty if it is not."""
    if case.options.period or products(case) > MOST_PRODUCTS:
        return (
            f"left to the GPU: the simulator takes up to {MOST_PRODUCTS / 1e9:.1f} billion products"
        )
    return ""


def is_left_to_nightly(case: Case[Any, Any]) -> bool:
    """A function's large default shapes are, since each target and configuration repeats them."""
    if case.subject.kernel or case.problem.is_search:
        return False
    return case.level is Level.STANDARD and products(case) > _MOST_FOR_EVERY_CHECK


def most_configurations(case: Case[Any, Any], level: Level) -> int:
    """In a run of that level; 0 for all. Each costs a compilation for most cases."""
    return _SOME_CONFIGURATIONS if case.level is level is Level.STANDARD else 0


def on_its_gpu(case: Case[Any, Any]) -> Case[Any, Any]:
    """With the simulator set up for it. A case that asks for a number of SMs gets them."""
    subject, count = case.subject, products(case)
    blocks = subject.cluster_blocks if subject.kernel else 1
    return _with_executor(
        replace(case, checked=count <= _MOST_FOR_EVERY_CHECK),
        sm_count=case.options.sm_count or _CLUSTERS * blocks,
        schedules=Schedules(case.seed),
        # An instruction is good for 32 products or more, so no sound kernel comes near this.
        budget=_LEAST_BUDGET + count // 2,
    )


def tracking_races(
    check: Callable[[Case[Any, Any]], list[Verdict]], case: Case[Any, Any]
) -> list[Verdict]:
    """With a verdict for each kind of race. After another failure, they are lines of that one."""
    races = Races()
    verdicts = check(_with_executor(case, races=races))
    findings = races.findings.values()
    if first_failure(verdicts):
        for finding in findings:
            for label, text in ("race", f"{finding.headline}, at {finding.where}"), *finding.notes:
                verdicts = noting_first_failure(verdicts, label, text)
        return verdicts
    verdicts += (
        Verdict.of(case.id, Check.RACES, replace(it, headline=f"simulated race: {it.headline}"))
        for it in findings
    )
    is_shown = races.calls and not findings and overall(verdicts) is not Outcome.SKIPPED
    return [*verdicts, Verdict.of(case.id, Check.RACES, None)] if is_shown else verdicts


def in_each_configuration(
    check: Callable[[Case[Any, Any]], list[Verdict]], case: Case[Any, Any]
) -> list[Verdict]:
    """The verdicts on a function's worst round of autotuned configurations, which they name."""
    tuning = Tuning(case.subject.executor.most_configurations, case.seed)
    case = _with_executor(case, tuning=tuning)
    rounds = []
    for _ in tuning.rounds():
        verdicts = check(case)
        for configuration in tuning.running:
            verdicts = _noting(verdicts, "config", str(configuration))
        rounds.append(verdicts)
        if overall(verdicts) is Outcome.FAILED:
            break
    worst = min(rounds, key=lambda each: list(Outcome).index(overall(each)))
    if not tuning.notes:
        return worst
    others = (verdict for each in rounds if each is not worst for verdict in each)
    measures = {"launches": sum(each.measures.get("launches", 0) for each in others)}
    listing = Finding(notes=tuning.notes)
    return [*worst, Verdict(case.id, AUTOTUNE, Outcome.REPORTED, listing, measures)]


def labelled(verdicts: Iterable[Verdict], case: Case[Any, Any]) -> list[Verdict]:
    """Wherever a failure is shown, it says that it is simulated."""
    gpu = case.subject.executor.gpu
    return _noting(verdicts, "on", f"a {gpu.name} with {gpu.sm_count} SMs")


def _with_executor(case: Case[Any, Any], **changes: Any) -> Case[Any, Any]:
    executor = replace(case.subject.executor, **changes)
    return replace(case, subject=replace(case.subject, executor=executor))


def _noting(verdicts: Iterable[Verdict], label: str, text: str) -> list[Verdict]:
    return [
        replace(each, finding=each.finding.noting(label, text))
        if each.outcome is Outcome.FAILED
        else each
        for each in verdicts
    ]
