"""Standalone tests, which have no subject, as the prefetch family uses them."""

import shlex

from typer.testing import CliRunner

from pytest_cutlass.cli import app
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.report.schema import load_report

PLANT = """
import prefetch_mutants
from pytest_cutlass.families.prefetch import plans as prefetch_plans

prefetch_plans.check_ranges = prefetch_mutants.check_ranges_of_whole_cameras
"""
MODULE = "--pyargs", "pytest_cutlass.cases.test_prefetch"


def listed(*arguments):
    return CliRunner().invoke(app, ["list", "--cases", *arguments]).stdout.split()


def test_they_are_listed_by_marker_and_timed_only_on_request(registry):
    assert listed("-m", "prefetch and cpu", "--cutlass-level=smoke") == [
        "prefetch/ranges-channels_last",
        "prefetch/ranges-channels_first",
        "prefetch/ranges-per_tile",
        "prefetch/split",
        "prefetch/refusals",
    ]
    assert listed("-m", "prefetch and speed") == []
    assert listed("-m", "prefetch and speed", "--cutlass-speed") == [
        f"prefetch/4k-{devices}shares" for devices in (2, 4, 8)
    ]


def test_they_do_not_count_as_a_kernel():
    lines = CliRunner().invoke(app, ["list", "-m", "prefetch and cpu"]).stdout.splitlines()
    assert lines[1:] == ["prefetch  5", "", "kernels: 0, cases: 5, tests: 5"]


def test_a_users_registry_replaces_them(suite):
    cases = '[[kernels]]\nop = "gemm"\narch = "cpu"\na = "f32"\nshapes = "1x2x3"'
    result = suite("--collect-only", "-q", cases=cases)
    assert [line.partition("::")[2] for line in result.outlines if "::" in line] == [
        "test_conforms[gemm-cpu-f32-f32-f32-tnt-torch/1x2x3]"
    ]


def test_a_failure_is_summed_up_and_reported_and_reruns_alike(
    pytester, monkeypatch, helpers_on_the_path
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pytester.makeconftest(PLANT)
    selection = *MODULE, "--cutlass-seed=7", "-k", "per_tile or split"
    first = pytester.runpytest_subprocess(*selection, "--cutlass-report=out")
    first.assert_outcomes(passed=1, failed=1, skipped=3)
    first.stdout.fnmatch_lines(
        [
            "plan: looser than one interval a plane, *",
            "  in      prefetch/ranges-per_tile",
            "prefetch  cpu  *1 passed, 1 failed",
            "prefetch  cuda *3 skipped [[]1]*",
            "[[]1] needs a GPU: *",
        ]
    )
    tests = {each.id: each for each in load_report(pytester.path / "out").tests}
    passed, failed = tests["prefetch/split"], tests["prefetch/ranges-per_tile"]
    assert (passed.outcome, passed.ran) == (Outcome.PASSED, True)
    assert not tests["prefetch/pages-per_tile-2shares"].ran
    assert failed.rerun.endswith("--cutlass-seed 7")

    for arguments in (*selection, "--lf"), shlex.split(failed.rerun)[1:]:
        again = pytester.runpytest_subprocess(*arguments)
        again.assert_outcomes(failed=1)
        assert f"  {failed.findings[0].detail.splitlines()[-1]}" in again.outlines
