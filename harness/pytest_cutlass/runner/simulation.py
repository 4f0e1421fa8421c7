"""Which cases the simulator takes, and the GPU that it is for each."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Outcome, Verdict
from pytest_cutlass.executors.simulator.runtime import Schedules

MOST_PRODUCTS = 2**32
"""In a simulated case, counted in whole tiles."""
_MOST_FOR_EVERY_CHECK = 2**28  # a larger case gets `exact` and `bound`: two launches, and not ten
_CLUSTERS = 5  # at a time: so few that small problems have second waves, and split unevenly
_LEAST_BUDGET = 2**24


def why_too_large(case: Case[Any, Any]) -> str:
    """Empty if it is not."""
    if case.options.period or case.subject.products(case.problem) > MOST_PRODUCTS:
        return (
            f"left to the GPU: the simulator takes up to {MOST_PRODUCTS / 1e9:.1f} billion products"
        )
    return ""


def on_its_gpu(case: Case[Any, Any]) -> Case[Any, Any]:
    """With the simulator set up for it. A case that asks for a number of SMs gets them."""
    subject, products = case.subject, case.subject.products(case.problem)
    executor = replace(
        subject.executor,
        sm_count=case.options.sm_count or _CLUSTERS * subject.cluster_blocks,
        schedules=Schedules(case.seed),
        # An instruction is good for 32 products or more, so no sound kernel comes near this.
        budget=_LEAST_BUDGET + products // 2,
    )
    is_small = products <= _MOST_FOR_EVERY_CHECK
    return replace(case, subject=replace(subject, executor=executor), checked=is_small)


def labelled(verdicts: Iterable[Verdict], case: Case[Any, Any]) -> list[Verdict]:
    """Wherever a failure is shown, it says that it is simulated."""
    gpu = case.subject.executor.gpu
    return [
        replace(each, finding=each.finding.noting("on", f"a {gpu.name} with {gpu.sm_count} SMs"))
        if each.outcome is Outcome.FAILED
        else each
        for each in verdicts
    ]
