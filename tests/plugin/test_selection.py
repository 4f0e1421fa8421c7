import subprocess
import sys

import pytest
from planting import edited_cutlass


def collected(result):
    return [line for line in result.outlines if "::" in line]


def test_markers_and_keywords_select(suite):
    registry = """
        [[kernels]]
        op = "gemm"
        arch = ["sm90", "sm100"]
        a = "f16"
        streamk = [false, true]
        shapes = ["8x16x24", "16x8x24"]
    """
    selection = "-m", "sm100 and dense and streamk", "-k", "not 16x8x24"
    found = collected(suite("--collect-only", "-q", *selection, cases=registry))
    kernel = "gemm-sm100-f16-f16-f32-tnt-128x128x64-1sm-streamk"
    assert [line.partition(".py::")[2] for line in found] == [
        f"test_compiles[{kernel}]",
        f"test_agrees[{kernel}]",
        *2 * [f"test_conforms[{kernel}/8x16x24]"],  # simulated, and on a GPU
    ]


def test_each_level_holds_the_one_below(suite):
    smoke, standard, nightly = (
        set(collected(suite("--collect-only", "-q", *level)))
        for level in (["--cutlass-level", "SMOKE"], [], ["--cutlass-level=nightly"])
    )
    assert set() < smoke < standard < nightly


def test_collecting_the_suite_imports_nothing_slow(suite, pytester):
    pytester.makepyfile(
        watcher="""
        import sys

        def pytest_collection_finish():
            print("slow:", sorted({"torch", "ml_dtypes", "numba"} & set(sys.modules)))
        """
    )
    suite("--collect-only", "-qq", "-p", "watcher").stdout.fnmatch_lines(["slow: [[]]"])


def test_an_unrelated_run_imports_nothing_heavy_and_prints_nothing(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # other plugins may be heavy
    pytester.makepyfile("""
        import sys, pytest

        @pytest.mark.gpu
        def test_light():
            heavy = {"numpy", "torch", "cuda", "rich", "msgspec", "psutil", "ml_dtypes"}
            assert not heavy & set(sys.modules)
    """)
    result = pytester.runpytest_subprocess("-q", "-p", "cutlass", "-p", "benchmark")
    result.assert_outcomes(passed=1, warnings=0)
    result.stdout.no_fnmatch_line("*shown*")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--cutlass-cases=absent.toml", "*absent.toml: No such file*"),
        ("--cutlass-faults=absent.toml", "*absent.toml: No such file*"),
        ("--cutlass-dir=tree/include", "*has no include/cutlass/version.h; did you mean */tree?"),
        ("--cutlass-dir=trea", "*trea does not exist; did you mean */tree?"),
        ("--cutlass-dir=", "*the path is empty"),
        ("--cutlass-prebuilt=tree", "*holds no binaries*"),
        ("--cutlass-level=smok", "*did you mean smoke?*"),
        ("--cutlass-require=sm101", "*did you mean sm100?*"),
        ("--cutlass-timeout=0", "*not a time above 0*"),
    ],
)
def test_a_bad_option_is_a_usage_error_without_a_traceback(suite, pytester, argument, message):
    (pytester.path / "tree/include/cutlass").mkdir(parents=True)
    (pytester.path / "tree/include/cutlass/version.h").touch()
    result = suite(argument)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
    assert "Traceback" not in result.stderr.str() + result.stdout.str()


@pytest.mark.parametrize("has_configuration", [True, False])
def test_a_path_after_a_space_that_moves_the_rootdir_is_refused(tmp_path, has_configuration):
    tree, project = edited_cutlass(tmp_path / "cutlass"), tmp_path / "project"
    project.mkdir()
    (project / "pytest.ini").touch()
    if has_configuration:
        (tree / "pytest.ini").touch()

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", *arguments]
        return subprocess.run(command, cwd=project, capture_output=True, text=True)

    result = run("--cutlass-dir", tree)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert f"write --cutlass-dir={tree}" in result.stderr
    assert run(f"--cutlass-dir={tree}").returncode == pytest.ExitCode.NO_TESTS_COLLECTED
    assert run("--cutlass-cache", ".").returncode == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_registry_that_no_collected_test_would_read_is_an_error(pytester, registry):
    pytester.makepyfile("def test_mine(): assert 1")
    cases = registry('[[kernels]]\nop = "gemm"\narch = "cpu"\na = "f16"\nshapes = "1x2x3"')
    result = pytester.runpytest_subprocess(f"--cutlass-cases={cases}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*add `--pyargs pytest_cutlass.cases`"])
