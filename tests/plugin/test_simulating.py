"""The `sim` stage in a run: its selection, its summary, its reports and `compare`."""

from xml.etree import ElementTree

import pytest
from planting import edited_cutlass
from simulated import MADE_UP_H100
from typer.testing import CliRunner

from pytest_cutlass.cli import app
from pytest_cutlass.emit.builder import default_cache
from pytest_cutlass.report.schema import load_report

CACHE = f"--cutlass-cache={default_cache()}"
SIMULATED = "-m", "sim", "--cutlass-simulate", "always"
KERNEL = """
[[kernels]]
op = "gemm"
arch = "sm80"
a = "f16"
d = "f16"
tile = "128x128x32"
stages = 4
shapes = ["136x136x72", "8x8x1000000"]
"""
BOTH = '[[kernels]]\nop = "gemm"\narch = ["sm90", "sm100"]\na = "f16"\nshapes = "8x8x8"'


@pytest.mark.parametrize(
    ("when", "targets"), [("auto", ["sm100"]), ("Always", ["sm90", "sm100"]), ("never", [])]
)
def test_by_default_it_takes_what_the_gpu_cannot_run(suite, pytester, when, targets):
    pytester.makepyfile(made_up_gpu=MADE_UP_H100)
    options = "-p", "made_up_gpu", "-m", "sim", "--collect-only", "-q", "--cutlass-simulate", when
    ids = (line for line in suite(*options, cases=BOTH).outlines if "test_sim.py" in line)
    assert [each.split("-")[1] for each in ids] == targets


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_pass_is_called_simulated_and_never_counts_as_hardware(
    compiler, suite, pytester, workers
):
    options = "--cutlass-require=sm80", "--cutlass-report=out", "--junitxml=out.xml", "-n", workers
    result = suite(*SIMULATED, *options, CACHE, cases=KERNEL)
    result.assert_outcomes(passed=1, skipped=1)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(
        [
            "family  target  sim",
            "dense   sm80    1 passed, 1 skipped [[]1]",
            "[[]1] left to the GPU: the simulator takes up to *",
            "sim: simulated 1 kernel in * launches, which is no evidence from hardware",
            "gpu: no kernel ran on a GPU",
            "FAILED --cutlass-require sm80: no sm80 case ran",
        ]
    )
    (ran,) = (each for each in load_report(pytester.path / "out").tests if each.ran)
    assert (ran.stage, ran.ran_on, "repeat" in ran.passed) == ("sim", "", True)
    for page in "report.md", "report.html":
        text = (pytester.path / "out" / page).read_text()
        assert "Code for sm80 was only simulated." in text
        assert "Only simulated" in text
    cases = ElementTree.parse(pytester.path / "out.xml").iter("testcase")
    assert {each.get("classname").rpartition(".")[2] for each in cases} == {"test_sim"}


def test_compare_judges_an_upgrade_by_simulated_results(compiler, suite, pytester):
    change = "(problem_size_k - offset_k + Mma::Shape::kK - 1)", "(problem_size_k - offset_k)"
    tree = edited_cutlass(pytester.path / "tree", "cutlass/gemm/kernel/gemm_universal.h", *change)
    suite(*SIMULATED, CACHE, "--cutlass-report=old", cases=KERNEL)
    suite(*SIMULATED, CACHE, "--cutlass-report=same", cases=KERNEL)
    new = suite(*SIMULATED, CACHE, "--cutlass-report=new", f"--cutlass-dir={tree}", cases=KERNEL)
    new.stdout.fnmatch_lines(
        ["exact: * wrong", "  on      a simulated sm80 with 5 SMs", "  rerun *simulate always *"]
    )
    same, worse = (CliRunner().invoke(app, ["compare", "old", it]) for it in ("same", "new"))
    assert (same.exit_code, worse.exit_code) == (0, 1)
    assert "output bits unchanged: 1" in same.output
    assert "note: the results of 1 kernel are only simulated" in same.output
    assert "/136x136x72 (simulated): " in worse.output


def test_the_voxel_products_run_on_grids_that_the_host_has_made(compiler, suite):
    registry = """
        [[kernels]]
        op = "voxel_conv"
        arch = "sm100"
        features = "f16"
        backend = ["pred_gather_igemm", "mma_igemm"]
        shapes = ["extremes*3x5x3", "200of1024*32x24x3", "empty*32x32x3"]
        scenes = 2
        ld_pad = 1
    """
    suite(*SIMULATED, CACHE, cases=registry).assert_outcomes(passed=4, skipped=2)
