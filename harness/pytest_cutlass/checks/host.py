"""The `host` stage: a kernel's own host code against our model of it."""

from pytest_cutlass.launch import library
from pytest_cutlass.operations.problem import spell_extents
from pytest_cutlass.records import Check, Expect, Outcome, Verdict
from pytest_cutlass.runtime.child import watched
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.protocol import AnyCase


def check_pipeline(subject: EmittedKernel) -> list[Verdict]:
    """Edge shapes are derived before CUTLASS picks a stage count. Do they reach past it?"""
    with watched(Check.PIPELINE):
        stages = library.traits(subject.binary).stages
    assumed, measures = subject.tiling.stages, {"stages": stages}
    if stages > assumed or subject.kernel.stages not in (0, stages):
        detail = f"the kernel has {stages} stages, and its edge shapes assume {assumed}"
        return [Verdict(subject.id, Check.PIPELINE, Outcome.FAILED, detail, measures)]
    return [Verdict(subject.id, Check.PIPELINE, Outcome.PASSED, measures=measures)]


def check_acceptance(case: AnyCase) -> list[Verdict]:
    with watched(Check.ACCEPTS):
        refusal = case.subject.refusal(case.problem, case.options)
    if refusal and case.expect is Expect.ACCEPT:
        outcome = Outcome.FAILED
        detail = (
            f"refused ({refusal}), and the case expects it to be accepted\n"
            f"M, N and K must be multiples of {spell_extents(case.subject.tiling.step)};"
            " list a shape under `refused` if that is the right answer"
        )
    elif refusal:
        outcome, detail = Outcome.REFUSED, f"refused by the kernel ({refusal})"
    elif case.expect is Expect.REFUSE:
        outcome, detail = Outcome.FAILED, "accepted, and the case expects it to be refused"
    else:
        outcome, detail = Outcome.PASSED, ""
    return [Verdict(case.id, Check.ACCEPTS, outcome, detail)]
