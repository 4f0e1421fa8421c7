import shutil
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from benchmarks.nights import USUAL
from made_up import SETUP, bad_night, ending, failed, healthy_night, passed, report, timed
from msgspec.structs import replace
from typer.testing import CliRunner

from pytest_cutlass.cli import app
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Check, Kind, Outcome
from pytest_cutlass.report import pages
from pytest_cutlass.report.compare import compare
from pytest_cutlass.report.schema import encode, load_report, merged

OTHER = passed("other/1x1x1")
OK = passed()
WRONG = failed(OK.id, "3 of 64 elements wrong")
KNOWN = ending(OK, Outcome.KNOWN_FAULT, "It loses weights.")
STALE = failed(OK.id, "passed, and is listed as a known fault", stale_fault=True)
REFUSED = ending(OK, Outcome.REFUSED, "misaligned", Check.ACCEPTS, kind=Kind.REFUSAL)
SKIPPED = ending(OK, Outcome.SKIPPED, "needs a GPU", Check.COMPLETES)
HOST = passed("k", Stage.HOST, accepted=("8x8x8",))
HOST_REFUSES = replace(HOST, accepted=(), findings=(replace(*REFUSED.findings, case=OK.id),))
RIGHT_AT_FIRST = replace(KNOWN, passed=(Check.COMPLETES,))
KNOWN_CRASH = ending(OK, Outcome.KNOWN_FAULT, "It fails to launch.", Check.COMPLETES)
SAME_FAULT_CRASHES = ending(OK, Outcome.KNOWN_FAULT, "It loses weights.", Check.COMPLETES)
OVERRUNS = failed(OK.id, "a write past d", Check.GUARDS)
HOST_SEARCH = ending(HOST, Outcome.FAILED, "a K tile twice", Check.PARTITION, case="k/partitions")


def built(id="k", spills=0, code=""):
    return passed(id, Stage.BUILD, measures={"resources.spill_bytes": spills}, code=code)


def broken(entry):
    return ending(entry, Outcome.FAILED, "mma.hpp(212): error: no such type", Check.COMPILES)


def taking(seconds, peer=1.0, **fields):
    return timed(OK.id, seconds * 1e-4, peer * 1e-4, driver="580", clocks=USUAL, **fields)


@pytest.fixture
def command(tmp_path):
    def run(old, new, *options):
        for name, each in ("old.json", old), ("report.json", new):
            (tmp_path / name).write_bytes(each if isinstance(each, bytes) else encode(each))
        paths = str(tmp_path / "old.json"), str(tmp_path)
        return CliRunner().invoke(app, ["compare", *paths, *options])

    return run


@pytest.mark.parametrize(
    ("old", "new", "kind", "status", "strictly"),
    [
        (OK, WRONG, "newly failing", 1, 1),
        (OK, KNOWN, "newly failing", 1, 1),
        (KNOWN, WRONG, "newly failing", 1, 1),
        (WRONG, failed(OK.id, "SIGSEGV", Check.COMPLETES), "newly failing", 1, 1),
        (WRONG, replace(WRONG, findings=WRONG.findings + OVERRUNS.findings), "newly failing", 1, 1),
        (RIGHT_AT_FIRST, KNOWN_CRASH, "newly failing", 1, 1),
        (KNOWN_CRASH, KNOWN, "still failing", 0, 0),
        (RIGHT_AT_FIRST, SAME_FAULT_CRASHES, "still failing", 0, 0),
        (HOST, HOST_SEARCH, "newly failing", 1, 1),
        (HOST_SEARCH, HOST, "fixed", 0, 0),
        (HOST, replace(HOST, accepted=()), "missing", 125, 125),
        (HOST_REFUSES, replace(HOST, accepted=()), "missing", 125, 125),
        (SKIPPED, WRONG, "failing, and not run before", 125, 125),
        (built(), broken(built()), "newly failing", 1, 1),
        (WRONG, WRONG, "still failing", 0, 0),
        (WRONG, KNOWN, "still failing", 0, 0),
        (WRONG, OK, "fixed", 0, 0),
        (KNOWN, OK, "fixed", 0, 0),
        (KNOWN, STALE, "fixed", 0, 0),
        (OK, REFUSED, "newly refused", 1, 1),
        (HOST, HOST_REFUSES, "newly refused", 1, 1),
        (REFUSED, OK, "newly accepted", 0, 0),
        (OK, None, "missing", 125, 125),
        (WRONG, SKIPPED, "missing", 125, 125),
        (SKIPPED, OK, "only in the new report", 0, 0),
        (built(), built(spills=64), "new spills", 0, 1),
        (built(code="a"), built(code="a"), "machine code unchanged", 0, 0),
        (passed(bits=("in", "a")), passed(bits=("in", "b")), "output bits changed", 0, 1),
        (passed(bits=("in", "a")), passed(bits=("in", "a")), "output bits unchanged", 0, 0),
        (passed(bits=("in", "a")), passed(bits=("other", "b")), "output bits not", 0, 0),
        (taking(1), taking(1.1), "slower", 1, 1),
        (taking(1), taking(0.9), "faster", 0, 0),
        (taking(1), taking(1.005), "speed unchanged", 0, 0),
        (taking(1), taking(1, 0.8, peer_version="14"), "speed unchanged", 0, 0),
        (taking(1), taking(1.035), "speed: cannot tell", 0, 125),
        (taking(1), taking(1.3, 1.3), "speed: cannot tell", 0, 125),
        (taking(1), taking(2, device="A100"), "speed: cannot tell", 0, 125),
    ],
)
def test_each_change_has_its_kind_and_its_exit_status(old, new, kind, status, strictly):
    found = compare(*(report(OTHER, *filter(None, [each])) for each in (old, new)))
    assert [each.kind[: len(kind)] for each in found.changes] == [kind]
    assert (found.status(), found.status(strict=True)) == (status, strictly)


