import sys

import pytest
from typer.testing import CliRunner

from pytest_cutlass.cli import app

REGISTRY = """
[[kernels]]
op = "gemm"
arch = ["sm80", "sm90"]
a = "f16"
shapes = ["8x16x24", "16x8x24"]
"""


def run(*arguments):
    return CliRunner().invoke(app, arguments)


def test_list_selects_as_pytest_does(registry):
    own = f"--cutlass-cases={registry(REGISTRY)}"
    assert run("list", own, "-m", "sm90 and not sim").stdout.splitlines() == [
        "kernel                                            build  host  gpu",
        "gemm-sm90-f16-f16-f32-tnt-128x128x64-cooperative  1      1     2",
        "",
        "kernels: 1, cases: 2, tests: 4",
    ]
    assert run("list", "--cases", own, "-k", "sm80 and 16x8x").stdout.splitlines() == [
        "gemm-sm80-f16-f16-f32-tnt-128x128x64-multistage/16x8x24"
    ]


def test_an_empty_selection_says_so():
    result = run("list", "-m", "sm80 and sm90")
    assert (result.exit_code, result.stderr) == (5, "the selection is empty\n")


@pytest.mark.parametrize("command", ["doctor", "list", "build"])
def test_a_wrong_cutlass_dir_is_a_usage_error(command):
    result = run(command, "--cutlass-dir=/absent/tree")
    assert result.exit_code == pytest.ExitCode.USAGE_ERROR
    assert "/absent/tree does not exist" in result.stderr


def test_doctor_names_every_part(compiler):
    result = run("doctor")
    parts = [line.split("  ")[0] for line in result.stdout.splitlines()]
    assert {"GPU", "driver", "nvcc", "host compiler", "CUTLASS"} <= set(parts)
    assert str(compiler.nvcc.path) in result.stdout
    assert result.exit_code == 0


def test_doctor_says_how_to_get_what_is_missing(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("NVCC_CCBIN", raising=False)
    result = run("doctor")
    assert "g++ was not found: install g++" in result.stdout
    assert result.exit_code == 1


def test_a_strict_project_configuration_does_not_break_the_command(pytester):
    pytester.makeini("[pytest]\nfilterwarnings = error\naddopts = --ff")
    result = pytester.run(sys.executable, "-c", "from pytest_cutlass.cli import app; app()", "list")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["kernels: *"])


def test_list_leaves_no_storage_of_benchmarks_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("list", "-m", "sm80", "--cutlass-level=smoke").exit_code == 0
    assert not (tmp_path / ".benchmarks").exists()


@pytest.mark.parametrize(
    "entry",
    [
        'op = "conv2d"\nx = "f16"\nshapes = "1x2048x2048x64*64x255x255"\npadding = 127',
        'op = "conv2d_dgrad"\ndy = "f16"\nshapes = "1x2048x2048x64*64x255x255"\nstride = 8',
        'op = "voxel_conv"\nfeatures = "tf32"\nshapes = "60000of65536*2048x2048x3"',
    ],
)
def test_a_problem_that_no_reference_could_finish_is_refused(registry, entry):
    own = registry(f'[[kernels]]\narch = "sm80"\n{entry}')
    result = run("list", f"--cutlass-cases={own}")
    assert result.exit_code == pytest.ExitCode.USAGE_ERROR
    assert "is past the limit of 4,398,046,511,104 products" in result.stderr
