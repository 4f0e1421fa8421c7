"""The size of a convolution's output, as CUTLASS works it out, against ours. Needs no GPU."""

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import spell_extents
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.emit.conv import output_size
from pytest_cutlass.oracle.conv_geometry import Conv
from pytest_cutlass.subjects.compiled import AnyCompiled


def check_extents(case: Case[AnyCompiled, Conv]) -> list[Verdict]:
    subject, problem = case.subject, case.problem
    with watched(Check.EXTENTS):
        theirs = output_size(subject.binary, subject.call(problem, case.options, {}), problem.rank)
    if theirs == problem.output_size:
        return [Verdict(case.id, Check.EXTENTS, Outcome.PASSED)]
    detail = (
        f"CUTLASS makes an image of y {spell_extents(theirs)},"
        f" and it is {spell_extents(problem.output_size)}"
    )
    return [Verdict(case.id, Check.EXTENTS, Outcome.FAILED, detail)]