@pytest.mark.parametrize(("new", "status"), [(OK, 0), (KNOWN, 0), (REFUSED, 0), (WRONG, 125)])
def test_a_kernel_that_compiles_at_last_has_nothing_to_regress_from(new, status):
    old = ending(OK, Outcome.KNOWN_FAULT, "It does not compile.", Check.COMPILES, case="k")
    found = compare(report(old), report(new))
    assert found.status() == status
    assert [each.id for each in found.changes if each.kind == "fixed"] == ["k"]


def test_a_changed_kernel_that_was_never_launched_is_no_verdict(command):
    old, new = ([built(id, code=code) for id in ("k", "idle")] for code in "ab")
    result = command(report(*old, OK), report(*new, OK))
    assert result.exit_code == 125
    assert "changed, and never launched: 1\n    idle\n" in result.stdout
    assert "machine code changed: 2\n" in result.stdout


@pytest.mark.parametrize(
    ("others", "status"),
    [
        ([OK], 0),
        ([KNOWN_CRASH], 0),
        ([HOST_REFUSES], 0),
        ([HOST], 125),
        ([HOST, SKIPPED], 125),
        ([SKIPPED, replace(KNOWN_CRASH, id="k/0x8x8")], 125),
    ],
)
def test_a_changed_kernel_must_have_been_put_to_a_gpu_if_it_can_be(others, status):
    reports = (report(built(code=code), *others) for code in "ab")
    assert compare(*reports).status() == status


@pytest.mark.parametrize(("tests", "status"), [([HOST], 125), ([HOST, built(code="a")], 0)])
def test_under_other_headers_only_its_digest_shows_that_a_kernel_is_unchanged(tests, status):
    new = report(*tests, setups=(replace(SETUP, headers="other"),))
    assert compare(report(*tests), new).status() == status
    assert compare(report(*tests), report(*tests)).status() == 0


def test_kernels_that_were_skipped_for_want_of_a_compiler_are_no_verdict():
    uncompiled = ending(built(), Outcome.SKIPPED, "nvcc was not found", Check.COMPILES)
    found = compare(report(OTHER, uncompiled), report(OTHER, uncompiled))
    assert found.status() == 125
    assert found.gaps == ("the new run had no compiler for 1 kernel",)


@pytest.mark.parametrize(("entry", "status"), [(OK, 0), (WRONG, 1)])
def test_a_new_report_from_before_the_old_run_is_no_verdict(command, entry, status):
    now = report().created
    yesterdays = report(entry, created=now - timedelta(days=1))
    result = command(report(OK), yesterdays)
    assert result.exit_code == 125
    assert "left open: the new report was written before the old run began" in result.stdout
    assert command(report(OK), yesterdays, "--any-order").exit_code == status
    side_by_side = report(OK, started=now - timedelta(days=2))
    assert command(side_by_side, yesterdays).exit_code == status


def test_notes_warn_of_no_gpu_and_of_unexplained_failures(command):
    tests = built(), broken(built("other"))
    lines = command(report(*tests), report(*tests)).stdout.splitlines()
    assert [each for each in lines if "note" in each] == [
        "note: nothing ran on a GPU, so no kernel's results or speed were compared",
        "note: 1 test failed in both runs, and not as a known fault",
    ]
    assert "note" not in command(report(OK), report(OK)).stdout


