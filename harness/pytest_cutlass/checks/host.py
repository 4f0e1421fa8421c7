"""The `host` stage: a kernel's own host code against our model of it."""

from collections.abc import Callable
from typing import Any, cast

from pytest_cutlass.checks.extents import check_extents
from pytest_cutlass.checks.host_reference import check_reference
from pytest_cutlass.checks.layout import check_layout
from pytest_cutlass.checks.partition import check_partition
from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import spell_extents
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.emit import library
from pytest_cutlass.subjects.compiled import AnyCompiled, CompiledKernel
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.protocol import AnyCase

_QUERIES: dict[str, Callable[[Any], list[Verdict]]] = {
    "reference": check_reference,
    "extents": check_extents,
}
"""The checks that only this stage has, by the launcher's entry point that they need."""


def check_pipeline(subject: AnyCompiled) -> list[Verdict]:
    """Edge shapes are derived before CUTLASS picks a stage count. Do they reach past it?"""
    if not isinstance(subject, EmittedKernel):
        return []
    with watched(Check.PIPELINE):
        stages = library.traits(subject.binary).stages
    assumed, measures = subject.tiling.stages, {"stages": stages}
    if stages > assumed or subject.kernel.stages not in (0, stages):
        detail = f"the kernel has {stages} stages, and its edge shapes assume {assumed}"
        return [Verdict(subject.id, Check.PIPELINE, Outcome.FAILED, detail, measures)]
    return [Verdict(subject.id, Check.PIPELINE, Outcome.PASSED, measures=measures)]


def check_host_stage(case: AnyCase) -> list[Verdict]:
    verdicts, subject = check_on_host(case), case.subject
    queries = subject.kernel.launcher.queries if isinstance(subject, CompiledKernel) else ()
    if verdicts[0].outcome is Outcome.PASSED and not case.problem.is_empty:
        for query in filter(_QUERIES.get, queries):
            verdicts += _QUERIES[query](case)
    return verdicts


def check_on_host(case: AnyCase) -> list[Verdict]:
    """The quick checks, which come before a launch too. The first verdict is that of `accepts`."""
    verdicts, subject = [_acceptance(case)], case.subject
    if verdicts[0].outcome is not Outcome.PASSED or case.problem.is_empty:
        return verdicts
    layout = subject.kernel.sparse_layout if isinstance(subject, CompiledKernel) else None
    # sm80 tells its layout only by reordering a whole matrix, and a huge one does not fit.
    if layout and not (case.options.period and layout.target is Target.SM80):
        verdicts.append(check_layout(cast(Any, case), layout))
    if Family.STREAMK in subject.families:
        verdicts.append(check_partition(cast(Any, case)))
    return verdicts


def _acceptance(case: AnyCase) -> Verdict:
    with watched(Check.ACCEPTS):
        refusal = case.subject.refusal(case.problem, case.options)
    if refusal and case.expect in (Expect.ACCEPT, Expect.SPLIT):
        outcome = Outcome.FAILED
        tiling = case.subject.tiling
        steps = zip(case.problem.step_names(), tiling.step, strict=True)
        rules = [f"{name} must be a multiple of {step}" for name, step in steps if step > 1]
        rules += (f"`{name}` must be {spell_extents(it)}" for name, it in tiling.fixed.items())
        rules += (f"{name} must be among {list(it)}" for name, it in tiling.offered.items())
        rules += ["`splits` goes with split_k or heuristic"] * (case.options.splits != 1)
        detail = f"refused ({refusal}), and the case expects it to be accepted"
        if rules:
            detail += f"\nrules   {'; '.join(rules)}"
            detail += "\na case that breaks a rule belongs under `refused`"
    elif refusal:
        outcome, detail = Outcome.REFUSED, f"refused by the kernel ({refusal})"
    elif case.expect is Expect.REFUSE:
        outcome, detail = Outcome.FAILED, "accepted, and the case expects it to be refused"
    else:
        outcome, detail = Outcome.PASSED, ""
    return Verdict(case.id, Check.ACCEPTS, outcome, detail)
