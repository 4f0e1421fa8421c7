from dataclasses import dataclass, replace

import pytest
import torch
from planting import on_cpu

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Check, Outcome, overall
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.numerics.formats import BF16, E4M3, F16, F32
from pytest_cutlass.runner.stages import check_results

PROBLEM = Gemm(33, 47, 200, batch=2, alpha=1.5, beta=-0.3)


@dataclass(frozen=True)
class Mutant(TorchGemm):
    formula: object = None

    def launch(self, problem, options, tensors):
        a, b, c, d = (
            tensors[name]
            .view(getattr(torch, where.format.dtype_name))
            .as_strided(where.shape, where.strides)
            for name, where in self.storage(problem, options).matrices.items()
        )
        self.formula(a.float(), b.float(), c.float(), d, problem.alpha, problem.beta)


def outcomes(formula, a=F16, d=F32):
    subject = on_cpu(Mutant, a, d, formula=formula)
    verdicts = check_results(Case(subject, PROBLEM, Options(ld_pad=1)))
    return {verdict.check: verdict.outcome for verdict in verdicts}


def reversed_order(a, b, c, d, alpha, beta):
    d.copy_(alpha * (a.flip(2) @ b.flip(1)) + beta * c)


def drops_one_product(a, b, c, d, alpha, beta):
    d.copy_(alpha * (a[..., 1:] @ b[:, 1:]) + beta * c)


def leaves_one_element(a, b, c, d, alpha, beta):
    last = d[-1, -1, -1].clone()
    reversed_order(a, b, c, d, alpha, beta)
    d[-1, -1, -1] = last


def ignores_beta(a, b, c, d, alpha, beta):
    d.copy_(alpha * (a @ b) + c)


def narrows_inputs(a, b, c, d, alpha, beta):
    reversed_order(a.bfloat16().float(), b, c, d, alpha, beta)


def truncates_output(a, b, c, d, alpha, beta):
    d.copy_(((alpha * (a @ b) + beta * c).view(torch.int32) & -65536).view(torch.float32))


def writes_before_the_start(a, b, c, d, alpha, beta):
    reversed_order(a, b, c, d, alpha, beta)
    d.as_strided((1,), (1,), d.storage_offset() - 1).zero_()


@pytest.mark.parametrize("d", [F32, F16, BF16], ids=str)
def test_another_order_of_summation_passes(d):
    assert set(outcomes(reversed_order, d=d).values()) == {Outcome.PASSED}


@pytest.mark.parametrize("formula", [drops_one_product, leaves_one_element, ignores_beta])
@pytest.mark.parametrize("d", [F32, BF16], ids=str)
def test_a_structural_fault_fails_on_both_kinds_of_data(formula, d):
    found = outcomes(formula, d=d)
    assert found[Check.EXACT] is found[Check.BOUND] is Outcome.FAILED


def test_lost_input_precision_needs_the_random_data():
    found = outcomes(narrows_inputs)
    assert (found[Check.EXACT], found[Check.BOUND]) == (Outcome.PASSED, Outcome.FAILED)


def test_a_write_before_the_output_fails():
    assert outcomes(writes_before_the_start)[Check.GUARDS] is Outcome.FAILED


def test_a_truncated_output_fails():
    assert outcomes(truncates_output, d=BF16)[Check.BOUND] is Outcome.FAILED


@pytest.mark.parametrize(("k", "outcome"), [(64, Outcome.PASSED), (2048, Outcome.INCONCLUSIVE)])
def test_hoppers_fast_fp8_accumulation_is_inconclusive_at_a_long_k(k, outcome):
    subject = on_cpu(TorchGemm, E4M3)
    contract = replace(
        subject.contract, accumulator=ARCHITECTURES[Target.SM90].cores["dense"][E4M3].accumulator
    )
    assert (
        overall(check_results(Case(replace(subject, contract=contract), Gemm(8, 9, k)))) is outcome
    )


def test_data_depends_on_the_case_and_the_seed_alone():
    case = Case(on_cpu(TorchGemm, F32), PROBLEM)
    first, other, again = (check_results(replace(case, run_seed=seed)) for seed in (0, 1, 0))
    assert first == again != other
