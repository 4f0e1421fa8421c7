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
    assert run("list", own, "-m", "sm90").stdout.splitlines() == [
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
