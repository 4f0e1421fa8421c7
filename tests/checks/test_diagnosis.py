"""Causes that only a second problem, or other options, can show."""

from dataclasses import dataclass, replace

import pytest
import torch
from planting import on_cpu

from pytest_cutlass.core.cases import SCHEDULING, Case, Decomposition
from pytest_cutlass.core.terms import Level, Stage
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.numerics.formats import F16, F32
from pytest_cutlass.registry.files import load_faults
from pytest_cutlass.runner.runner import Runner
from pytest_cutlass.runner.stages import check_results
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.subjects.tensors import view

SPLITS_WRONGLY = "it splits a ragged K wrongly"


@dataclass(frozen=True)
class Faulty(TorchGemm):
    product: object = None

    def launch(self, problem, options, tensors):
        matrices = self.storage(problem, options).matrices
        a, b, _, d = (view(tensors[name], where) for name, where in matrices.items())
        is_split = options.decomposition is not Decomposition.DATA_PARALLEL
        d.copy_(self.product(a.float(), b.float(), is_split))


def masks_each_part(a, b, is_split):
    masked = a.shape[2] % 32 * is_split
    return a[..., masked:] @ b[:, masked:]


def drops_a_part(a, b, is_split):
    return a[..., 32 * is_split :] @ b[:, 32 * is_split :]


def floors_k(a, b, is_split):
    return a[..., : a.shape[2] // 32 * 32] @ b[:, : a.shape[2] // 32 * 32]


def sums_in_f16(a, b, is_split):
    parts = zip(a.split(32, 2), b.split(32, 1), strict=True)
    return sum(((x @ y).half() for x, y in parts), torch.zeros(1).half()).float()


def case_of(product, problem):
    return Case(on_cpu(Faulty, F16, F32, product=product, scheduling=SCHEDULING), problem)


@pytest.mark.parametrize(
    ("product", "problem", "cause"),
    [
        (masks_each_part, Gemm(2, 3, 72), SPLITS_WRONGLY),
        (drops_a_part, Gemm(20, 30, 72), "one K tile is missing"),
        (floors_k, Gemm(1, 1, 8), "it mishandles the end of K: a K of 32 is right"),
        (sums_in_f16, Gemm(64, 64, 64), "of the largest element, but for sums that overflow"),
    ],
)
def test_the_cause_is_named(product, problem, cause):
    assert cause in check_results(case_of(product, problem))[0].finding.likely


@pytest.mark.parametrize(
    ("product", "outcome"), [(masks_each_part, Outcome.KNOWN_FAULT), (drops_a_part, Outcome.FAILED)]
)
def test_a_known_fault_goes_by_the_cause_in_its_cases_first_failure(registry, product, outcome):
    entry = f'cases = "*"\ncheck = ["exact", "bound"]\nmessage = "{SPLITS_WRONGLY}"\nreason = "x"'
    runner = Runner(load_faults([registry(f"[[faults]]\n{entry}")]), "4.2.0", Level.SMOKE)
    case = case_of(product, Gemm(20, 30, 72))
    exact, bound, _ = check_results(case)
    other = replace(bound, id="another")
    found = runner.with_faults(
        Task(case.id, Stage.CPU, case.subject, [case]), [exact, bound, other]
    )
    assert [each.outcome for each in found] == [outcome, outcome, Outcome.FAILED]
