import json
import shlex
import time
from xml.etree import ElementTree

import psutil
import pytest
from planting import CRASHES, HANGS, NO_LAUNCH, REFUSES, WRONG

PLANT = """
import planting
from pytest_cutlass.families.dense import operations

operations.TorchGemm = planting.FaultyByM
"""
SUBJECT = "gemm-cpu-f32-f32-f32-tnt-torch"


def cases(*sizes):
    shapes = [f"{m}x5x7" for m in sizes]
    return f'[[kernels]]\nop = "gemm"\narch = "cpu"\na = "f32"\nshapes = {shapes}\n'


@pytest.fixture
def planted(pytester, helpers_on_the_path):
    pytester.makeconftest(PLANT)


def test_each_planted_fault_costs_one_case_and_says_what_it_was(planted, suite):
    sizes = 1, CRASHES, 2, HANGS, WRONG, NO_LAUNCH, REFUSES, 3
    result = suite("--cutlass-timeout=2", cases=cases(*sizes))
    result.assert_outcomes(passed=3, failed=5)
    result.stdout.fnmatch_lines(
        [
            "completes: crash: SIGSEGV",
            f"  in      {SUBJECT}/{CRASHES}x5x7",
            "  last words",
            "completes: hang: no answer within 2 s",
            "exact: 1 of 65 elements wrong",
            "  first   d[[]1, 2] = *, expected * (exact inputs, no tolerance)",
            "  also    bound: 1 of 65 elements wrong",
            "completes: out of resources",
            "accepts: refused (no thanks), and the case expects it to be accepted",
            "dense   cpu     3 passed, 5 failed",
        ]
    )


def test_a_failure_reruns_by_its_command_and_by_lf_with_the_same_data(planted, suite, pytester):
    def wrong_values(result):
        return [line for line in result.outlines if line.startswith("  first")]

    first = suite("--cutlass-seed=7", cases=cases(1, WRONG))
    again = suite("--cutlass-seed=7", "--lf", cases=cases(1, WRONG))
    command = next(line for line in first.outlines if line.startswith("  rerun"))
    rerun = pytester.runpytest_subprocess(*shlex.split(command)[2:])
    for result in (again, rerun):
        result.assert_outcomes(failed=1)
        assert wrong_values(result) == wrong_values(first) != []


def test_a_rerun_keeps_the_time_limit_and_shows_a_known_fault_again(planted, suite, pytester):
    fault = '[[faults]]\ncases = "*"\ncheck = "completes"\nreason = "It hangs."\n'
    first = suite("--cutlass-timeout=1.5", "--runxfail", cases=cases(HANGS) + fault)
    command = next(line for line in first.outlines if line.startswith("  rerun"))
    rerun = pytester.runpytest_subprocess(*shlex.split(command)[2:])
    rerun.assert_outcomes(failed=1)
    rerun.stdout.fnmatch_lines(["completes: hang: no answer within 1.5 s"])


def test_known_faults_and_refusals_are_counted_apart_under_xdist_and_in_junit(
    planted, suite, pytester
):
    registry = (
        cases(1, 2, WRONG)
        + f"""refused = "{REFUSES}x5x7"
[[faults]]
cases = ["*/{WRONG}x*", "*/2x*"]
check = ["exact", "bound"]
reason = "One element is off."
"""
    )
    result = suite("-n", "2", "--junitxml=out.xml", cases=registry)
    result.assert_outcomes(passed=1, failed=1, xfailed=1, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "exact: passed on CUTLASS *, and is listed as a known fault",
            "dense   cpu     1 passed, 1 failed, 1 known fault [[]1], 1 refused [[]2]",
            "[[]1] One element is off.",
        ]
    )
    junit = ElementTree.parse(pytester.path / "out.xml")
    outcomes = sorted(each.get("value") for each in junit.iterfind(".//property[@name='outcome']"))
    assert outcomes == ["failed", "known fault", "passed", "refused"]
    assert junit.find(".//property[@name='bound.share']") is not None
    result = suite("--runxfail", cases=registry)
    result.assert_outcomes(passed=2, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["exact: 1 of 65 elements wrong"])


