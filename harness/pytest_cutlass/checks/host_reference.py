"""CUTLASS's host reference, on the arguments that a launch would use, against ours. Needs no GPU.

It reads and writes through the kernel's own types and layouts. So it agrees only if our packing,
scales, metadata and arguments are what that kernel takes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pytest_cutlass.checks.product import judge
from pytest_cutlass.checks.samples import Sample
from pytest_cutlass.checks.testbed import ProductTestbed
from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.emit import library
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import F64
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.subjects.emitted import EmittedKernel

if TYPE_CHECKING:
    from torch import Tensor

_MOST_PRODUCTS = 2**28
_MOST_ELEMENTS = 2**22  # in one tensor


@dataclass(frozen=True)
class _OnHost(EmittedKernel):
    device = "cpu"

    @property
    def contract(self) -> Contract:
        return replace(self.kernel.contract, accumulator=PLAIN[F64])

    def workspace_bytes(self, problem: Problem, options: Options) -> int:
        return 0

    def launch(self, problem: Problem, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        library.reference(self.binary, self.call(problem, options, addresses))


def check_reference(case: Case[EmittedKernel, Product]) -> list[Verdict]:
    """No verdict for a large problem, or for one that only varies the scheduler's options."""
    problem, subject = case.problem, case.subject
    products = math.prod(problem.view) * problem.extents.length
    is_large = products > _MOST_PRODUCTS or max(map(math.prod, problem.shapes)) > _MOST_ELEMENTS
    if is_large or case.options.scheduling:
        return []
    on_host = replace(case, subject=_OnHost(subject.kernel, subject.built))
    testbed = ProductTestbed(on_host)
    # The first kind of data has every code of an element, and the second every code of a scale.
    for data in Check.BOUND, Check.OPERANDS:
        sample = Sample.draw(on_host, data)
        output = testbed.decode(testbed.run(sample, check=Check.REFERENCE))
        if (verdict := judge(testbed, sample, output, diagnose=False)).outcome is Outcome.FAILED:
            detail = f"CUTLASS's host reference, through the kernel's layouts: {verdict.detail}"
            cause = (
                "likely  the kernel takes a tensor, its scales or the metadata in another layout"
            )
            return [Verdict(case.id, Check.REFERENCE, Outcome.FAILED, f"{detail}\n{cause}")]
    return [Verdict(case.id, Check.REFERENCE, Outcome.PASSED)]
