"""A candidate with `simulate=` in a run: its tests, its summary and its failures."""

import importlib.util
from pathlib import Path

import pytest
from hardware import on_a_gpu
from simulated import MADE_UP_H100, slow

from pytest_cutlass.emit.builder import default_cache
from pytest_cutlass.report.schema import load_report

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")

EXAMPLES = Path(__file__).parents[2] / "examples"
KERNELS = Path(__file__).parents[1] / "executors/simulator"
HEAD = "import functools, sys, pytest, torch\nfrom pytest_cutlass import candidate\n"
PLAIN = '@candidate("gemm", a="f32", {})\ndef mine(a, b): return a @ b\n'
CACHE = f"--cutlass-cache={default_cache()}"
ALWAYS = "--cutlass-simulate=always"
TUNED = """
from triton_kernels import launch, pointer_kernel, triton

configs = [triton.Config(dict(M=32, N=32, K=k, SPLITS=1), num_stages=3) for k in (16, 512, 32)]
tuned = triton.autotune(configs, key=["k"])(pointer_kernel)
capability = functools.cache(lambda: torch.cuda.get_device_capability())

@candidate("gemm", a="f16", shapes={shapes}, contiguous=True, simulate=["sm100", "sm120"])
def mine(a, b, d):
    assert capability() == torch.cuda.get_device_capability()
    launch(tuned, a, b, d)
"""
NO_TRITON = "import sys\nsys.modules['triton'] = None"


@pytest.fixture
def run(pytester, monkeypatch):
    """With no nvcc."""
    monkeypatch.setenv("CUDACXX", "/no/nvcc")
    monkeypatch.setenv("PYTHONPATH", str(KERNELS), prepend=":")

    def run(text, *arguments):
        pytester.makepyfile(test_mine=HEAD + text)
        return pytester.runpytest_subprocess(CACHE, *arguments)

    return run


def names(result):
    return [line.partition("::")[2] for line in result.outlines if "::" in line]


def test_a_candidate_keeps_its_tests_and_gains_those_that_its_gpu_cannot_run(run, pytester):
    pytester.makepyfile(made_up_gpu=MADE_UP_H100)
    check = "def pytest_unconfigure(): print('imported', 'triton' in sys.modules)"
    pytester.makeconftest(f"import sys\n{check}")
    text = PLAIN.format('shapes="8x8x8", simulate=["sm90", "SM_100a"]')
    options = "-p", "made_up_gpu", "--collect-only", "-q", "--cutlass-speed"
    result = run(text, *options)
    assert names(result) == ["mine[sm100/8x8x8]", "mine[8x8x8]", "mine[speed-8x8x8]"]
    assert "imported False" in result.outlines
    assert names(run(text, *options, ALWAYS, "-m", "sim and sm90")) == ["mine[sm90/8x8x8]"]


def test_large_default_shapes_wait_for_the_nightly_level(run):
    text = PLAIN.format('simulate="sm100"')
    options = ALWAYS, "--collect-only", "-q", "-msim"
    standard, nightly = (
        names(run(text, *options, f"--cutlass-level={x}")) for x in ("standard", "nightly")
    )
    assert "mine[sm100/128x256x128]" in standard
    assert "mine[sm100/16x1024x4096]" in {*nightly} - {*standard}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('simulate="sm1000"', "*simulate: *'sm1000'*sm100*"),
        ('simulate="sm100", device="cpu"', '*simulate: it stands in for device="cuda"*'),
    ],
)
def test_a_bad_declaration_is_named(run, keys, words):
    run(PLAIN.format(keys), "--collect-only").stdout.fnmatch_lines([words])


def test_without_triton_the_cases_skip(run, pytester):
    pytester.makepyfile(no_triton=NO_TRITON)
    result = run(
        PLAIN.format('shapes="8x8x8", simulate="sm90"'), "-p", "no_triton", "-msim", ALWAYS
    )
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["* `simulate=` needs Triton: pip install *"])


@needs_triton
def test_a_pass_is_simulated_and_the_summary_has_its_configurations(run, pytester):
    text = TUNED.format(shapes=["32x32x64", "0x32x64", "4096x4096x4096"])
    result = run(text, "-msim", ALWAYS, "--cutlass-require=sm100", "--cutlass-report=out")
    result.assert_outcomes(passed=4, skipped=2)  # CUTLASS's known fault at M = 0 is not its own
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(
        [
            "dense   sm100   2 passed, 1 skipped [[]1]",
            "[[]1] left to the GPU: the simulator takes up to *",
            "sim: simulated 2 kernels in * launches, which is no evidence from hardware",
            "sim: sm100 ran 3 autotuned configurations",
            "sim: sm120 ran 2 autotuned configurations",
            "sim: sm120 left out pointer_kernel with M=32, N=32, K=512, *",
            "gpu: no kernel ran on a GPU",
            "FAILED --cutlass-require sm100: no sm100 case ran",
        ]
    )
    tests = load_report(pytester.path / "out").tests
    assert {(each.stage, each.ran_on) for each in tests if each.ran} == {("sim", "")}
    assert "Only simulated" in (pytester.path / "out/report.md").read_text()


@slow
@needs_triton
@pytest.mark.parametrize(
    ("level", "more"), [("standard", "4 *; 1 case took *"), ("nightly", "6 *s")]
)
def test_a_standard_case_takes_all_configurations_only_at_the_nightly_level(run, level, more):
    text = TUNED.format(shapes='"edges"').replace("K=k,", "K=16,").replace("=3)", "=k)")
    options = "-msim and sm100", ALWAYS, "-k33x33x33", f"--cutlass-level={level}"
    result = run(text.replace("(16, 512, 32)", "range(1, 7)"), *options)
    result.stdout.fnmatch_lines([f"sim: sm100 ran {more}"])


@on_a_gpu
@needs_triton
def test_one_process_goes_from_the_simulator_to_a_gpu_and_back(run):
    text = TUNED.format(shapes=["32x32x64"]).replace("functools.cache", "")
    text += """
@candidate("gemm", a="f16", shapes="32x32x64", contiguous=True, simulate="sm100")
def again(a, b, d):
    launch(tuned, a, b, d)
"""
    run(text, ALWAYS, "--pdb").assert_outcomes(passed=5)


@slow
@needs_triton
def test_the_examples_pass_the_standard_level_on_all_three_targets(run):
    result = run("", *EXAMPLES.glob("test_triton_*.py"), "-msim", ALWAYS, "-pno:cacheprovider")
    assert result.ret == pytest.ExitCode.OK
    assert result.parseoutcomes()["passed"] > 500
