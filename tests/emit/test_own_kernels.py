"""A user's .cu file through every stage, as a run shows it."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hardware import on_hopper
from simulated import slow

from pytest_cutlass.emit.builder import default_cache
from pytest_cutlass.toolchain.cutlass import find_cutlass

CACHE = f"--cutlass-cache={default_cache()}"
SIMULATED = "-m", "not gpu", "--cutlass-simulate=always", "--cutlass-level=smoke", CACHE
KINDS = Path(__file__).parents[1] / "registry"
PROGRAM = """\ufeff#include <cstdlib>
#include <config/gemm.h>
#define N 64

int from_a_library();
static int const constructed = (std::abort(), from_a_library());
__attribute__((constructor)) static void early() { std::abort(); }
extern "C" __attribute__((visibility("default"))) int exported() { return from_a_library(); }

static_assert(sizeof(TEXT) == sizeof("a, $(b) 'c'"));
struct Tensor {};
__global__ void other(int* x) { *x = N; }

auto main(int count, char** words) -> int { return from_a_library(); }
""".replace("\n", "\r\n")
CONFIG = """
#include "cutlass/gemm/device/gemm.h"
#include "swizzle.h"

using Gemm = cutlass::gemm::device::Gemm<
    cutlass::half_t, cutlass::layout::RowMajor, cutlass::half_t, cutlass::layout::RowMajor, float,
    cutlass::layout::ColumnMajor, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
    cutlass::gemm::GemmShape<64, ROWS, 32>, cutlass::gemm::GemmShape<32, 32, 32>,
    cutlass::gemm::GemmShape<16, 8, 16>, cutlass::epilogue::thread::LinearCombination<float, 4>,
    Swizzle, 3>;
"""
SWIZZLE = """
struct Swizzle : cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<> {
  static dim3 get_grid_shape(cutlass::gemm::GemmCoord tiles) { return dim3(tiles.m(), tiles.n()); }
};
"""
ENTRY = r"""
[[kernels]]
source = "my gemm, v2.cu"
type = "Gemm"
arch = "sm80"
include = "the $headers, 'ours'"
define = ["ROWS=64", "TEXT=\"a, $(b) 'c'\""]
"""
ID = "my_gemm_v2.Gemm.sm80.ROWS_64.TEXT_a_b_c"


@pytest.fixture
def project(compiler, tmp_path):
    headers = tmp_path / "a project, é" / "the $headers, 'ours'" / "config"
    headers.mkdir(parents=True)
    (headers / "gemm.h").write_text(CONFIG)
    (headers / "swizzle.h").write_text(SWIZZLE)
    (headers.parents[1] / "my gemm, v2.cu").write_text(PROGRAM)
    (headers.parents[1] / "cases.toml").write_text(f'{ENTRY}shapes = "136x72x40"\nbeta = 2')
    return headers.parents[1]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_rest_of_the_program_does_not_get_in_the_way(project, suite, workers):
    result = suite(f"--cutlass-cases={project}", *SIMULATED, "-n", workers)
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines([f"{ID} is read as gemm-sm80-f16-f16-f32-ttn-64x64x32-multistage*"])


def test_a_fault_in_a_header_fails_beside_the_sound_file_and_reruns(project, suite, pytester):
    faulty = shutil.copytree(project, project.with_name("faulty"))
    (faulty / "cases.toml").write_text(f'{ENTRY}label = "faulty"\nshapes = "136x72x40"')
    next(faulty.rglob("swizzle.h")).write_text(SWIZZLE.replace("tiles.n()", "min(tiles.n(), 2)"))
    result = suite(f"--cutlass-cases={project}", f"--cutlass-cases={faulty}", *SIMULATED)
    result.assert_outcomes(passed=5, failed=1)
    result.stdout.fnmatch_lines(["exact: 576 of 9,792 elements wrong", "  in      faulty.Gemm.*"])
    command = next(line for line in result.outlines if line.startswith("  rerun"))
    pytester.runpytest_subprocess(*shlex.split(command)[2:]).assert_outcomes(failed=1)


def test_a_machine_with_no_compiler_runs_what_was_built_elsewhere(
    project, suite, tmp_path, monkeypatch
):
    prebuilt = f"--cutlass-prebuilt={tmp_path / 'built'}"
    command = Path(sys.executable).with_name("pytest-cutlass"), "build", prebuilt, CACHE
    subprocess.run([*command, f"--cutlass-cases={project}"], check=True)
    moved = project.rename(tmp_path / "moved")
    monkeypatch.setenv("CUDACXX", "absent")
    options = f"--cutlass-cases={moved}", prebuilt, *SIMULATED, f"--cutlass-cache={tmp_path}/empty"
    suite(*options).assert_outcomes(passed=3)
    next(moved.rglob("swizzle.h")).write_text(f"{SWIZZLE}// edited")
    suite(*options).stderr.fnmatch_lines(["ERROR: *holds no intact build of it*"])


def entry(source, arch, *types):
    return f'[[kernels]]\nsource = "{source}"\narch = "{arch}"\ntype = {list(types)}\n'


def example(glob, arch, *types):
    (source,) = (find_cutlass().root / "examples").glob(f"{glob}.cu")
    return entry(source, arch, *types or ["Gemm"])


@slow
@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (entry, [KINDS / "kinds_2x.cu", "sm80", "Gelu", "Narrow", "InHalf", "NoC", "SharesK"]),
        (entry, [KINDS / "kinds_2x.cu", "sm80", "Derived", "Simt", "Bytes"]),
        (entry, [KINDS / "kinds_3x.cu", "sm90", "Biased", "Fast", "Bare", "Derived"]),
        (example, ["15_*/*universal", "sm80"]),
        (example, ["47_*/*streamk", "sm80", "DeviceGemmStreamK"]),
        (example, ["67_*/*groupwise_scaling", "sm90"]),
        (example, ["72_*/72b*", "sm100"]),
        (example, ["80_*/80b*", "sm120"]),
    ],
    ids=lambda each: each[-1] if isinstance(each, list) else "",
)
def test_each_kind_of_type_passes_in_simulation(compiler, suite, make, arguments):
    result = suite(*SIMULATED, cases=make(*arguments))
    assert result.ret == pytest.ExitCode.OK
    assert result.parseoutcomes()["passed"] >= 12


@on_hopper
def test_cutlass_examples_pass_and_are_timed_on_a_gpu(compiler, suite):
    cases = example("14_*/*", "sm80") + example("54_*/*", "sm90")
    cases = cases.replace("\narch", '\nshapes = "1024x512x768"\nbeta = 1\narch')
    suite("-m", "gpu or speed", "--cutlass-speed", CACHE, cases=cases).assert_outcomes(passed=4)
