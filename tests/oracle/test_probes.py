"""No legitimate arithmetic may fail on any kind of data, whatever the types and the operation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from planting import Given, declared

from pytest_cutlass.checks.model import predict
from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.runner.stages import check_results
from pytest_cutlass.subjects.tensors import dtype

FLOATS = ["f16", "bf16", "f32", "e4m3", "e5m2"]


@settings(max_examples=150)
@given(
    a=st.sampled_from([*FLOATS, "tf32", "s8", "f64"]),
    b=st.sampled_from([None, None, *FLOATS, "s8"]),
    c=st.sampled_from([None, *FLOATS]),
    d=st.sampled_from([None, *FLOATS]),
    accumulate=st.sampled_from([None, None, "f16", "bf16", "f32", "f64"]),
    shape=st.sampled_from([(40, 30, 1), (30, 40, 5), (24, 20, 70), (6, 11, 600)]),
    wide=st.booleans(),
)
def test_a_loop_in_the_declared_type_or_a_wider_one_passes(a, b, c, d, accumulate, shape, wide):
    def loop(a, b, c, alpha, beta):
        summed = torch.float64 if wide else dtype(contract.accumulator.format)
        total = torch.zeros(len(a), b.shape[1], dtype=summed)
        for k in torch.randperm(len(b), generator=torch.Generator().manual_seed(0)):
            total += (a[:, k, None].double() * b[k].double()).to(summed)
        scaled = torch.float64 if wide else dtype(contract.epilogue)
        return (alpha * total.to(scaled) + beta * c.to(scaled)).to(dtype(contract.d))

    types = {"a": a, "b": b, "c": c, "d": d, "accumulate": accumulate}
    (declaration,) = declarations(declared(loop, "gemm", device="cpu", **types))
    try:
        case = candidate_cases(declaration, Given(Path(), "", "loop", loop), loop)[0]
    except BadInput:
        assume(False)
    contract = case.subject.contract
    alpha, beta = (-2, 3) if contract.epilogue.is_integer else (-1.7, 0.3)
    verdicts = check_results(replace(case, problem=Gemm(*shape, alpha=alpha, beta=beta)))
    assert [each for each in verdicts if each.outcome is Outcome.FAILED] == []
    assert Check.SPECIALS in {each.check for each in verdicts}


@pytest.mark.parametrize("check", [Check.EXACT, Check.ACCUMULATOR, Check.ROUNDING, Check.OPERANDS])
@pytest.mark.parametrize("capability", [89, 90, 100])
@pytest.mark.parametrize(
    "entry",
    [
        {"op": "gemm", "a": "f16", "d": "f16", "shapes": "40x24x328"},
        {"op": "gemm", "a": "tf32", "shapes": "40x24x68"},
        {"op": "gemm", "a": "e4m3", "b": "e5m2", "fast_accum": True, "shapes": "9x24x20000"},
        {"op": "sparse_gemm", "a": "bf16", "d": "bf16", "shapes": "40x24x144"},
        {"op": "blockwise_gemm", "a": "e4m3", "shapes": "40x24x2320"},
        {"op": "blockwise_gemm", "a": "e5m2", "scale_block": "1x1x128", "shapes": "40x24x272"},
        {"op": "conv2d", "x": "bf16", "shapes": "2x6x5x24*20x3x3", "padding": 1},
        {"op": "conv3d_dgrad", "dy": "f16", "shapes": "2x3x4x5x16*40x2x1x3", "padding": 1},
        {"op": "conv2d_wgrad", "x": "f16", "d": "f16", "shapes": "24x4x5x8*24x2x3"},
    ],
    ids=lambda entry: entry["shapes"],
)
def test_modelled_tensor_cores_pass(entry, capability, check):
    ((_, (case,)),) = Entry.read(entry | {"arch": "sm90", "alpha": 2, "beta": 1})[0].listings()
    sample, summation = Sample.draw(case, check), case.subject.mma.summation(capability)
    with np.errstate(invalid="ignore"):
        for output in predict(summation, sample, *map(np.arange, case.problem.view)):
            assert not sample.compare(Operand(output.reshape(case.problem.shapes.d))).wrong.size
            assert np.count_nonzero(output) > output.size / 8
