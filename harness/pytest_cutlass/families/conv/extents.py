"""The size of a convolution's output, as CUTLASS works it out, against ours. Needs no GPU."""

import ctypes

from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.checks.needs import accepted
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import spell_extents
from pytest_cutlass.core.verdicts import Finding, Verdict
from pytest_cutlass.emit import library


def check_extents(context: Context) -> Verdict:
    subject, problem = context.subject, context.problem
    pixels = (ctypes.c_int * problem.rank)()
    with watched(context.check):
        call = subject.call(problem, context.options, {})
        library.function(subject.binary, "extents", None)(ctypes.byref(call), pixels)
    theirs, ours = spell_extents(tuple(pixels)), spell_extents(problem.output_size)
    if theirs == ours:
        return context.verdict()
    return context.verdict(Finding(f"CUTLASS makes an image of y {theirs}, and it is {ours}"))


EXTENTS = Checker("extents", check_extents, Phase.HOST, (accepted,))
