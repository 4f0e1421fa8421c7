import shutil
import socket
import subprocess
import sys

import pytest
from planting import edited_cutlass
from typer.testing import CliRunner

from pytest_cutlass.cli import app
from pytest_cutlass.report.schema import load_report

MODULE = """
import os
from pytest_cutlass import candidate

@candidate("gemm", a="f32", device="cpu", deterministic=True)
def mine(a, b):
    d = a @ b
    if os.getenv("FAULT") == "row" and len(d) == 127:
        d[-1] += 1
    if os.getenv("FAULT") == "order":
        d = a.flip(1) @ b.flip(0)
    if os.getenv("FAULT") == "set-up":
        import a_library_that_is_absent
    return d

def test_unrelated():
    assert os.getenv("FAULT") != "order"
"""
SMOKE = "--cutlass-level=smoke"
SUBJECT = "gemm-cpu-f32-f32-f32-mine"


@pytest.fixture
def run(pytester, monkeypatch):
    pytester.makepyfile(test_mine=MODULE)

    def run(folder, *arguments, fault=""):
        monkeypatch.setenv("FAULT", fault)
        return pytester.runpytest_subprocess(SMOKE, f"--cutlass-report={folder}", *arguments)

    return run


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *arguments])


def test_compare_tells_a_wrong_result_from_other_bits_and_from_a_broken_set_up(run, pytester):
    run("good").stdout.fnmatch_lines(["*report: */good/report.html*"])
    for fault in "row", "order", "set-up":
        run(fault, fault=fault)
    wrong, reordered, broken = (compare("good", each) for each in ("row", "order", "set-up"))
    assert (wrong.exit_code, reordered.exit_code, broken.exit_code) == (1, 0, 125)
    assert "newly failing: 1\n" in wrong.stdout
    assert "output bits unchanged: 4\n" in wrong.stdout
    assert "output bits changed within bounds: 0" not in reordered.stdout
    assert "No module named" in broken.stdout
    assert "test_unrelated" in load_report(pytester.path / "order").notes[0]
    assert "fixed: 1\n" in compare("row", "good").stdout

    (failure,) = (each for each in load_report(pytester.path / "row").tests if each.rerun)
    assert failure.id == f"{SUBJECT}/127x129x255-ldpad1"
    *right, last = failure.findings[0].tiles.rows
    assert (set("".join(right)), "0" in last) == ({"0"}, False)
    for page in "report.md", "report.html":
        assert "127x129x255-ldpad1" in (pytester.path / "row" / page).read_text()


