import json
import shlex
import sys
from xml.etree import ElementTree

import pytest

from pytest_cutlass.report.schema import load_report

MODULE = """
import functools, os, time
from pytest_cutlass import candidate

def seconds():
    return float(os.environ["SLEEP"])

@candidate("gemm", a="f32", device="cpu", timed="8x8x8")
def sleeps(a, b):
    time.sleep(seconds())
    return a @ b

@candidate("gemm", a="f32", device="cpu", timed="8x8x8")
def wrong(a, b):
    return a @ b + 1
"""
SLOW_IN_THE_FIRST_PROCESS = """
@functools.cache
def seconds():
    with open("calls", "a") as calls:
        is_first = not calls.tell()
        print("slow" if is_first else "fast", file=calls)
    return 0.1 * is_first
"""
CASE = "gemm-cpu-f32-f32-f32-sleeps/8x8x8"
HISTORY = "--cutlass-history=history"


@pytest.fixture
def run(pytester, monkeypatch):
    """The speed stage, with a subject that takes at least that many seconds."""
    pytester.makepyfile(test_mine=MODULE)

    def run(*arguments, sleep=0.002):
        monkeypatch.setenv("SLEEP", str(sleep))
        return pytester.runpytest_subprocess("-m", "speed", *arguments)

    return run


def rewrite(pytester, **factors):
    """Replace the history by ten quiet nights, each a multiple of its last run."""
    *_, last = files = sorted(pytester.path.glob("history/*/*.json"))
    run = json.loads(last.read_text())
    for each in files:
        each.unlink()
    for name, factor in factors.items():
        run["benchmarks"][0]["extra_info"][name] *= factor
    for day in range(10, 20):
        run["datetime"] = f"2020-01-{day}T03:10:00+00:00"
        last.with_name(f"00{day}_made_up.json").write_text(json.dumps(run))


def test_only_a_right_case_is_timed_and_pytest_benchmark_holds_its_samples(run, pytester):
    result = run("--cutlass-speed", "--benchmark-json=out.json", "--cutlass-report=report")
    result.assert_outcomes(passed=1, failed=1, warnings=0)
    result.stdout.fnmatch_lines(["exact: 64 of 64 elements wrong", f"{CASE} * ms *torch f32 *"])
    saved = json.loads((pytester.path / "out.json").read_text())
    (benchmark,) = saved["benchmarks"]
    assert benchmark["fullname"] == CASE
    assert benchmark["stats"]["min"] >= 0.002
    assert benchmark["stats"]["median"] == pytest.approx(benchmark["extra_info"]["seconds"], 1e-4)
    assert benchmark["extra_info"]["tflops"] == pytest.approx(
        2 * 8**3 / benchmark["stats"]["median"] / 1e12, 1e-3
    )
    assert {"cutlass", "gpu", "driver", "cuda"} <= saved["machine_info"].keys()
    timings = {each.id: each.timing for each in load_report(pytester.path / "report").tests}
    assert [id for id, timing in timings.items() if timing] == [CASE]


def test_a_regression_fails_each_night_until_it_is_accepted(run, pytester):
    selection = HISTORY, "test_mine.py::sleeps[speed-8x8x8]"
    first = run(*selection)
    first.assert_outcomes(passed=1)
    first.stdout.fnmatch_lines(["history: no baseline: 1; later runs are judged against this one"])
    rewrite(pytester, seconds=0.01, ratio=0.01)

    run(*selection).stdout.fnmatch_lines(["history: *% slower as of this run"])
    again = run(HISTORY, "-k", "sleeps", "--lf", "--junitxml=out.xml")
    again.assert_outcomes(failed=1)
    failure = ElementTree.parse(pytester.path / "out.xml").find(".//failure")
    assert "for 2 runs" in failure.text

    command = next(line for line in again.outlines if line.startswith("  accept"))
    cli = sys.executable, "-c", "from pytest_cutlass.cli import app; app()"
    assert pytester.run(*cli, *shlex.split(command)[2:]).ret == 0
    assert run(*selection, sleep=0).ret == pytest.ExitCode.OK
    listed = pytester.run(sys.executable, "-m", "pytest_benchmark", "-s", "history", "compare")
    assert sum(line.startswith(CASE) for line in listed.outlines) == 13


def test_a_suspect_is_measured_again_in_another_process(run, pytester):
    selection = HISTORY, "-k", "sleeps"
    run(*selection)
    rewrite(pytester)
    pytester.makepyfile(test_mine=MODULE + SLOW_IN_THE_FIRST_PROCESS)
    assert run(*selection, sleep=0).ret == pytest.ExitCode.OK
    assert (pytester.path / "calls").read_text() == "slow\nfast\n"