def test_a_date_at_the_end_of_the_calendar_is_only_a_date(command):
    last = report(OK, created=datetime.fromisoformat("9999-12-31T23:59:59-05:00"))
    assert command(report(OK), last).exit_code == 0
    assert "9999-12-31" in pages.markdown(last)


def test_a_page_stands_for_its_report(tmp_path):
    (tmp_path / "report.json").write_bytes(encode(report(OK)))
    assert load_report(tmp_path / "report.html") == report(OK)


def test_a_broken_set_up_is_no_verdict_and_hides_no_wrong_result(command):
    kernels = built("a"), built("b")
    for old, new, gap in (
        (report(*kernels), report(*map(broken, kernels)), "no kernel compiles"),
        (report(OK), report(OK, errors=("the run was cut short",)), "the run was cut short"),
        (report(OK), report(OTHER), "no test ran in both"),
    ):
        result = command(old, new)
        assert result.exit_code == 125
        assert f"left open: {gap}" in result.stdout
    assert command(report(OK, OTHER), report(WRONG, errors=("cut short",))).exit_code == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is not UTF-8 JSON"), (b'{"version": 3}', "is of version 3"), (b"[]", "`object`")],
)
def test_a_report_that_cannot_be_read_is_no_verdict(command, content, cause):
    result = command(report(OK), content)
    assert result.exit_code == 125
    assert "report.json" in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize("arguments", [["absent", "absent"], ["one"], ["a", "b", "--typo"]])
def test_a_mistyped_command_does_not_blame_a_commit(arguments):
    assert CliRunner().invoke(app, ["compare", *arguments]).exit_code == 125


def test_the_account_groups_by_cause_and_names_what_else_differs(command):
    new = replace(bad_night(), setups=(replace(SETUP, cutlass="4.7.0"),))
    lines = [" ".join(each.split()) for each in command(healthy_night(), new).stdout.splitlines()]
    assert {"cutlass 4.2.0 4.7.0", "nvcc 13.0.88 same"} <= set(lines)
    assert sum(each.startswith("exact: one K tile is missing") for each in lines) == 1
    assert lines[-1] == "verdict: REGRESSION"
    in_full = command(healthy_night(), new, "--all").stdout
    wrong = [each for each in new.tests if each.rerun and each.stage is Stage.GPU]
    assert wrong
    assert all(each.id in in_full for each in wrong)


def test_a_report_is_no_verdict_on_itself_and_no_regression_from_its_like(command):
    assert command(bad_night(), bad_night()).exit_code == 125
    later = replace(bad_night(), created=bad_night().created + timedelta(days=1))
    result = command(bad_night(), later, "--strict")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "verdict: no regression")


def test_an_appended_run_replaces_results_and_a_skip_does_not():
    assert merged(report(WRONG, OTHER), report(OK)).tests == (OK, OTHER)
    assert merged(report(WRONG), report(SKIPPED)).tests == (WRONG,)
    assert merged(report(taking(1)), report(vanished=(OK.id, "x"))).vanished == ("x",)


@pytest.mark.parametrize(
    "later",
    [
        report(OK, started=report().created - timedelta(seconds=1)),
        report(OK, setups=(replace(SETUP, seed=1),)),
        report(replace(OK, ran_on="NVIDIA A100")),
    ],
    ids=["side by side", "another seed", "another GPU"],
)
def test_a_pass_that_is_no_rerun_does_not_replace_a_failure(later):
    assert merged(report(WRONG), later).tests == (WRONG,)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            "compare . history/H100/0001.json",
            "is a run of a history, not a report; `pytest-cutlass h",
        ),
        ("compare . history", "is a run of a history, not a report"),
        (
            "compare . history/H100/accepted/0001.json",
            "is an acceptance of a history, not a report",
        ),
        ("compare . saved/Linux/0001_a.json", "is a pytest-benchmark file, not a report"),
        ("compare . saved", "is a pytest-benchmark file, not a report"),
        ("history report.json", "is a report, not a run of a history; `pytest-cutlass compare`"),
        ("history saved", "is a pytest-benchmark file, not a run of a history"),
        ("history history/H100/0001.json", "is one run of a history; name its folder"),
    ],
)
def test_a_file_of_another_command_is_named_for_what_it_is(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "stored/1", tmp_path / "stored"))
    Path("saved/Linux").mkdir(parents=True)
    Path("saved/Linux/0001_a.json").write_text('{"benchmarks": [], "version": "5.2.3"}')
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code in (4, 125)
    assert words in result.stderr
