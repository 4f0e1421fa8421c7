"""One real sm80 kernel through the `build` and `host` stages, whole and with planted faults."""

import platform
import shutil
from dataclasses import replace
from unittest import mock

import pytest
from planting import edited_cutlass
from typer.testing import CliRunner

from pytest_cutlass.cli import app
from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.emit.builder import Builder
from pytest_cutlass.families.dense.operations import GEMM
from pytest_cutlass.numerics.formats import BF16
from pytest_cutlass.registry.files import load_cases
from pytest_cutlass.runner.stages import check_binary, check_kernel, check_on_host
from pytest_cutlass.toolchain.cutlass import find_cutlass
from pytest_cutlass.toolchain.unit import Unit

REGISTRY = '[[kernels]]\nop = "gemm"\narch = "sm80"\na = "f16"\ntile = "64x64x32"\n'


@pytest.fixture(scope="module")
def folder(compiler, tmp_path_factory):
    """Holds the registry, and its kernel in `cache` and in `prebuilt`."""
    folder = tmp_path_factory.mktemp("real kernel")
    (folder / "cases").write_text(REGISTRY)
    options = [f"--cutlass-{name}={folder / name}" for name in ("cases", "cache", "prebuilt")]
    with mock.patch.object(Unit, "compile", autospec=True, side_effect=Unit.compile) as compile:
        result = CliRunner().invoke(app, ["build", *options])
    assert result.exit_code == 0, result.output
    assert compile.call_count == 1, "it needs a header that emit/headers.py leaves out"
    return folder


@pytest.fixture
def cases(folder):
    cases = [case for case in load_cases(folder / "cases") if case.problem.id != "drawn"]
    kernel = cases[0].subject.kernel
    binary = Builder(find_cutlass(), folder / "cache").build([kernel], print)[kernel]
    return [replace(case, subject=replace(case.subject, built=binary)) for case in cases]


def changed(case, **fields):
    return replace(case, subject=replace(case.subject, **fields))


def failed(verdicts):
    return [verdict.check for verdict in verdicts if verdict.outcome is Outcome.FAILED]


def test_prebuilt_binaries_run_without_a_compiler(folder, suite, monkeypatch):
    monkeypatch.setenv("CUDACXX", "/absent/nvcc")
    monkeypatch.setenv("NVCC_CCBIN", "/absent/g++")
    options = "-k", "not conforms or (test_sim and 1x4x8)", "--cutlass-simulate=always"
    result = suite(*options, f"--cutlass-prebuilt={folder / 'prebuilt'}", cases=REGISTRY)
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["host: as expected, 16 problems were accepted and 2 refused"])


def test_prebuilt_binaries_of_another_processor_are_refused_by_name(folder, suite, tmp_path):
    copy = shutil.copytree(folder / "prebuilt", tmp_path / "prebuilt")
    other, code = ("x86_64", 62) if platform.machine() == "aarch64" else ("aarch64", 183)
    for library in copy.glob("libraries/*"):
        with library.open("r+b") as file:
            file.seek(18)  # e_machine
            file.write(bytes([code]))
    result = suite("-m", "not gpu", f"--cutlass-prebuilt={copy}", cases=REGISTRY)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert f"built for {other}, and this machine is {platform.machine()}" in result.stderr.str()


def test_prebuilt_binaries_never_stand_for_other_headers(folder, suite, tmp_path):
    tree = edited_cutlass(
        tmp_path / "tree", "cutlass/cutlass.h", "#pragma once", "#pragma once // edited"
    )
    options = f"--cutlass-prebuilt={folder / 'prebuilt'}", f"--cutlass-dir={tree}"
    result = suite("-m", "build", *options, cases=REGISTRY)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["compiles: * holds no intact build of it from these CUTLASS *"])


def test_another_tree_supplies_the_headers(compiler, suite, tmp_path):
    tree = edited_cutlass(
        tmp_path / "a $tree, odd", "cutlass/cutlass.h", "#pragma once", "#error planted"
    )
    result = suite(
        "-m", "build", f"--cutlass-dir={tree}", f"--cutlass-cache={tmp_path}", cases=REGISTRY
    )
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["compiles: *cutlass.h:*#error planted", "*source, command and log: *"]
    )


def test_another_tree_supplies_its_emitter(compiler, suite, tmp_path):
    tree = edited_cutlass(tmp_path / "tree")
    emitter = tree / "python/cutlass_library"
    shutil.copytree(find_cutlass().root.parent, emitter, ignore=shutil.ignore_patterns("source"))
    with (emitter / "gemm_operation.py").open("a") as file:
        file.write("\nEmitGemmUniversalInstance.emit = lambda *_: {}['planted']\n")
    result = suite("-m", "build", f"--cutlass-dir={tree}", cases=REGISTRY)
    result.stdout.fnmatch_lines(["compiles: CUTLASS's emitter failed: KeyError: 'planted'"])


def test_the_build_stage_records_resources(cases):
    verdicts = check_binary(cases[0])
    assert not failed(verdicts)
    assert verdicts[-1].measures["shared_bytes"] == 3 * (64 + 64) * 32 * 2
    assert 32 < verdicts[-1].measures["registers"] < 256


def test_another_types_instruction_fails(cases):
    other = GEMM.make(GEMM.keys(Target.SM80, BF16)).kernel
    assert failed(check_binary(changed(cases[0], kernel=other))) == ["instruction"]


def test_too_much_shared_memory_fails(cases):
    subject = cases[0].subject
    code = replace(subject.binary.code, static_shared_bytes=150_000)
    greedy = changed(cases[0], built=replace(subject.binary, code=code))
    assert failed(check_binary(greedy)) == ["resources"]


def test_a_pipeline_deeper_than_the_edges_assume_fails(cases):
    case = cases[0]
    assert not failed(check_kernel(case))
    assert failed(check_kernel(changed(case, tiling=replace(case.subject.tiling, stages=2))))
    assert failed(check_kernel(changed(case, mma=replace(case.subject.mma, stages=2))))


def test_an_unexpected_refusal_or_acceptance_fails(cases):
    opposite = {Expect.ACCEPT: Expect.REFUSE, Expect.REFUSE: Expect.ACCEPT}
    for case in cases:
        assert not failed(check_on_host(case))
        if case.expect in opposite:
            assert failed(check_on_host(replace(case, expect=opposite[case.expect])))
