import pytest

from pytest_cutlass.records import Check, Outcome, Result, Verdict
from pytest_cutlass.reporting.summary import summarise
from pytest_cutlass.terms import Family, Stage, Target


@pytest.mark.parametrize(("outcome", "is_named"), [(Outcome.PASSED, True), (Outcome.FAILED, False)])
def test_checks_that_a_failure_cut_short_are_not_said_not_to_apply(outcome, is_named):
    verdicts = (Verdict("case", Check.INPUTS, outcome),)
    lines = summarise([Result(Stage.CPU, Target.CPU, (Family.DENSE,), verdicts)])
    assert any(line.startswith("checks that applied to no case") for line in lines) == is_named
