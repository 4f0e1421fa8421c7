"""The simulator's interpreter: one library, which the host's compiler builds."""

import hashlib
import json
import platform
import subprocess
import tempfile
from pathlib import Path

import filelock

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.toolchain.binary import Binary, MachineCode
from pytest_cutlass.toolchain.build import Progress
from pytest_cutlass.toolchain.compiler import Tool, find_host_compiler
from pytest_cutlass.toolchain.store import Store, writable_folder
from pytest_cutlass.toolchain.unit import KERNELS, CompileError, digest

_SOURCE = "simulator/simulator.cpp"
_FLAGS = (
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wno-psabi"),
    # It rounds where the source says, and views bytes as any type.
    *("-ffp-contract=off", "-fno-strict-aliasing"),
)


def key(compiler: Tool | None = None) -> str:
    """Without a compiler: the key of a library that any machine of this kind may have built."""
    parts = [platform.machine(), digest(_SOURCE), _FLAGS, compiler and compiler.banner]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def build_interpreter(cache: Path, progress: Progress = lambda done, total: None) -> Binary:
    """Raises `BadInput`."""
    store, compiler = Store(cache), find_host_compiler()
    if isinstance(found := store.get(name := key(compiler)), Binary):
        store.renew(name, found)
        return found
    lock = filelock.FileLock(writable_folder("--cutlass-cache", cache) / "locks" / name)
    with lock, tempfile.TemporaryDirectory(prefix="pytest-cutlass-") as folder:
        if isinstance(found := store.get(name), Binary):  # built by whoever held the lock
            return found
        progress(0, 1)
        library = Path(folder, "simulator.so")
        command = [str(compiler.path), *_FLAGS, str(KERNELS / _SOURCE), "-o", str(library)]
        answer = subprocess.run(command, capture_output=True, errors="replace", check=False)
        if answer.returncode != 0:
            error = CompileError(answer.stderr).first_error
            raise BadInput(f"{compiler.path} cannot build the simulator: {error}")
        stored = store.put(name, Binary(library, "simulator", MachineCode({}, 0, 0, 0, 0), ()))
        assert isinstance(stored, Binary)
        return stored
