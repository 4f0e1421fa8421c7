"""The time of an earlier commit's nightly GPU cases, then and now, with every kernel built.

    python benchmarks/verdict.py [COMMIT] [-k EXPRESSION]

Both sides run the tests that they have in common, under their own defaults. It needs a GPU and the
repository's history. This file is also the plugin that selects those tests.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "604ce01"
SELECTION = "-m", "gpu and (sm80 or sm90)", "--cutlass-level=nightly", "-p", Path(__file__).stem
NAMES = "PYTEST_CUTLASS_BENCHMARK_NAMES"
PYTEST = "-m", "pytest", "-q", "--pyargs", "pytest_cutlass.cases"
BUILD = "-c", "from pytest_cutlass.cli import app; app()", "build"


def pytest_collection_modifyitems(items):
    if file := os.getenv(NAMES):
        names = set(Path(file).read_text().splitlines())
        items[:] = [item for item in items if item.name in names]


def install(commit, folder):
    tree = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    (folder / "tree").mkdir()
    subprocess.run(["tar", "x"], input=tree, cwd=folder / "tree", check=True)
    pip = sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"
    subprocess.run([*pip, "--target", folder / "site", folder / "tree"], check=True)
    return folder / "site"


def run(first_on_path, folder, *arguments):
    """The lines that it prints. A status of 1 is for a failed test, as the last line says."""
    path = os.pathsep.join(map(str, [*first_on_path, Path(__file__).parent, *sys.path]))
    command, variables = [sys.executable, *arguments], os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True)
    if done.returncode > 1 or not done.stdout:
        sys.exit(done.stdout)
    return done.stdout.splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("commit", nargs="?", default=RELEASE)
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="as pytest's")
    arguments = parser.parse_args()
    if not shutil.which("nvidia-smi"):  # this file must import nothing of either side
        print("the verdict benchmark needs a GPU")
        return
    selection, seconds = (*SELECTION, "-k", arguments.k), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sides = {arguments.commit: [install(arguments.commit, folder)], "now": []}
        listed = (run(it, folder, *PYTEST, *selection, "--collect-only") for it in sides.values())
        then, now = ({x.partition("::")[2] for x in lines if "::" in x} for lines in listed)
        print(f"{len(then & now):,} of that commit's {len(then):,} tests still exist")
        (folder / "names").write_text("\n".join(then & now))
        os.environ[NAMES] = str(folder / "names")
        for side, path in sides.items():
            run(path, folder, *BUILD, *selection)
            run(path, folder, *PYTEST, *selection, "--cutlass-level=smoke")  # warms numba's cache
            start = time.perf_counter()
            summary = run(path, folder, *PYTEST, *selection)[-1]
            seconds.append(time.perf_counter() - start)
            print(f"{side}: {seconds[-1]:.0f} s ({summary})", flush=True)
    print(f"ratio: {seconds[1] / seconds[0]:.2f}")


if __name__ == "__main__":
    main()
