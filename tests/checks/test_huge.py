"""The mechanism, at 2^20 elements. The nightly level runs it at 2^31."""

import math
from dataclasses import dataclass

import pytest
import torch
from planting import on_cpu

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Outcome, overall
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.families.gemm import problem as gemm
from pytest_cutlass.families.gemm.keys import ScaleKeys
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.families.grouped import problem as grouped
from pytest_cutlass.families.grouped.torch_cpu import TorchGroups
from pytest_cutlass.families.voxel.problem import VoxelConv
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.formats import F16, S8
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.files import BUILT_IN, load_cases
from pytest_cutlass.runner.stages import check_results


@dataclass(frozen=True)
class WrapsAt20Bits(TorchGemm):
    def launch(self, problem, options, tensors):
        a = tensors["a"].view(torch.int16)
        wrapped = a[torch.arange(len(a)) % 2**20].view(torch.uint8)
        super().launch(problem, options, dict(tensors) | {"a": wrapped})


@pytest.fixture
def verdicts(monkeypatch):
    monkeypatch.setattr(gemm, "HUGE_ELEMENTS", 2**20 + 2**18)

    def run(subject):
        edge = gemm.Gemm.huge(subject.tiling)
        return check_results(Case(subject, edge.problem, edge.options, edge.expect))

    return run


@pytest.mark.parametrize("layout", ["tnt", "ntn"])
def test_a_right_product_passes_and_a_wrapped_offset_fails(verdicts, layout):
    assert overall(verdicts(on_cpu(TorchGemm, F16, layout=layout))) is Outcome.PASSED
    assert overall(verdicts(on_cpu(WrapsAt20Bits, F16, layout=layout))) is Outcome.FAILED


def test_the_failure_names_the_period_and_the_cause(verdicts):
    detail = verdicts(on_cpu(WrapsAt20Bits, F16))[0].detail
    assert "in period 5 of 7" in detail  # 2^20 / 521 is row 2,012, and a period has 384
    assert "d[2012, " in detail
    assert "wraps at 32 bits" in detail


@pytest.mark.parametrize("scale_a", ["tensor", "row", "128x64"])
def test_scales_zero_points_and_a_bias_repeat_with_their_rows(verdicts, scale_a):
    keys = {"scale_b": "64x64", "zero_a": True, "bias": F16, "activation": Activation.GELU}
    subject = TorchGemm.configure(ScaleKeys(Target.CPU, S8, scale_a=scale_a, **keys))
    assert overall(verdicts(subject)) is Outcome.PASSED


class WrapsAtTheSeventhGroup(TorchGroups):
    def product(self, problem, a, b):
        return super().product(problem, a, b[torch.arange(len(b)) % 7])


@pytest.mark.parametrize(
    ("kind", "outcome"), [(TorchGroups, "passed"), (WrapsAtTheSeventhGroup, "failed")]
)
def test_groups_repeat_with_their_weights_and_their_offsets_do_not(monkeypatch, kind, outcome):
    monkeypatch.setattr(grouped, "HUGE_ELEMENTS", 2**24)
    keys = ScaleKeys(Target.CPU, F16, scale_a="row", scale_b="column", bias=F16)
    subject = kind.configure(keys, grouped.GroupedGemm)
    edge = grouped.GroupedGemm.huge(subject.tiling)
    assert overall(check_results(Case(subject, edge.problem, edge.options, edge.expect))) == outcome


def test_too_little_memory_is_a_skip(verdicts, monkeypatch):
    monkeypatch.setattr(Cpu, "free_bytes", lambda executor: 2**20)
    (verdict,) = verdicts(on_cpu(TorchGemm, F16))
    assert verdict.outcome is Outcome.SKIPPED
    assert "of free memory" in verdict.detail


def test_each_product_has_one_whose_operand_and_output_pass_2_to_the_31():
    problems = [case.problem for case in load_cases(BUILT_IN) if case.options.period]
    products = {it.problem for it in OPERATIONS.values() if issubclass(it.problem, Product)}
    # Coordinates cannot repeat. test_voxel_ops.py takes those kernels past 2^31 elements.
    assert {type(each) for each in problems} == products - {VoxelConv}
    for each in problems:
        stored = each.extents.rows * each.extents.reduction_length.length
        sizes = stored, each.view.rows * each.view.columns
        if isinstance(each, grouped.GroupedGemm):  # a model's experts are what is huge
            sizes = [math.prod(each.shapes.b)]
        assert min(sizes) > 2**31


def test_the_buffers_of_each_built_in_one_repeat():
    """The CPU can tell, before a GPU's night is lost to it."""
    for case in (case for case in load_cases(BUILT_IN) if case.options.period):
        once, twice = (
            case.subject.storage(case.problem.with_outer(count * case.options.period), case.options)
            for count in (1, 2)
        )
        assert (twice.a.span, twice.d.span) == (2 * once.a.span, 2 * once.d.span), case.id
