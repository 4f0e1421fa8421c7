"""The tests of CUTLASS's host helpers, as a user selects, builds and runs them."""

from planting import edit, edited_cutlass
from typer.testing import CliRunner

from pytest_cutlass.cli import app
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.report.schema import load_report

MODULE = "--pyargs", "pytest_cutlass.cases.test_helpers"
CHANGES = [
    ("half.h", "bitcast(0x7bff)", "bitcast(0x7bfe)"),
    ("float_subbyte.h", "float_e2m3_t::bitcast(0x2f)", "float_e2m3_t::bitcast(0x3f)"),
    ("float_subbyte.h", "float_e3m2_t::bitcast(0x2f)", "float_e3m2_t::bitcast(0x3e)"),
    ("layout/matrix.h", "LongIndex(coord.row()) * LongIndex(", "coord.row() * Index("),
]


def listed(*arguments):
    return CliRunner().invoke(app, ["list", "--cases", "-m", "helpers", *arguments]).stdout.split()


def test_they_start_at_the_standard_level():
    assert {"helpers/traits-epsilon", "helpers/index-ceil_div"} < set(listed())
    assert listed("--cutlass-level=smoke") == []


def test_prebuilt_binaries_show_new_faults_and_fixed_ones(compiler, pytester, monkeypatch):
    tree = edited_cutlass(pytester.path / "tree")
    for header, old, new in CHANGES:
        edit(tree / "include/cutlass" / header, old, new)
    options = f"--cutlass-dir={tree}", f"--cutlass-prebuilt={pytester.path / 'binaries'}"
    cache = f"--cutlass-cache={pytester.path / 'cache'}"
    assert CliRunner().invoke(app, ["build", "-m", "helpers", cache, *options]).exit_code == 0

    monkeypatch.setenv("CUDACXX", str(pytester.path / "no-nvcc"))
    pytester.runpytest_subprocess(*MODULE, *options, "--cutlass-report=out")
    findings = (it for test in load_report(pytester.path / "out").tests for it in test.findings)
    assert {it.case: it.stale_fault for it in findings if it.outcome is Outcome.FAILED} == {
        "helpers/traits-max-f16-std": False,
        "helpers/traits-lowest-e2m3-std": True,
        "helpers/traits-lowest-e3m2-std": False,
        "helpers/index-offset-row_major-large": False,
    }
    assert "Ran on the CPU" in (pytester.path / "out/report.md").read_text()
