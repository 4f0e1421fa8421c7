import shutil

import pytest
from planting import edited_cutlass

from pytest_cutlass.executors.cuda.device import find_gpu
from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.report.schema import load_report

pytestmark = pytest.mark.skipif(not isinstance(find_gpu(), Gpu), reason="needs a GPU")

# Runs at the top of the kernel. The spin ends by itself after eight seconds.
FAULTS = """
if (params.problem_size.m() == 11) *reinterpret_cast<volatile int*>(16) = 1;
if (params.problem_size.m() == 12) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < 8000000000ull);
}
if (params.problem_size.m() == 130 && blockIdx.x == 2) return;
"""
WAITS = """
from pytest_cutlass import candidate

@candidate("gemm", a="f32", capturable=True)
def waits(a, b):
    a.sum().item()
    return a @ b

@candidate("gemm", a="f32", capturable=True)
def does_not(a, b):
    return a @ b
"""
TIMED = """
import time, torch
from pytest_cutlass import candidate

declare = candidate("gemm", a="f16", d="f16", timed="1024x1024x1024")
product = lambda a, b, d: torch.mm(a, b, out=d)

@declare
def plain(a, b, d):
    product(a, b, d)

@declare
def dawdles(a, b, d):
    time.sleep(0.005)
    product(a, b, d)

@declare
def waits(a, b, d):
    torch.cuda.synchronize()
    time.sleep(0.005)
    product(a, b, d)
"""
REGISTRY = """
[[kernels]]
op = "gemm"
arch = "sm80"
a = "f16"
tile = "64x64x32"
shapes = ["1x8x40", "11x8x40", "2x8x40", "12x8x40", "3x8x40", "130x8x40", "131x8x40"]
"""


def test_an_illegal_access_a_hang_and_a_wrong_result_each_cost_one_case(compiler, suite, tmp_path):
    header, place = (
        "cutlass/gemm/kernel/gemm_universal.h",
        "ThreadblockSwizzle threadblock_swizzle;\n    run_with",
    )
    tree = edited_cutlass(tmp_path / "tree", header, place, FAULTS + place)
    options = f"--cutlass-dir={tree}", f"--cutlass-cache={tmp_path / 'cache'}"
    result = suite("-m", "gpu", "--cutlass-timeout=4", *options, cases=REGISTRY)
    result.assert_outcomes(passed=4, failed=3)
    result.stdout.fnmatch_lines(
        [
            "completes: GPU fault: illegal address*",
            "  in      */11x8x40",
            "completes: hang: no answer within 4 s",
            "  in      */12x8x40",
            "exact: 16 of 1,040 elements wrong",
            "  first   d[[]128, 0] = nan, *",
        ]
    )


def test_the_sanitizer_names_a_race_and_passes_the_kernel_without_it(
    compiler, pytester, helpers_on_the_path
):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    pytester.makepyfile("from mutants.gpu import cuda_missing_barrier, cuda_plain")
    result = pytester.runpytest_subprocess("-k", "64x64x64", "--cutlass-sanitizer=racecheck")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["sanitizer: *Race reported*", "  in      *missing_barrier/*"])


def test_a_capture_that_fails_spoils_no_later_case(pytester):
    pytester.makepyfile(WAITS)
    result = pytester.runpytest_subprocess("--cutlass-level=smoke")
    result.assert_outcomes(passed=5, failed=5)
    assert sum(line.startswith("graph: it cannot be captured") for line in result.outlines) == 5


def test_a_time_leaves_the_host_out_or_says_that_it_cannot(pytester):
    pytester.makepyfile(TIMED)
    result = pytester.runpytest_subprocess("-m", "speed", "--cutlass-speed", "--cutlass-report=out")
    result.assert_outcomes(passed=3)
    dawdles, plain, waits = (each.timing for each in load_report(pytester.path / "out").tests)
    assert dawdles.seconds < 0.001 < waits.seconds
    assert [each.waits_for_host for each in (dawdles, plain, waits)] == [False, False, True]
    assert plain.peer_version.startswith("cuBLAS 1")
    assert plain.clocks.least_sm_mhz > 0
