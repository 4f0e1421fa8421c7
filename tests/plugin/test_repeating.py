"""What shows only over many calls: a rare race, and what a function keeps from earlier ones."""

import shlex

from pytest_cutlass.executors.cuda.device import find_gpu
from pytest_cutlass.executors.executor import Gpu

HEAD = "import itertools, torch\nfrom pytest_cutlass import candidate\n"


def rerun(pytester, result):
    command = next(line for line in result.outlines if line.startswith("  rerun"))
    return pytester.runpytest_subprocess(*shlex.split(command)[2:])


def soaked(device):
    return f"""{HEAD}
CALLS, declare = itertools.count(1), candidate("gemm", a="f32", device="{device}", shapes="8x9x10")

@declare
def skips_a_store(a, b, d):
    rows = len(d) - (next(CALLS) == 333)
    d[:rows] = a[:rows] @ b

@declare
def takes_the_last_launchs_tile(a, b, kept={{}}):
    kept["calls"] = kept.get("calls", 0) + 1
    kept["b"] = kept["b"] if kept["calls"] == 300 else b.clone()
    return a @ kept["b"]

@declare
def has_either_zero(a, b):
    return -(-(a @ b) + 0.0) if torch.rand(()) < 0.5 else a @ b
"""


def test_a_soak_finds_what_a_few_launches_do_not_and_reruns(pytester):
    pytester.makepyfile(test_mine=soaked("cuda" if isinstance(find_gpu(), Gpu) else "cpu"))
    pytester.runpytest_subprocess().assert_outcomes(passed=3)
    result = pytester.runpytest_subprocess("--cutlass-soak=500")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        ["soak: 9 of 72 elements wrong in launch 3?? of 500", "  where   row 7, all columns"]
    )
    rerun(pytester, result).assert_outcomes(failed=1)


def test_a_failure_that_needs_an_earlier_test_reruns_with_that_one(pytester):
    text = f"""{HEAD}
@candidate("gemm", a="f32", device="cpu", shapes=["1x2x3", "8x9x10", "2x2x2", "8x9x20"])
def mine(a, b, plans={{}}):
    k = plans.setdefault((len(a), b.shape[1]), len(b))
    return a[:, :k] @ b[:k]
"""
    pytester.makepyfile(test_mine=text)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(
        [
            "  after   1 earlier test, and it passes in a new process",
            "  rerun   pytest 'test_mine.py::mine[[]8x9x10]' 'test_mine.py::mine[[]8x9x20]' --*",
        ]
    )
    rerun(pytester, result).assert_outcomes(passed=1, failed=1)
