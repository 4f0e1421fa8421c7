import os
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

from pytest_cutlass.toolchain.compiler import MissingTool, find_compiler

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _runs_that_a_test_starts_are_no_workers(monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


@pytest.fixture(scope="session")
def compiler():
    try:
        return find_compiler()
    except MissingTool as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def measured_data():
    folder = os.getenv("PYTEST_CUTLASS_TEST_DATA")
    if not folder:
        pytest.skip("PYTEST_CUTLASS_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def helpers_on_the_path(monkeypatch):
    """The runs that a test starts can import this folder's modules."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def registry(tmp_path):
    """Writes a registry file from text."""

    def write(text, name="mine.toml"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text))
        return path

    return write


@pytest.fixture
def suite(pytester, registry):
    """Runs the installed suite in a fresh process, on a registry if one is given."""

    def run(*arguments, cases=None):
        own = [f"--cutlass-cases={registry(cases)}"] if cases else []
        return pytester.runpytest_subprocess("--pyargs", "pytest_cutlass.cases", *own, *arguments)

    return run