def test_repeated_cases_and_faults_add_up_and_so_does_the_rerun(planted, suite, registry, pytester):
    fault = '[[faults]]\ncases = "*"\ncheck = {}\nmessage = "{}"\nreason = "Known."\nstrict = false'
    files = {
        "cases": [cases(1, WRONG), cases(NO_LAUNCH, REFUSES)],
        "faults": [fault.format(["exact", "bound"], "1 of"), fault.format(["completes"], "out of")],
    }
    options = [
        f"--cutlass-{kind}={registry(text, f'{kind}{number}.toml')}"
        for kind, texts in files.items()
        for number, text in enumerate(texts)
    ]
    result = suite(*options, options[0])
    result.assert_outcomes(passed=1, xfailed=2, failed=1)
    command = next(line for line in result.outlines if line.startswith("  rerun"))
    assert set(options) <= set(shlex.split(command))


def test_a_required_target_that_only_skipped_fails_the_run(suite, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    selection = "-m", "sm100 and gpu", "--cutlass-level=smoke"
    assert suite(*selection).ret == pytest.ExitCode.OK
    result = suite(*selection, "--cutlass-require", "SM_100a")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(
        [
            "dense  *sm100  *skipped [[]1]",
            "[[]1] needs a GPU that runs sm100 code: *",
            "gpu: no kernel ran on a GPU",
            "FAILED --cutlass-require sm100: no sm100 case ran",
        ]
    )
    assert suite("--cutlass-require=cpu", cases=cases(1)).ret == pytest.ExitCode.OK
    assert suite("--cutlass-require=cpu", cases=cases(0)).ret == pytest.ExitCode.TESTS_FAILED


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_kernels_without_a_compiler_are_an_error_and_without_a_gpu_a_skip(
    suite, monkeypatch, workers
):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("NVCC_CCBIN", raising=False)
    result = suite("-m", "conv and not gpu", "--cutlass-level=smoke", workers)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*cannot compile the selected kernels: * not found: *install *"])
    assert suite("-m", "conv and gpu", "--cutlass-level=smoke").ret == pytest.ExitCode.OK


def test_a_compiler_that_is_too_old_for_the_selection_is_an_error(suite, tmp_path, monkeypatch):
    (nvcc := tmp_path / "nvcc").write_text("#!/bin/sh\necho V12.4.131\n")
    nvcc.chmod(0o755)
    monkeypatch.setenv("CUDACXX", str(nvcc))
    result = suite("-m", "sm100 and build", "--cutlass-level=smoke")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "sm100 needs nvcc 12.8 or later" in result.stderr.str()


def test_a_mistyped_compiler_is_an_error_and_no_skip(suite, monkeypatch):
    monkeypatch.setenv("CUDACXX", "/absent/nvcc")
    result = suite("-m", "conv and not gpu")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*/absent/nvcc was not found: check the CUDACXX variable"])


def test_side_by_side_each_case_gets_the_verdicts_and_the_output_that_it_gets_alone(
    planted, suite, pytester
):
    def tests(workers):
        result = suite(
            f"--cutlass-workers={workers}", "--cutlass-report=r", cases=cases(1, CRASHES, WRONG, 2)
        )
        result.assert_outcomes(passed=2, failed=2)
        result.stdout.fnmatch_lines(["completes: crash: SIGSEGV", "*/11x5x7", "  last words"])
        return json.loads((pytester.path / "r/report.json").read_text())["tests"]

    assert tests(2) == tests(1)


def test_a_run_that_stops_early_leaves_no_lane_behind(planted, suite, pytester):
    result = suite("--cutlass-workers=2", "-x", cases=cases(WRONG, HANGS, 1, 2, 3))
    result.assert_outcomes(failed=1)
    time.sleep(0.5)  # a worker ends when it sees that its parent has
    running = psutil.process_iter(["cwd", "cmdline"])
    assert [each.info for each in running if each.info["cwd"] == str(pytester.path)][1:] == []


@pytest.mark.parametrize("goes_on", [False, True])
def test_after_a_collection_error_kernels_are_built_only_if_pytest_goes_on(
    suite, pytester, goes_on
):
    pytester.makeconftest(
        "from pytest_cutlass.runner.session import Session\n"
        "Session.prepare = lambda self, tasks, ahead: print('preparing', len(tasks))"
    )
    broken = pytester.makepyfile(test_broken="import absent")
    result = suite(broken, *["--continue-on-collection-errors"] * goes_on, cases=cases(1, 2))
    result.assert_outcomes(errors=1, passed=2 * goes_on)
    assert ("preparing 2" in result.outlines) == goes_on
