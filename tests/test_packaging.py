import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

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
