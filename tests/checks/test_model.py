from dataclasses import dataclass, replace

import numpy as np
import pytest
from planting import on_cpu

from pytest_cutlass.arch import modelled_unit
from pytest_cutlass.checks.model import check_model, predict
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Check, Outcome, overall
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.numerics.formats import F16, F32
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.numerics.tensor_core import multiply
from pytest_cutlass.oracle.samples import Sample


@dataclass(frozen=True)
class Modelled(TorchGemm):
    confirmed: bool = True

    def summation(self, problem, options):
        return Summation(modelled_unit(90, F16), 64, confirmed=self.confirmed)


@pytest.fixture(scope="module")
def predicted():
    case = Case(on_cpu(Modelled, F16), Gemm(500, 450, 40, alpha=0.3, beta=0.7))
    sample = Sample.draw(case, Check.BOUND)
    everything = map(np.arange, case.problem.view)
    return case, sample, [*predict(case.subject.summation(None, None), sample, *everything)]


def test_each_way_to_compile_the_epilogue_passes_on_a_sample(predicted):
    case, sample, outputs = predicted
    assert len({each.tobytes() for each in outputs}) == 3
    for verdict in (check_model(case, sample, each) for each in outputs):
        assert verdict.outcome is Outcome.PASSED
        assert verdict.measures["elements"] < 500 * 450 / 2


@pytest.mark.parametrize("at", [(0, 0), (499, 449), (31, 448), (480, 32)])
def test_one_bit_at_an_edge_is_never_sampled_away(predicted, at):
    case, sample, (output, *_) = predicted
    output = output.copy()
    output[0][at] += F32.spacing(output)[0][at]
    verdict = check_model(case, sample, output)
    assert verdict.outcome is Outcome.FAILED
    assert verdict.detail.startswith("1 of ")
    assert f"first   d{list(at)} = " in verdict.detail


def test_where_it_is_not_confirmed_a_difference_is_only_reported(predicted):
    case, sample, _ = predicted
    case = replace(case, subject=replace(case.subject, confirmed=False))
    verdict = check_model(case, sample, F32.round(sample.reference.values))
    assert 0 < verdict.measures["agreement"] < 1
    assert overall([verdict, replace(verdict, outcome=Outcome.PASSED)]) is Outcome.PASSED


def test_each_tile_adds_the_parts_of_its_own_k_in_order():
    case = Case(on_cpu(Modelled, F16), Gemm(40, 24, 200))
    sample, whole = Sample.draw(case, Check.BOUND), case.subject.summation(None, None)
    a, b = (each.values[0] for each in (sample.inputs.a, sample.inputs.b))
    parts = [
        multiply(a[:, k], b[k], (F16, F16), whole.unit).astype(np.float32)
        for k in (slice(200), slice(64), slice(64, 192), slice(192, 200))
    ]
    expected = parts[0].copy()
    expected[32:, :16] = (parts[1] + parts[2] + parts[3])[32:, :16]
    split = replace(whole, cuts={(0, 1, 0): [1, 3]}, tile=(32, 16))
    predicted = next(predict(split, sample, *map(np.arange, case.problem.view)))[0]
    assert predicted.tolist() == expected.tolist() != parts[0].tolist()
