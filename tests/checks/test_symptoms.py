"""A known fault excuses the symptom that it describes, and no other."""

import itertools
from dataclasses import dataclass, replace

import pytest
from planting import on_cpu

from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.verdicts import Check, Finding, Kind, Outcome, Verdict
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.numerics.formats import F16, F32, S8, S32, TF32
from pytest_cutlass.registry.faults import apply_faults, covering
from pytest_cutlass.registry.files import BUILT_IN, BUILT_IN_FAULTS, load_cases, load_faults
from pytest_cutlass.runner.stages import check_results
from pytest_cutlass.subjects.tensors import view

OF_THE_OUTPUT = "exact", "bound", "accumulator", "rounding", "operands", "specials", "scalars"


@dataclass(frozen=True)
class Faulty(TorchGemm):
    fault: object = None

    def launch(self, problem, options, tensors):
        matrices = self.storage(problem, options).matrices
        a, b, c, d = (view(tensors[name], where) for name, where in matrices.items())
        addend = problem.beta * c.double() if problem.beta else 0
        self.fault(a, b, d, (problem.alpha * (a.double() @ b.double()) + addend).to(d.dtype))


def writes_nothing(a, b, d, right): ...


def is_off(a, b, d, right):
    d.copy_(right + 1)


def is_off_and_skips_a_row(a, b, d, right):
    d[:, 1:] = right[:, 1:] + 1


def is_off_and_overruns(a, b, d, right):
    d.as_strided((1,), (1,), d.storage_offset() + d.shape[2]).zero_()
    d.copy_(right + 1)


def is_off_and_changes_a(a, b, d, right):
    d.copy_(right + 1)
    a.add_(1)


def failures(fault, a=F16, d=F32, k=40, **settings):
    subject = on_cpu(Faulty, a, d, fault=fault)
    verdicts = check_results(Case(subject, Gemm(20, 30, k, **settings), Options(ld_pad=1)))
    return [each for each in verdicts if each.outcome is Outcome.FAILED]


@pytest.mark.parametrize("types", [(F16, F32), (S8, S32)], ids=str)
@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (writes_nothing, "never written"),
        (is_off_and_skips_a_row, "never written"),
        (is_off_and_overruns, "wrote"),
        (is_off_and_changes_a, "changed its input"),
    ],
)
def test_an_entry_must_name_what_comes_with_the_wrong_elements(registry, types, fault, symptom):
    def excuse(fault, *messages):
        entry = '[[faults]]\ncases = "*"\ncheck = ["exact", "bound"]\nreason = "Known."\n'
        faults = load_faults([registry(f"{entry}message = {[*messages]}" if messages else entry)])
        return [apply_faults(each, faults, "4.2.0") for each in failures(fault, *types)]

    for messages in [], ["elements wrong"]:
        assert [each.outcome for each in excuse(is_off, *messages)] == [Outcome.KNOWN_FAULT] * 2
        found = excuse(fault, *messages)
        assert [each.outcome for each in found] == [Outcome.FAILED] * 2
        assert found[0].detail.endswith(f'entry 1, whose `message` does not say "{symptom}"')
    assert {each.outcome for each in excuse(fault, "wrong", symptom)} == {Outcome.KNOWN_FAULT}


@pytest.mark.parametrize("fault", [writes_nothing, is_off])
def test_no_built_in_entry_excuses_an_output_that_is_unwritten_or_merely_wrong(fault):
    faults, (failure, _) = load_faults([BUILT_IN_FAULTS]), failures(fault, beta=1)
    faults = [each for each in faults if set(each.check) & set(OF_THE_OUTPUT)]
    listed = [
        replace(failure, id=id, check=check)
        for id in [case.id for case in load_cases(BUILT_IN)]
        for check in map(Check, OF_THE_OUTPUT)
        if covering(faults, id, check, "4.2.0")
    ]
    outcomes = {apply_faults(each, faults, "4.2.0").outcome for each in listed}
    assert (outcomes, len(listed) > 124) == ({Outcome.FAILED}, True)


def test_no_built_in_entry_rests_on_a_signal_or_covers_a_users_function():
    faults = load_faults([BUILT_IN_FAULTS])
    assert not [each for each in faults if "SIG" in str(each.message)]
    id = "gemm-cuda-f16-f16-f32-multistage_gemm/8x8x0"
    assert not covering(faults, id, Check.COMPLETES, "4.2.0")


def test_an_entry_excuses_no_fault_of_the_set_up(registry):
    faults = load_faults([registry('[[faults]]\ncases = "*"\ncheck = "compiles"\nreason = "x"')])
    killed = Verdict("k", Check.COMPILES, Outcome.FAILED, Finding("killed", Kind.HARNESS_ERROR))
    assert apply_faults(killed, faults, "4.2.0") == killed


def test_a_failure_names_the_settings_that_it_needs():
    def drops_c(a, b, d, right):
        d.copy_(2 * (a.double() @ b.double()))

    def needs(**settings):
        lines = failures(drops_c, **settings)[0].detail.splitlines()
        return [line for line in lines if line.startswith("needs")]

    assert needs(alpha=2, beta=1, batch=2) == ["needs   `beta`: it is right at the default"]
    assert needs(alpha=1, beta=1) == []


def test_a_failure_says_if_it_needs_an_empty_k():
    def never_clears(a, b, d, right):
        d.copy_(right if b.shape[1] else right + 1)

    assert "needs   a K of 0" in failures(never_clears, k=0)[0].detail
    assert "needs" not in failures(is_off, k=0)[0].detail


def test_a_race_needs_no_setting_for_a_known_fault_to_match():
    launches = itertools.count()

    def is_wrong_once(a, b, d, right):
        d.copy_(right + (next(launches) == 0))

    detail = failures(is_wrong_once, beta=1)[0].detail
    assert "a race" in detail
    assert "needs" not in detail


def test_operands_that_pass_through_f16_are_named():
    def narrows(a, b, d, right):
        d.copy_(a.half().double() @ b.half().double())

    subject = on_cpu(Faulty, F32, fault=narrows)
    subject = replace(subject, contract=replace(subject.contract, a=TF32, b=TF32))
    verdicts = check_results(Case(subject, Gemm(20, 30, 40)))
    failure = next(each for each in verdicts if each.outcome is Outcome.FAILED)
    assert failure.check == Check.OPERANDS
    assert "likely  the operands are rounded to f16" in failure.detail