def test_a_run_is_added_only_to_a_report_of_the_same_cutlass(run, pytester):
    run("out", "-k", "127x")
    run("out", "-k", "not 127x", "--cutlass-append")
    assert len(load_report(pytester.path / "out").tests) == 5
    tree = edited_cutlass(pytester.path / "tree", "cutlass/cutlass.h", "#pragma", "\n#pragma")
    result = run("out", "--cutlass-append", f"--cutlass-dir={tree}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "is of other CUTLASS headers" in result.stderr.str()
    assert len(load_report(pytester.path / "out").tests) == 5


def test_a_run_without_results_neither_loses_nor_inherits_a_report(run, pytester):
    run("old", "-k", "64x")
    run("new", "-k", "64x")
    new, whole = pytester.path / "new", pytester.path / "whole"
    shutil.copytree(new, whole)
    for harmless in "--fixtures", "--help", "--co":
        run("new", harmless)
    assert compare("old", "new").exit_code == 0
    mistakes = (
        "--typo",
        "--cutlass-level=none",
        "--cutlass-sample=3",
        "--cutlass-dir=absent",
        "-kno",
    )
    for mistake in mistakes:
        shutil.rmtree(new)
        shutil.copytree(whole, new)
        assert run("new", mistake).ret in (4, 5)
        result = compare("old", "new/report.json")
        assert (result.exit_code, "left no results" in result.stdout) == (125, True), mistake
        assert (new / "report.json").read_bytes() == (whole / "report.json").read_bytes()
        assert not (new / "report.md").exists()
    assert compare("new", "old", "--any-order").exit_code == 0
    run("new", "-k", "127x", "--cutlass-append")
    assert [len(load_report(each).tests) for each in (new, new / "report.json.old")] == [1, 1]
    assert compare("old", "new").exit_code == 125
    run("new", "-k", "64x")
    assert compare("old", "new").exit_code == 0
    assert sorted(each.suffix for each in new.glob("report*")) == [".html", ".json", ".md"]


@pytest.mark.parametrize(
    "arguments", ["--cutlass-append --typo", "--cutlass-append --cutlass-dir=absent", "-k64x"]
)
def test_a_refused_run_leaves_no_verdict(run, pytester, arguments):
    run("old", "-k64x")
    new = shutil.copytree(pytester.path / "old", pytester.path / "new")
    if "append" not in arguments:
        (new / "report.md").write_text("## Meeting notes\n\n2026-03-01 10:00 UTC\n")
    assert compare("old", "new", "--any-order").exit_code == 0
    assert run("new", *arguments.split()).ret == pytest.ExitCode.USAGE_ERROR
    assert compare("old", "new", "--any-order").exit_code == 125
    assert len(load_report(new).tests) == 1


@pytest.mark.parametrize("name", ["report.md", "report.html", "report.json", "report.md.old"])
def test_a_users_own_file_is_not_replaced(run, pytester, name):
    (own := pytester.mkdir("out") / name).write_text('{"mine": true}')
    result = run("out")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert f"would replace {own}" in result.stderr.str()
    assert {each: each.read_text() for each in own.parent.iterdir()} == {own: '{"mine": true}'}


def test_runs_that_append_side_by_side_keep_each_others_results(run, pytester):
    """The second starts and ends while the first is in its last test."""
    inner = [sys.executable, "-m", "pytest", "-k127x", SMOKE, "--cutlass-report=out"]
    test = f"def test_meanwhile(): subprocess.run({[*inner, '--cutlass-append']}, env=ROW)"
    head = "import os, subprocess\nROW = os.environ | {'FAULT': 'row'}\n"
    pytester.makepyfile(test_outer=head + test)
    run("out", "--cutlass-append").assert_outcomes(passed=7)
    outcomes = [each.outcome for each in load_report(pytester.path / "out").tests]
    assert sorted(outcomes) == ["failed", *["passed"] * 4]


def test_text_that_is_not_utf_8_is_escaped(pytester):
    pytester.makepyfile(
        r"""
        import pytest
        from pytest_cutlass import candidate
        NAME = b"caf\xe9".decode(errors="surrogateescape")

        @candidate("gemm", a="f32", device="cpu")
        def raises(a, b): raise OSError(NAME)

        @pytest.mark.skip(reason=NAME)
        @candidate("gemm", a="f32", device="cpu")
        def skips(a, b): ...

        def test_other_64x(): raise OSError(NAME)
        """
    )
    command = sys.executable, "-m", "pytest", SMOKE, "-k64x", "--cutlass-report=out"
    assert b"2 failed, 1 skipped" in subprocess.run(command, capture_output=True).stdout
    report = load_report(pytester.path / "out")
    texts = [*report.notes, *(each.findings[0].detail for each in report.tests)]
    assert ["caf\\udce9" in each for each in texts] == [True] * 3


def test_local_and_socket_workers_give_the_report_of_a_serial_run(run, pytester):
    cases = "--pyargs", "pytest_cutlass.cases", "-m", "cpu"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = sys.executable, "-um", "execnet.script.socketserver", address
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "Accept" in line)
            result = run("shared", *cases, "-v", "-d", "--tx=popen", f"--tx=socket={address}")
        finally:
            server.kill()
    result.stdout.fnmatch_lines_random(["[[]gw0]*PASSED*", "[[]gw1]*PASSED*"])
    run("serial", *cases)
    shared, serial = (load_report(pytester.path / each) for each in ("shared", "serial"))
    assert len(serial.tests) == 21
    assert (shared.tests, shared.setups) == (serial.tests, serial.setups)


def test_workers_compile_each_kernel_once_even_if_it_fails(compiler, suite, tmp_path, monkeypatch):
    log, nvcc = tmp_path / "log", tmp_path / "bin/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(
        f'#!/bin/sh\ncase "$*" in *.cu*) echo call >>{log}; echo "error: planted"; exit 1;; esac\n'
        f'exec {compiler.nvcc.path} "$@"\n'
    )
    nvcc.chmod(0o755)
    monkeypatch.setenv("CUDACXX", str(nvcc))
    cases = '[[kernels]]\nop = "gemm"\narch = "sm80"\na = "f16"\nshapes = "8x8x8"'
    result = suite(
        "-n2", "-m", "build or host", f"--cutlass-cache={tmp_path / 'cache'}", cases=cases
    )
    result.assert_outcomes(failed=2)
    assert log.read_text() == "call\n" * 2  # the second time with nothing left out


def test_a_report_of_no_tests_says_how_to_get_the_suites(pytester):
    result = pytester.runpytest_subprocess("--cutlass-report=old")
    result.stdout.fnmatch_lines(["*add `--pyargs pytest_cutlass.cases`"])
