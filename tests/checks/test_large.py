"""Pooled data, on problems that are small enough to be checked whole as well."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from mutants import candidates_in, cpu_grouped, cpu_mixed, cpu_scaled, cpu_sparse
from planting import Given, declared

from pytest_cutlass.checks import large
from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Outcome, first_failure, overall
from pytest_cutlass.oracle import pooled, problem
from pytest_cutlass.oracle.pooled import Pooled
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.registry.files import BUILT_IN, load_cases
from pytest_cutlass.runner.stages import check_results


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(problem, "_LEAST_POOLED", (2**16, 2**40))
    monkeypatch.setattr(pooled, "_MOST_LINES", 24)
    monkeypatch.setattr(pooled, "_PIECE_ELEMENTS", 2**14)


def case_of(function, shape=None, **keys):
    if keys:
        function = declared(function, "gemm", device="cpu", shapes=shape, **keys)
    return candidate_cases(*declarations(function), Given(Path(), "", "f", function), function)[0]


def enlarged(case):
    """With several blocks of scales each way, and five matrices of b."""
    kind, (m, n, k) = type(case.problem), map(round_up, (530, 650, 256), case.subject.tiling.step)
    if kind.operation == "grouped_gemm":
        return replace(case, problem=kind((m, 0, 4 * case.subject.tiling.step.m, 400), n, k, 5))
    return replace(case, problem=kind(m, n, k, 5 if getattr(case.subject, "is_batched", 0) else 1))


def widened(operand):
    return replace(operand, values=operand.values.astype(np.float64))


CORRECT = {
    name: each
    for module in (cpu_grouped, cpu_mixed, cpu_scaled, cpu_sparse)
    for name, each in candidates_in(module).items()
    if not each.expected[0]
}


@pytest.mark.usefixtures("everything_is_large")
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_function_passes(name):
    case = enlarged(case_of(CORRECT[name]))
    assert case.problem.is_large
    verdicts = check_results(case)
    assert first_failure(verdicts) is None
    assert {"exact", "bound", "specials"} <= {each.check for each in verdicts}


@pytest.mark.usefixtures("everything_is_large")
def test_each_kind_of_kernel_gets_the_bytes_and_the_answer_of_the_whole_problem():
    cases = [it for it in load_cases(BUILT_IN) if getattr(it.problem, "can_pool", False)]
    kinds = grouped(
        cases,
        lambda it: (
            getattr(it.subject.kernel, "launcher", ""),
            it.subject.contract.terms.__str__(),
            it.subject.contract.d.scale,
        ),
    )
    assert len(kinds) > 30
    for first, *_ in kinds.values():
        case = enlarged(replace(first, options=type(first.options)()))
        data, contract = Pooled.draw(case, "exact"), case.subject.contract
        narrow = data.inputs
        wide = replace(narrow, a=widened(narrow.a), b=widened(narrow.b))
        ours, plain = (case.subject.pack(data.problem, case.options, it) for it in (narrow, wide))
        assert all(np.array_equal(ours[name], plain[name]) for name in plain), case.id
        whole = Sample("exact", contract, data.problem, wide, None).with_inputs().reference.values
        pieces = np.concatenate([it.reference.values[0] for *_, it in data.pieces()])
        assert np.array_equal(pieces, whole[0]), case.id


@pytest.mark.usefixtures("everything_is_large")
def test_a_failure_says_where_and_whether_the_size_is_the_cause():
    def wraps(a, b):
        return a.float() @ b[:, torch.arange(b.shape[1]) % 4096].float()

    finding = first_failure(check_results(case_of(wraps, "3x5000x32", a="f16"))).finding
    assert finding.first.startswith("d[0, 4096] = ")
    assert finding.where.endswith("of columns 4096..4999")
    assert finding.likely.startswith("an index wraps, or its size takes another path")
    case = case_of(lambda a, b: a[:, :16].float() @ b[:16].float(), "3x5000x32", a="f16")
    assert "the end of K is missing" in first_failure(check_results(case)).finding.likely


def test_the_largest_layers_are_taken_and_skip_without_the_memory(monkeypatch):
    monkeypatch.setattr(large, "free_bytes", lambda: 2**30)
    for shape in "16x128256x4096", "128x129280x7168", "8192x128256x16384", "4096x4096x262144":
        verdicts = check_results(case_of(lambda a, b: None, shape, a="bf16"))
        assert overall(verdicts) is Outcome.SKIPPED
        assert "GiB of free memory on the host" in verdicts[-1].detail
    with pytest.raises(BadInput, match="past the limit of 17,179,869,184 elements"):
        case_of(lambda a, b: None, "1x9000000x4096", a="bf16")
