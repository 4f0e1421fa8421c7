"""On Hopper: which of the simulator's races does compute-sanitizer's racecheck see too?

It takes the removals that give a race and no deadlock. The driver compiles the changed PTX, in
which every spin traps after a few seconds. Each case has one launch, with the simulator's SMs.
"""

import ctypes
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from cuda.bindings import driver

from mutants import removals
from pytest_cutlass.core.child import Fatal
from pytest_cutlass.core.verdicts import Check, first_failure
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.simulator.executor import Simulator
from pytest_cutlass.executors.simulator.runtime import Host
from pytest_cutlass.report.wording import table
from pytest_cutlass.runner.simulation import on_its_gpu
from pytest_cutlass.toolchain.binary import read_ptx
from pytest_cutlass.toolchain.machine import usable_cores

MOST_NANOSECONDS = 8 * 10**9
SPIN = re.compile(r"(mbarrier\.t\w+_wait|ld\.global\.acquire|atom\.global\.cas)[^;]*;")
LIMIT = (
    "{ .reg .u64 now; .reg .pred late; mov.u64 now, %globaltimer; sub.u64 now, now, began;"
    f" setp.gt.u64 late, now, {MOST_NANOSECONDS}; @late trap; }}"
)


def changed_module(library, name, removed):
    """The module that holds the kernel, without that instruction if one is given."""
    text = read_ptx(library)
    if removed:
        lines = text.split("\n")
        number = int(re.search(r"line (\d+) of the PTX", removed.line)[1]) - 1
        is_wait = removals.without(removed).operands
        statement = rf"(@!?\S+\s+)?{re.escape(removed.opcode)}\s*([^,;]*)[^;]*;"
        rest = "\n".join(lines[number:])
        rest = re.sub(statement, r"\1setp.eq.u32 \2, 0, 0;" if is_wait else "", rest, count=1)
        text = "\n".join([*lines[:number], rest])
    start = text.rindex(".version", 0, text.index(f".entry {name}("))
    module = re.split(r"Fatbin|\.section", text[start:])[0]
    module = re.sub(r"^\s*\.(loc|file)\b.*", "", module, flags=re.MULTILINE)
    module = re.sub(
        r"\.entry [^{]*\{", r"\g<0> .reg .u64 began; mov.u64 began, %globaltimer;", module
    )
    return SPIN.sub(rf"\g<0> {LIMIT}", module)


def call(function, *arguments):
    error, *results = function(*arguments)
    assert not error, (function, error)
    return results[0] if results else None


@cache
def load_function(library, name, removed):
    module = call(driver.cuModuleLoadData, changed_module(library, name, removed).encode() + b"\0")
    return call(driver.cuModuleGetFunction, module, name.encode())


class DriverHost(Host):
    """Launches on the GPU in place of the simulator."""

    removed = None, None

    def launch(self, pointer):
        launch, (owner, removed) = pointer.contents, self.removed
        name = launch.name.decode()
        function = load_function(self.library, name, removed if name == owner else None)
        most = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(driver.cuFuncSetAttribute, function, most, launch.shared_bytes)
        config, cluster = driver.CUlaunchConfig(), driver.CUlaunchAttribute()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.grid
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.block
        config.sharedMemBytes = launch.shared_bytes
        if max(launch.cluster) > 1:
            cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            shape = cluster.value.clusterDim
            shape.x, shape.y, shape.z = launch.cluster
            config.attrs, config.numAttrs = [cluster], 1
        arguments = ctypes.cast(launch.arguments, ctypes.c_void_p).value
        call(driver.cuLaunchKernelEx, config, function, arguments, 0)
        return 0

    def fill(self, address, byte, count):
        return int(driver.cuMemsetD8(address or 0, byte, count)[0])

    def driver_function(self, name):
        return ctypes.cast(
            getattr(ctypes.CDLL("libcuda.so.1"), name.decode()), ctypes.c_void_p
        ).value


@dataclass(frozen=True)
class ChangedCuda(Cuda):
    simulator: Simulator = None

    @property
    def gpu(self):
        return replace(super().gpu, sm_count=self.simulator.sm_count)

    @contextmanager
    def runtime(self, binary, tensors):
        device = replace(self.simulator._device({}, binary.code.registers), gpu=self.gpu)
        host = DriverHost(device, binary.library, self.simulator.schedules)
        runtime = host.runtime()
        yield ctypes.addressof(runtime)
        if host.errors:
            raise host.errors[0]


def launch_on_the_gpu(cases, removed):
    """In the sanitizer's child."""
    DriverHost.removed = removed
    for case in map(on_its_gpu, cases):
        subject = replace(case.subject, executor=ChangedCuda(simulator=case.subject.executor))
        try:
            failure = first_failure(removals.launch_once(replace(case, subject=subject)))
        except Fatal as fault:
            failure = fault
        if failure:
            print("the launch fails:", failure)
            break
    print("launched")


def compare(cases, place=(None, None), instruction=None):
    """What the GPU shows of one removal, or of none. Empty for one that is left out."""
    for seed in range(3) if instruction else ():
        found = removals.failure(cases, seed, place, removals.without(instruction))
        if not found or found.check == Check.COMPLETES or not removals.is_race(found):
            return Counter()
    command = (
        "compute-sanitizer",
        "--tool=racecheck",
        sys.executable,
        "-m",
        "mutants.racecheck",
        "-",
    )
    job = pickle.dumps((cases, (place[0], instruction)))
    answer = subprocess.run(command, input=job, capture_output=True, check=False)
    said = (answer.stdout + answer.stderr).decode(errors="replace")
    assert "launched" in said, said
    seen = {"errors": "Error: Race" in said, "or warnings": "Race reported" in said}
    seen["the launch"] = "the launch fails" in said
    print(seen, instruction.line if instruction else "unchanged", file=sys.stderr)
    return Counter({"simulator": bool(instruction), **seen})


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    columns = "simulator", "errors", "or warnings", "the launch"
    kernels = [each for each in removals.KERNELS if re.search("-sm[89]0-", each)]
    rows = [["kernel", *columns]]
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        for kernel, cases in zip(kernels, pool.map(removals.cases_of, kernels), strict=True):
            unchanged = pool.submit(compare, cases)
            jobs = [pool.submit(compare, cases, *each) for each in removals.removals(cases)]
            counts = sum((each.result() for each in jobs), Counter())
            rows.append([kernel, *(counts[each] for each in columns)])
            rows.append(["  unchanged", *(int(unchanged.result()[each]) for each in columns)])
    print(*table(rows), sep="\n")


if __name__ == "__main__":
    launch_on_the_gpu(*pickle.load(sys.stdin.buffer)) if sys.argv[1:] else main()
