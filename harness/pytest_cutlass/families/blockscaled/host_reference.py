"""CUTLASS's host reference, on the arguments that a launch would use, against ours. Needs no GPU.

It reads and writes through the kernel's own types and layouts. So it agrees only if our packing,
scales, metadata and arguments are what that kernel takes.
"""

import math
from dataclasses import replace
from typing import Any

from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.checks.needs import accepted, query
from pytest_cutlass.checks.product import judge
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.emit import library
from pytest_cutlass.numerics.bounds import PLAIN
from pytest_cutlass.numerics.formats import F64
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.subjects.compiled import addresses_of
from pytest_cutlass.subjects.mma import MmaKernel

_MOST_PRODUCTS = 2**28
_MOST_ELEMENTS = 2**22  # in one tensor


class _HostReference(MmaKernel):
    def launch(self, problem: Any, options: Options, tensors: Tensors) -> None:
        library.reference(self.binary, self.call(problem, options, addresses_of(tensors)))


def check_reference(context: Context) -> Verdict | None:
    """Not for a large problem, nor for one that only varies the scheduler's options."""
    problem, subject = context.problem, context.subject
    products = math.prod(problem.view) * problem.extents.length
    is_large = products > _MOST_PRODUCTS or max(map(math.prod, problem.shapes)) > _MOST_ELEMENTS
    if is_large or context.options.scheduling:
        return None
    contract = replace(subject.contract, accumulator=PLAIN[F64])
    subject = _HostReference(**vars(subject) | {"contract": contract})
    testbed = Testbed(replace(context.case, subject=subject))
    # The first kind of data has every code of an element, and the second every code of a scale.
    for data in Check.BOUND, Check.OPERANDS:
        sample = Sample.draw(testbed.case, data)
        output = testbed.decode(testbed.run(sample, check=context.check))
        if (verdict := judge(testbed, sample, output, diagnose=False)).outcome is Outcome.FAILED:
            found = verdict.finding
            headline = f"CUTLASS's host reference, through the kernel's layouts: {found.headline}"
            likely = "the kernel takes a tensor, its scales or the metadata in another layout"
            return context.verdict(replace(found, headline=headline, likely=found.likely or likely))
    return context.verdict()


REFERENCE = Checker(Check.REFERENCE, check_reference, Phase.HOST, (query("reference"), accepted))
