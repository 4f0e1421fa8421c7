"""What a cold build costs beside one plain nvcc call a kernel, and how collection grows.

python benchmarks/build.py [collection] [build] [nightly]

`build` takes a sample of the nightly level's kernels. `nightly` takes them all, needs over an hour,
and runs only when it is named.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_cutlass.core.terms import Level
from pytest_cutlass.emit.builder import Builder
from pytest_cutlass.registry.files import BUILT_IN, BUILT_IN_FAULTS, load_cases, load_faults
from pytest_cutlass.runner.runner import Runner
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.toolchain.binary import find_reader, read_code
from pytest_cutlass.toolchain.compiler import find_compiler
from pytest_cutlass.toolchain.cutlass import find_cutlass
from pytest_cutlass.toolchain.unit import CompileError, Unit

KERNELS = 32
CORES = 2  # with more, the build spends processor time to end sooner
STANDARD_CASES = 2500


def processor_seconds():
    return sum(os.times()[:4])


def nightly_kernels():
    """The matrix kernels that compile for an H100 under the usual flags."""
    runner = Runner(load_faults([BUILT_IN_FAULTS]), find_cutlass().version, Level.NIGHTLY)
    subjects = (case.subject for case in load_cases(BUILT_IN))
    kernels = {
        each.kernel.id: each.kernel
        for each in subjects
        if isinstance(each, MmaKernel) and each.id == each.kernel.id
    }
    return [
        kernel
        for _, kernel in sorted(kernels.items())
        if kernel.target in ("sm80", "sm90")
        and not kernel.flags
        and not runner.is_expected_not_to_compile(kernel)
    ]


def plainly(source, folder):
    """With every header, nothing else in its unit, and nvcc's own level for host code."""
    unit = Unit([source], find_cutlass(), find_compiler())
    unit.keep(folder, CompileError(""))
    command = [word for word in unit.command if word != "-Xcompiler=-Og"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)


def digest(source, folder):
    variables = os.environ | {"NVDISASM_PATH": str(find_reader("nvdisasm").parent)}
    command = find_reader("cuobjdump"), "-sass", folder / "kernels.so"
    dump = subprocess.check_output(command, env=variables, text=True)
    return read_code(source.symbol, dump, "").digest


def compare(scratch, kernels, rounds):
    """A shared machine's speed drifts by half within a run, so the two sides take turns."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    sources = Builder(find_cutlass(), scratch)._emit(kernels)[0]
    folders = [scratch / each.id for each in sources]
    plain, ours = 0, []
    for turn in range(rounds):
        start = processor_seconds()
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(plainly, [*sources.values()][turn::rounds], folders[turn::rounds]))
        middle = processor_seconds()
        binaries = Builder(find_cutlass(), scratch / f"cache{turn}").build(kernels, lambda *_: None)
        plain += middle - start
        ours.append(processor_seconds() - middle)

    theirs = dict(zip(sources, map(digest, sources.values(), folders), strict=True))
    differing = [each.id for each in kernels if binaries[each].code.digest != theirs[each]]
    print(f"{len(kernels)} kernels: {plain:.0f} s of processor time plainly")
    print(f"cold builds: {', '.join(f'{each:.0f}' for each in ours)} s; other SASS in {differing}")
    print(f"ratio of their mean: {sum(ours) / rounds / plain:.3f}")


def build(scratch):
    compare(scratch, random.Random(0).sample(nightly_kernels(), KERNELS), rounds=3)


def nightly(scratch):
    compare(scratch, nightly_kernels(), rounds=2)


def collect(scratch, cases):
    """Seconds, and the peak of memory in MiB."""
    shapes = [f"{8 * m}x64x64" for m in range(1, cases // 100 + 1)]
    tiles = [f"128x{n}x64" for n in range(8, 201, 8)]
    keys = f'a = ["f16", "bf16"]\nd = ["f32", "f16"]\ntile = {tiles}\nshapes = {shapes}'
    (scratch / "many.toml").write_text(f'[[kernels]]\nop = "gemm"\narch = "sm90"\n{keys}\n')
    options = (
        "--collect-only",
        "-q",
        "--pyargs",
        "pytest_cutlass.cases",
        "--cutlass-cases=many.toml",
    )
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "pytest", *options], cwd=scratch, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def collection(scratch):
    for cases in 100, STANDARD_CASES, 10 * STANDARD_CASES:
        seconds, memory = min(collect(scratch, cases) for _ in range(3))
        print(f"collecting {cases:,} cases: {seconds:.1f} s, {memory:.0f} MiB")


for benchmark in collection, build, nightly:
    if benchmark.__name__ in (sys.argv[1:] or ["collection", "build"]):
        with tempfile.TemporaryDirectory() as folder:
            benchmark(Path(folder))
