"""A subject that is right on a workspace of zeros, and on no other."""

from dataclasses import dataclass

import pytest
import torch
from planting import on_cpu

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.numerics.formats import F32
from pytest_cutlass.runner.stages import check_results


@dataclass(frozen=True)
class AddsIntoItsWorkspace(TorchGemm):
    clears: str = "never"

    def workspace_bytes(self, problem, options):
        return 4 * problem.m * problem.n

    def launch(self, problem, options, tensors):
        super().launch(problem, options, tensors)
        sums, d = (tensors[name].view(torch.float32) for name in ("workspace", "d"))
        if self.clears == "first":
            sums.zero_()
        d.copy_(sums.add_(d))
        if self.clears == "last":
            sums.zero_()


def verdicts_if_it_clears(when):
    subject = on_cpu(AddsIntoItsWorkspace, F32, clears=when)
    return {each.check: each for each in check_results(Case(subject, Gemm(9, 10, 11)))}


@pytest.mark.parametrize("when", ["never", "last"])
def test_a_workspace_that_is_taken_for_zeros_fails_that_check_alone(when):
    verdicts = verdicts_if_it_clears(when)
    assert [x.check for x in verdicts.values() if x.outcome is Outcome.FAILED] == [Check.WORKSPACE]
    assert verdicts[Check.WORKSPACE].finding.likely == "it takes its workspace for zeros"


def test_a_workspace_that_is_cleared_first_passes():
    assert verdicts_if_it_clears("first")[Check.WORKSPACE].outcome is Outcome.PASSED
