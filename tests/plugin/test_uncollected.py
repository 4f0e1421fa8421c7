"""Every declared candidate runs or is named, and no two share an id."""

import pytest

HEAD = """import functools, pytest
from pytest_cutlass import candidate
gemm = candidate("gemm", a="f32", device="cpu")
def plain(function): return lambda a, b: function(a, b)
"""
RIGHT = "@gemm\ndef mine(a, b): return a @ b\n"
LOST = {
    "in_a_loop": """
for dtype in "f16", "bf16":
    @candidate("gemm", a=dtype, device="cpu")
    def in_a_loop(a, b): ...""",
    "twice": "@gemm\ndef twice(a, b): ...\n" * 2,
    "<lambda>": "KERNELS = [gemm(lambda a, b: a @ b)]",
    "Kernels.method": "class Kernels:\n  @gemm\n  def method(a, b): ...",
    "TestIt.static": "class TestIt:\n  @staticmethod\n  @gemm\n  def static(a, b): ...",
    "unwrapped": "@plain\n@gemm\ndef unwrapped(a, b): ...",
    "between": "@gemm\n@plain\n@gemm\ndef between(a, b): ...",
    "make.<locals>.inner": "def make():\n  @gemm\n  def inner(a, b): ...\nmake()",
}


@pytest.fixture
def run(pytester):
    def run(*arguments, **modules):
        if modules:
            pytester.makepyfile(**{name: HEAD + text for name, text in modules.items()})
        return pytester.runpytest_subprocess("--cutlass-level=smoke", *arguments)

    return run


def test_a_candidate_that_pytest_cannot_see_fails_collection_by_name(run):
    result = run(**{f"test_{number}": text for number, text in enumerate(LOST.values())})
    result.assert_outcomes(errors=len(LOST))
    lines = [f"@candidate {name}: the gemm with a=* at test_?.py:* never run" for name in LOST]
    result.stdout.fnmatch_lines([*lines, "*move it out of its class*"])
    result.stdout.fnmatch_lines(["@candidate in_a_loop: the gemm with a='f16' at test_0.py:7 *"])


def test_one_that_a_test_or_a_fixture_declares_fails_that_test(run):
    late = "def {}():\n  @gemm\n  def late(a, b): ...\n"
    tests = late.format("test_it") + "def test_fixed(fixed): ...\ndef test_next(): import library"
    result = run(test_it=tests, conftest="@pytest.fixture\n" + late.format("fixed"), library=RIGHT)
    result.assert_outcomes(failed=2, passed=1)
    result.stdout.fnmatch_lines(["@candidate test_it.<locals>.late: * would never run"])


def test_those_of_another_module_must_be_imported_into_a_test_module(run):
    library = RIGHT + RIGHT.replace("mine", "forgotten")
    result = run(library=library, test_some="from library import mine")
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["@candidate forgotten: * at library.py:7 would never run"])
    run("test_some.py", "--lf").assert_outcomes(errors=1)
    result = run("--co", "-q", test_rest="from library import *")
    result.stdout.fnmatch_lines(["10/15 tests collected*"])
    assert run("--co", "--ignore=test_rest.py").ret == pytest.ExitCode.OK
    skips = "pytest.importorskip('absent')\nfrom library import *"
    assert run("--co", test_rest=skips).ret == pytest.ExitCode.OK


def test_an_imported_candidate_runs_wherever_it_is_selected_and_not_skipped(run):
    importer = "from test_b import mine\ndef test_it(): ...\npytestmark = pytest.mark.skip"
    run("-k", "64x", test_a=importer, test_b=RIGHT).assert_outcomes(passed=1)
    run("test_a.py::test_it", "test_b.py::mine[64x64x64]").assert_outcomes(passed=1, skipped=1)


def test_skipped_modules_doctests_and_wrappers_raise_no_alarm(run):
    result = run(
        "--co",
        "-q",
        "--doctest-modules",
        "--ignore=library.py",
        library=RIGHT,
        test_skipped=f"import library\n{RIGHT}pytest.importorskip('absent')",
        test_off=f"__test__ = {{}}\n{RIGHT}",
        test_wrapped=f"{RIGHT}mine = functools.wraps(mine)(plain(mine))",
    )
    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(["5 tests collected*"])


@pytest.mark.parametrize("name", ["mine", "Mine"])
def test_two_candidates_cannot_share_an_id(run, name):
    result = run(test_a=RIGHT, test_b=RIGHT.replace("mine", name))
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines([f"*test_a.py::mine and test_b.py::{name} have the same id*"])


def test_nor_can_a_candidate_take_that_of_a_listed_subject(run):
    text = '@candidate("fused_gemm", x="bf16", d="bf16", device="cpu")\ndef staged(x, y): ...'
    selection = "--pyargs", "pytest_cutlass.cases.test_cpu", "test_it.py"
    result = run("--co", "-qq", "--cutlass-level=nightly", *selection, test_it=text)
    result.stdout.fnmatch_lines(["*the registry and test_it.py::staged have the same id*"])
