import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {
    "harness/pytest_cutlass": "pytest_cutlass",
    "cases": "pytest_cutlass/cases",
    "kernels": "pytest_cutlass/kernels",
}


def test_the_wheel_holds_every_source_file_under_one_package(tmp_path):
    expected = set()
    for folder, place in INSTALLED_AS.items():
        copy = tmp_path / folder
        shutil.copytree(ROOT / folder, copy, ignore=shutil.ignore_patterns("__pycache__"))
        files = (path for path in copy.rglob("*") if path.is_file())
        expected |= {f"{place}/{path.relative_to(copy)}" for path in files}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    script = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_every_dependency_has_a_lower_bound_that_a_workflow_tries():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert [each for each in dependencies if ">=" not in each] == []
    assert "make lowest" in (ROOT / ".github/workflows/pull-request.yml").read_text()


@pytest.mark.parametrize(("gpus", "workers"), [(1, "0"), (4, "16")])
def test_the_nightly_workflow_fills_the_cores_and_runs_these_tests(gpus, workers):
    text = (ROOT / ".github/workflows/nightly.yml").read_text()
    step = text.partition("- name: Check")[2].partition("run: |")[2].partition("- name:")[0]
    stubs = f"nvidia-smi() {{ seq {gpus}; }}; nproc() {{ echo 16; }}; pytest() {{ echo $@; }}"
    words = subprocess.check_output(["bash", "-c", stubs + step], text=True).split()
    assert words[words.index("-n") + 1] == workers
    assert "make test" in text
    assert "ubuntu-22.04" not in text
