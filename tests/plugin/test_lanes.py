import json
import time

import psutil
import pytest
from planting import CRASHES, HANGS, WRONG

from pytest_cutlass.plugin import lanes
from pytest_cutlass.runtime.device import Gpu

PLANT = """
import planting
from pytest_cutlass.subjects import catalog

catalog._ON_CPU[catalog.Gemm] = planting.FaultyByM
"""


def cases(*sizes):
    shapes = [f"{m}x5x7" for m in sizes]
    return f'[[kernels]]\nop = "gemm"\narch = "cpu"\na = "f32"\nshapes = {shapes}\n'


@pytest.fixture(autouse=True)
def planted(pytester, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"))
    pytester.makeconftest(PLANT)


def test_side_by_side_each_case_gets_the_verdicts_and_the_output_that_it_gets_alone(
    suite, pytester
):
    def tests(workers):
        result = suite(
            f"--cutlass-workers={workers}", "--cutlass-report=r", cases=cases(1, CRASHES, WRONG, 2)
        )
        result.assert_outcomes(passed=2, failed=2)
        result.stdout.fnmatch_lines(["completes: crash: SIGSEGV", "*/11x5x7", "  last words"])
        return json.loads((pytester.path / "r/report.json").read_text())["tests"]

    assert tests(2) == tests(1)


def test_a_run_that_stops_early_leaves_no_lane_behind(suite, pytester):
    result = suite("--cutlass-workers=2", "-x", cases=cases(WRONG, HANGS, 1, 2, 3))
    result.assert_outcomes(failed=1)
    time.sleep(0.5)  # a worker ends when it sees that its lane has
    running = psutil.process_iter(["cwd", "cmdline"])
    assert [each.info for each in running if each.info["cwd"] == str(pytester.path)][1:] == []


@pytest.mark.parametrize(
    ("cases", "memory_gib", "is_shared", "count"),
    [(10_000, 80, True, 16), (450, 80, True, 4), (10_000, 8, True, 2), (10_000, 80, False, 1)],
)
def test_lanes_are_as_many_as_the_work_repays_and_the_gpu_allows(
    monkeypatch, cases, memory_gib, is_shared, count
):
    monkeypatch.setattr(lanes, "parallel_jobs", lambda _: 64)
    gpu = Gpu("", 90, 132, 0, (13, 0), "0", memory_gib * 2**30, is_shared)
    assert lanes.count_lanes(cases, gpu) == count
