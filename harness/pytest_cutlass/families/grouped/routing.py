"""A mixture of experts gets other offsets on every call, in tensors of the same shapes."""

from dataclasses import replace

from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.checks.needs import in_full
from pytest_cutlass.core.verdicts import Check, Verdict


def check_routing(context: Context) -> Verdict | None:
    """Each group passes its count of rows on to the next."""
    problem, testbed = context.problem, context.testbed
    sizes = problem.sizes[-1:] + problem.sizes[:-1]
    # The layout of d's own scales follows the groups.
    if sizes == problem.sizes or context.subject.contract.d.scale:
        return None
    case = replace(context.case, problem=replace(problem, rows=sizes, groups=0))
    sample = context.oracle.draw(case, Check.EXACT)
    finding = context.oracle.examine(testbed, sample, testbed.run(sample, check=context.check))
    likely = "it keeps an earlier call's offsets: the shapes are the same, and the groups are not"
    return context.verdict(finding and replace(finding, likely=likely))


ROUTING = Checker(Check.ROUTING, check_routing, Phase.AGAIN, (in_full,))
