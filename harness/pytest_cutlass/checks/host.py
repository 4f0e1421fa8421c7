"""A kernel's own host code against our model of it."""

from pytest_cutlass.checks.driver import Context
from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import spell_extents
from pytest_cutlass.core.verdicts import Finding, Kind, Verdict
from pytest_cutlass.emit import library


def check_pipeline(context: Context) -> Verdict:
    """Edge shapes are derived before CUTLASS picks a stage count. Do they reach past it?"""
    subject, finding = context.subject, None
    with watched(context.check):
        stages = library.traits(subject.binary).stages
    if stages > (assumed := subject.tiling.stages) or subject.mma.stages not in (0, stages):
        finding = Finding(f"the kernel has {stages} stages, and its edge shapes assume {assumed}")
    return context.verdict(finding, measures={"stages": stages})


def check_acceptance(context: Context) -> Verdict:
    expect, tiling = context.case.expect, context.subject.tiling
    with watched(context.check):
        refusal = context.subject.refusal(context.problem, context.options)
    if not refusal and expect is Expect.REFUSE:
        return context.verdict(Finding("accepted, and the case expects it to be refused"))
    if not refusal:
        return context.verdict()
    if expect in (Expect.REFUSE, Expect.EITHER):
        return Verdict.refused(context.id, f"refused by the kernel ({refusal})")
    finding = Finding(f"refused ({refusal}), and the case expects it to be accepted", Kind.REFUSAL)
    steps = zip(context.problem.step_names(), tiling.step, strict=True)
    rules = [f"{name} must be a multiple of {step}" for name, step in steps if step > 1]
    rules += (f"`{name}` must be {spell_extents(it)}" for name, it in tiling.fixed.items())
    rules += (f"{name} must be among {list(it)}" for name, it in tiling.offered.items())
    if context.options.splits != 1:
        rules.append("`splits` goes with split_k or heuristic")
    if rules:
        advice = "a case that breaks a rule belongs under `refused`"
        finding = finding.noting("rules", f"{'; '.join(rules)}\n{advice}")
    return context.verdict(finding)
