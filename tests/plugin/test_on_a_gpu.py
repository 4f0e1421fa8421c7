import pytest
from planting import edited_cutlass

from pytest_cutlass.runtime.device import Gpu, find_gpu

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
    tree = edited_cutlass(tmp_path / "tree", header, place, FAULTS)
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
            "  first   d[[]0, 128, 0] = nan, *",
        ]
    )