def test_vanished_cases_and_damaged_files_are_named(run, pytester):
    run(HISTORY, "-k", "sleeps")
    damaged = next(pytester.path.glob("history/*")) / "0002.json"
    damaged.write_text("{")
    pytester.makepyfile(test_mine=MODULE.replace("a @ b\n", "a @ b + 1\n", 1))
    for selection in "wrong", "sleeps":
        assert "vanished:" not in run(HISTORY, "-k", selection).stdout.str()
    pytester.makepyfile(test_mine=MODULE.replace("sleeps", "renamed"))
    result = run(HISTORY, "-k", "renamed", "--cutlass-report=report")
    result.stdout.fnmatch_lines(["history: vanished: 1;*", f"  {CASE}", f"{damaged} is not *"])
    assert load_report(pytester.path / "report").vanished == (CASE,)
    assert damaged.read_text() == "{"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cutlass-speed -n2", "time in a run of its own, without -n"),
        ("--benchmark-autosave -n1", "time in a run of its own, without -n"),
        ("--benchmark-compare-fail=min:5%", "needs --benchmark-compare, and a run in"),
        (f"{HISTORY} --dist=load", "without -n or --dist"),
        ("--cutlass-speed --benchmark-disable", "add --benchmark-enable"),
        ("--cutlass-speed -p no:benchmark", "needs the pytest-benchmark plugin"),
        ("--cutlass-speed --cutlass-sanitizer=memcheck", "would time the sanitizer"),
        ("--cutlass-history=test_mine.py", "--cutlass-history: cannot write to a folder"),
        ("--cutlass-append", "needs a --cutlass-report"),
    ],
)
def test_options_that_would_record_nothing_true_are_refused(run, options, words):
    result = run(*options.split())
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert words in result.stderr.str()


def test_the_stage_needs_its_option(run):
    run().stdout.fnmatch_lines(["the speed stage needs --cutlass-speed"])


def test_an_unreadable_baseline_fails_the_run(run, pytester):
    run(HISTORY, "-k", "sleeps")
    (file,) = pytester.path.glob("history/*/*.json")
    file.write_text(file.read_text()[:100])
    result = run(HISTORY, "-k", "sleeps", sleep=0.026)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines([f"FAILED no verdict on speed: {file} cannot be read*"])


GATE = "--benchmark-compare", "--benchmark-compare-fail=median:99%"


def test_pytest_benchmarks_gate_fails_the_test_on_each_run_that_is_slow(run, pytester, tmp_path):
    options = "-k", "sleeps", f"--benchmark-storage={tmp_path / 'outside'}"
    assert run(*options, *GATE, "--benchmark-save=first", "--benchmark-only").ret != 0
    run(*options, *GATE, sleep=0).assert_outcomes(passed=1, warnings=0)
    for _ in range(2):
        outputs = "--benchmark-autosave", "--junitxml=out.xml", "--cutlass-report=report"
        result = run(*options, *GATE, *outputs, sleep=0.04)
        result.assert_outcomes(failed=1)
        assert "Traceback" not in result.stderr.str()
        failure = ElementTree.parse(pytester.path / "out.xml").find(".//failure")
        assert "slower than --benchmark-compare-fail=median:99% allows" in failure.text
        assert "0001_first.json" in failure.text
        assert [each.outcome for each in load_report(pytester.path / "report").tests] == ["failed"]
    command = next(line for line in result.outlines if line.startswith("  rerun"))
    pytester.runpytest_subprocess(*shlex.split(command)[2:]).assert_outcomes(failed=1)


def test_the_gate_finds_a_historys_runs_and_fails_if_it_judges_nothing(run, pytester):
    run(HISTORY, "-k", "sleeps")
    run(HISTORY, "-k", "sleeps", sleep=0.04).assert_outcomes(failed=1)
    options = "--benchmark-storage=history", GATE[1], "-k", "sleeps"
    for chosen in "--benchmark-compare", "--benchmark-compare=0001":
        result = run(chosen, *options, sleep=0.04)
        result.assert_outcomes(failed=1)
        assert "Can't compare" not in result.stderr.str()
    pytester.makepyfile(test_mine=MODULE.replace("sleeps", "sleeps_renamed"))
    for selection in ["-m", "speed"], ["-m", "cpu", "--cutlass-level=smoke"]:
        result = run(GATE[0], *options, *selection, sleep=0)
        assert result.ret == pytest.ExitCode.TESTS_FAILED
        result.stdout.fnmatch_lines(["FAILED --benchmark-compare-fail: no time was compared*"])


def test_pytest_benchmarks_options_leave_a_run_without_our_tests_alone(pytester):
    pytester.makepyfile("def test_it(benchmark): benchmark.pedantic(int)")
    pytester.runpytest_subprocess("--benchmark-autosave", "-n1").assert_outcomes(passed=1)
    pytester.runpytest_subprocess("--benchmark-json=out.json").assert_outcomes(passed=1)
    assert "cutlass" not in json.loads((pytester.path / "out.json").read_text())["machine_info"]
