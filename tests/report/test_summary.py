import pytest
from made_up import report
from msgspec.structs import replace

from pytest_cutlass.core.terms import Family, Stage, Target
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Result, Verdict
from pytest_cutlass.report import explain
from pytest_cutlass.report.pages.view import View
from pytest_cutlass.report.schema import entry
from pytest_cutlass.report.summary import summarise


@pytest.mark.parametrize(("outcome", "is_named"), [(Outcome.PASSED, True), (Outcome.FAILED, False)])
def test_checks_that_a_failure_cut_short_are_not_said_not_to_apply(outcome, is_named):
    verdicts = (Verdict("case", Check.INPUTS, outcome),)
    lines = summarise([Result(Stage.CPU, Target.CPU, (Family.DENSE,), verdicts)])
    assert any(line.startswith("checks that applied to no case") for line in lines) == is_named


def test_partitions_are_counted_with_the_balance_of_those_that_split():
    measures = [(0, 0.1), (2, 0.5), (1, 0.7), (9, 0.9)]
    verdicts = (
        *(
            Verdict(
                "case",
                Check.PARTITION,
                Outcome.PASSED,
                Finding(""),
                {"split_tiles": n, "balance": b},
            )
            for n, b in measures
        ),
        Verdict("search", Check.SEARCH, Outcome.PASSED, Finding(""), {"problems": 150}),
    )
    result = Result(Stage.HOST, Target.SM90, (Family.STREAMK,), verdicts)
    assert not result.ran
    assert summarise([result])[-1] == (
        "stream-k: 4 listed and 150 drawn partitions are sound;"
        " the 3 listed ones that split K have a median balance of 70%"
    )


def test_a_check_that_many_cases_fail_shows_the_first_two_and_the_last():
    verdicts = [
        Verdict(f"case{i}", "layout", Outcome.FAILED, Finding("elsewhere")) for i in range(7)
    ]
    lines = explain.failure(verdicts, "pytest").splitlines()
    assert [line.split()[1] for line in lines if line.startswith("  in")] == [
        "case0",
        "case1",
        "case6",
    ]
    assert "  also    4 more of its cases fail layout" in lines


def test_a_cell_cites_three_or_more_neighbouring_footnotes_as_a_range():
    def skipped(family, reason):
        verdict = Verdict("case", Check.EXACT, Outcome.SKIPPED, Finding(reason))
        return Result(Stage.CPU, Target.CPU, (family,), (verdict,))

    results = [skipped(Family.DENSE, reason) for reason in "abcdefghi"]
    results += [skipped(Family.SPARSE, reason) for reason in "abdefhj"]
    cited = [line.split()[-1] for line in summarise(results)[1:3]]
    assert cited == ["[1-9]", "[1,2,4-6,8,10]"]


def test_silent_wrong_results_come_before_failures_at_empty_extents():
    def known(family, check, reason):
        verdict = Verdict("k/case", check, Outcome.KNOWN_FAULT, Finding(reason))
        return Result(Stage.GPU, Target.SM90, (family,), (verdict,), id=f"k/{reason}")

    results = [known(Family.DENSE, Check.COMPLETES, "no launch")] * 3
    results += (
        known(Family.DENSE, Check.PARTITION, "overrun"),
        known(Family.CONV, Check.EXACT, "wrong"),
    )
    notes = [line for line in summarise(results) if line.startswith("[")]
    assert notes == ["[1] wrong", "[2] overrun", "[3] no launch"]
    entries = [replace(entry(each), id=f"k/{number}") for number, each in enumerate(results)]
    causes = View(report(*entries)).known_faults
    assert [each.words for each in causes] == ["wrong", "overrun", "no launch"]
