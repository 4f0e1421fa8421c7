"""Which cases each GPU that people own gets, and in which build. The devices are made up."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

import pytest_cutlass
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.executors.cuda import executor
from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.registry.files import BUILT_IN, load_cases
from pytest_cutlass.report import doctor
from pytest_cutlass.report.schema import load_report
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.toolchain.cutlass import find_cutlass

# By the PTX ISA's notes on targets: what a GPU runs, and the nvcc target of each.
PORTABLE = {"sm80": "compute_80", "sm89": "compute_89"}
GPUS = {
    "A100": (80, {"sm80": "compute_80"}),
    "RTX 3090": (86, {"sm80": "compute_80"}),
    "L4": (89, PORTABLE),
    "H100": (90, PORTABLE | {"sm90": "compute_90a"}),
    "B200": (100, PORTABLE | {"sm100": "compute_100a"}),
    "B300": (103, PORTABLE | {"sm100": "compute_103a"}),
    "Thor": (110, PORTABLE | {"sm100": "compute_110a"}),
    "RTX 5090": (120, PORTABLE | {"sm120": "compute_120a"}),
    "DGX Spark": (121, PORTABLE | {"sm120": "compute_121a"}),
    "GPU of a later year": (130, PORTABLE),
}
B300 = """
    from pytest_cutlass.executors.cuda import executor
    from pytest_cutlass.executors.executor import Gpu

    executor.find_gpu = lambda rank: Gpu("made-up B300", 103, 148, 2**18, (13, 0))
"""


def entry(arch, a, more=""):
    return f'[[kernels]]\nop = "gemm"\narch = "{arch}"\na = "{a}"\nshapes = "128x128x128"\n{more}\n'


@pytest.fixture(scope="module")
def kernels():
    return {case.subject.id: case.subject for case in load_cases(BUILT_IN) if case.subject.kernel}


@pytest.mark.parametrize("name", GPUS)
def test_a_gpu_runs_what_its_instruction_set_allows(name, kernels, monkeypatch):
    capability, builds = GPUS[name]
    gpu = Gpu(name, capability, 48, 2**18, (13, 0))
    for module in executor, doctor:
        monkeypatch.setattr(module, "find_gpu", lambda rank=0: gpu)
    reasons = Counter()
    for id, subject in kernels.items():
        task = Task(id, Stage.GPU, subject, [])
        reasons[task.skip_reason] += 1
        if subject.target not in builds:
            needs = f"needs a GPU that runs {subject.target} code"
            assert task.skip_reason == f"{needs}: the {name} is sm{capability}"
        elif name == "B300" and "gemm-sm100-s8" in id:
            assert task.skip_reason == "sm103 has no i8 MMA in its instruction set"
        else:
            assert not task.skip_reason
            assert f"arch={builds[subject.target]}," in task.kernel.architecture.flags[0]
    assert any("i8" in each for each in reasons) == (name == "B300")
    monkeypatch.setattr(doctor, "driver_release", lambda: "made up")
    assert doctor.examine(find_cutlass())[0].text.endswith(f"runs {', '.join(builds)}")


def test_a_b300_skips_integers_in_every_stage_and_needs_no_compiler_for_that(
    suite, pytester, monkeypatch
):
    pytester.makepyfile(b300=B300)
    monkeypatch.setenv("CUDACXX", "absent")
    result = suite("-p", "b300", "--cutlass-require=sm100", cases=entry("sm100", "s8"))
    result.assert_outcomes(skipped=3)
    result.stdout.fnmatch_lines(["*sm103 has no i8 MMA*", "*no sm100 case ran"])


def test_binaries_for_a_b200_are_not_given_to_a_b300(suite, pytester):
    pytester.makepyfile(b300=B300)
    (pytester.mkdir("built") / "entries").mkdir()
    result = suite("-p", "b300", "--cutlass-prebuilt=built", cases=entry("sm100", "f16"))
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*pytest-cutlass build*, and --cutlass-build-for=sm103"])


def test_a_kernel_is_compiled_for_the_gpu_that_is_named(suite, pytester, compiler):
    options = "-m", "build or host", "--cutlass-build-for=DGX Spark", "--cutlass-report=out"
    result = suite(*options, cases=entry("sm120", "e4m3", 'tile = "128x32x64"'))
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["build: sm120's kernels were compiled for sm121"])
    assert load_report(pytester.path / "out").tests[0].measures["compiles.variant"] == 121


def test_one_record_makes_a_target_which_has_only_what_that_record_gives_it(
    suite, tmp_path, monkeypatch
):
    copy = tmp_path / "copy/pytest_cutlass"
    shutil.copytree(Path(pytest_cutlass.__file__).parent, copy)
    record = (copy / "arch/sm80.py").read_text()
    for old, new in ("=80", "=130"), ('"ampere", "a100"', ""), ('"sparse": {', '"other": {'):
        record = record.replace(old, new)
    (copy / "arch/sm130.py").write_text(record)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent), prepend=os.pathsep)
    listed = suite("--collect-only", "-q", "-m", "sm130 and build", cases=entry("sm130", "f16"))
    listed.stdout.fnmatch_lines(["*gemm-sm130-f16-f16-f32-tnt-128x128x64-multistage]"])
    for table, message in (
        (entry("sm130", "e4m3"), "*gemm on sm130 cannot have a = e4m3*"),
        (entry("sm130", "f16", 'schedule = "1sm"'), "*cannot have schedule = 1sm*multistage"),
        (entry("sm130", "f16").replace("gemm", "sparse_gemm"), "*cannot have arch = sm130*"),
    ):
        suite("--collect-only", cases=table).stderr.fnmatch_lines([message])
