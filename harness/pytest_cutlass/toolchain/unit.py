"""One nvcc call: several kernels in one translation unit, so that they share the includes."""

import hashlib
import importlib.resources
import itertools
import os
import re
import shlex
import shutil
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.toolchain import processes
from pytest_cutlass.toolchain.binary import Binary, find_reader, read_code
from pytest_cutlass.toolchain.compiler import Compiler
from pytest_cutlass.toolchain.cutlass import INCLUDES, Cutlass
from pytest_cutlass.toolchain.program import PROGRAM_FLAGS, Program

KERNELS = Path(str(importlib.resources.files("pytest_cutlass.kernels")))

_FLAGS = (
    "-std=c++17",
    "--expt-relaxed-constexpr",
    # For these two, see kernels/abi/assertions.cuh.
    "-Xlinker=--wrap=__assert_fail",
    "-Xcompiler=-fsanitize=integer-divide-by-zero",
    "-L.",  # see `Unit._write`
    "-Xptxas=-v",
    "-lineinfo",  # for the simulator's reports
    "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-strict-aliasing",
    # For host code alone. CuTe's is all inlined, and g++ then takes twice as long at -O0.
    "-Xcompiler=-Og",
    "-shared",
    # Links in the unit's folder. nvcc hands paths to a shell, and splits them at commas.
    *(f"-Icutlass/{each}" for each in INCLUDES),
    "-Ikernels",
)
_PERMISSIVE = "launchers/streamk/scheduler_walk.cpp"
"""It includes sm100's pipelines, which redeclare a name. Only nvcc lets that pass."""
_TRIMMING = (
    "-Iempty",  # see `Unit.left_out`
    "-DPYTEST_CUTLASS_TRIMS",  # see kernels/abi/entry.cuh
    "-Xcompiler=--param=ggc-min-heapsize=2097152",  # g++ collects no garbage below 2 GiB
)
_LIBRARY, _PTX, _HUGE_PAGES = "kernels.so", "unit.ptx", "./huge_pages.so"
_INCLUDE = re.compile(r'#\s*include\s*["<](.+?)[">]')
_WRAPPED = re.compile(r'^(?:WRAP\(|extern "C" \w+ __wrap_)(\w+)', re.MULTILINE)
_ERROR = re.compile(r"\b(?:error|fatal)(?: #[\w-]+)? *:|undefined reference", re.IGNORECASE)
_IN_THE_TRACE = re.compile(r" at line (\d+) of (/.+)")  # only a user's files have whole paths
_NO_ROOM = re.compile(r"\bKilled\b|due to signal 9|out of memory|No space left on device")


class Hints(NamedTuple):
    """How a kernel is best built. None of it is part of its key in the cache."""

    seconds: float = 20
    """About what it adds to a unit. The compiler's memory grows in step."""
    likeness: str = ""
    """Kernels that are neighbours in this order instantiate many of the same templates."""
    unused: tuple[str, ...] = ()
    """Globs of headers that CUTLASS's own include for other kernels. Neighbours have the same."""
    clashing: tuple[str, ...] = ()
    """Those of them beside which it does not compile."""
    alone: bool = False
    """In a whole unit of its own. A kernel that is expected not to compile would cost neighbours a
    second try. One of ours must get the code that `ops` does, and neighbours can change that."""
    fails: bool = False
    """A known fault says that it does not compile."""

    def heavier(self, factor: float) -> "Hints":
        """Those of a kernel that builds on this one."""
        return self._replace(seconds=factor * self.seconds)


@dataclass(frozen=True)
class Source:
    """One kernel's C++."""

    symbol: str
    """Unique to the kernel, and part of the name of each of its functions."""
    files: tuple[str, ...]
    """Those that it needs of `kernels/`: headers, and .cpp files to link."""
    text: str
    flags: tuple[str, ...]
    hints: Hints = Hints()
    program: Program | None = None
    """The user's file that its text follows."""

    def recipe(self, cutlass: Cutlass) -> list[str]:
        """All that determines the binary, except the compilers."""
        own = [self.program.digest] if self.program else []
        return [self.text, *self.flags, *_FLAGS, *map(digest, self.files), cutlass.digest, *own]


class CompileError(Exception):
    def __init__(self, log: str) -> None:
        self.log = log

    @property
    def first_error(self) -> str:
        """With its source line and the user's line that led there, but no earlier warnings."""
        lines = self.log.strip().splitlines()
        start = next((i for i, line in enumerate(lines) if _ERROR.search(line)), len(lines) - 1)
        shown = [line[:300] for line in lines[start : start + 2] if "detected during" not in line]
        trace = itertools.takewhile(str.strip, lines[start:])
        if places := _IN_THE_TRACE.findall("\n".join(trace)):
            shown.append("reached from {1}({0})".format(*places[-1]))
        return "\n".join(shown) or "the compiler ended without a message"

    @property
    def lacked_room(self) -> bool:
        """In memory, for which Linux kills a process, or on the disk."""
        return bool(_NO_ROOM.search(self.log))

    def blames(self, source: Source) -> bool:
        """Whether a message that is an error, and not a warning, mentions the kernel."""
        return any(source.symbol in part and _ERROR.search(part) for part in self.log.split("\n\n"))


@dataclass(frozen=True)
class Unit:
    sources: Sequence[Source]
    """All with the same flags, unused headers and program."""
    cutlass: Cutlass
    compiler: Compiler
    trims: bool = False
    """Spare the compilers what cannot change the binary."""
    stops_at_ptx: bool = False

    @property
    def program(self) -> Program | None:
        return self.sources[0].program

    @property
    def left_out(self) -> set[Path]:
        """Headers that none of the kernels uses. Empty files stand in for them.

        A user's tree keeps all that it can, since an error in one would stop the user's own build.
        """
        if not self.trims:
            return set()
        headers = self.cutlass.root / INCLUDES[0]
        globs = [glob for source in self.sources for glob in source.hints.clashing]
        if self.cutlass.is_installed:
            globs += self.sources[0].hints.unused
        return {path.relative_to(headers) for glob in globs for path in headers.glob(glob)}

    @property
    def command(self) -> list[str]:
        linked = self._files(".cpp")
        texts = "".join((KERNELS / name).read_text() for name in linked)
        inputs = [f"-Xlinker=--wrap={name}" for name in _WRAPPED.findall(texts)]
        if _PERMISSIVE in linked:
            inputs.append("-Xcompiler=-fpermissive")
        inputs += "unit.cu", *(f"kernels/{name}" for name in linked)
        flags = [*(_TRIMMING if self.trims else ()), *_FLAGS, *self.sources[0].flags]
        flags += PROGRAM_FLAGS if self.program else ()
        output = ("-ptx", "-o", _PTX) if self.stops_at_ptx else ("-o", _LIBRARY)
        return [*self.compiler.command, *flags, *inputs, *output]

    def compile(self, folder: Path, stop: threading.Event) -> list[Binary]:
        """Build in the empty `folder`. Raises `CompileError`."""
        log = self._run_nvcc(folder, stop)
        dump = _run([str(find_reader("cuobjdump")), "-sass", "-ptx", _LIBRARY], folder, stop)
        cuda = self.compiler.nvcc.version
        return [
            Binary(folder / _LIBRARY, source.symbol, read_code(source.symbol, dump, log), cuda)
            for source in self.sources
        ]

    def translate(self, folder: Path, stop: threading.Event) -> str:
        """The PTX of a unit that stops there. Raises `CompileError`."""
        self._run_nvcc(folder, stop)
        return (folder / _PTX).read_text(errors="replace")

    def _run_nvcc(self, folder: Path, stop: threading.Event) -> str:
        self._write(folder)
        variables = self._with_huge_pages(folder, stop) if self.trims else {}
        log = _run(self.command, folder, stop, **variables)
        if replace(self.cutlass).digest != self.cutlass.digest:  # a copy reads anew
            raise BadInput(f"the headers in {self.cutlass.root} changed during the build")
        if self.program and self.program.read() != self.program:
            raise BadInput(f"{self.program.path} or a header of it changed during the run")
        return log

    def _with_huge_pages(self, folder: Path, stop: threading.Event) -> dict[str, str]:
        """The variables under which the device compiler gets them, and keeps them whole."""
        command = str(self.compiler.host.path), "-shared", "-fPIC", "kernels/huge_pages.cpp"
        _run([*command, "-o", _HUGE_PAGES], folder, stop)
        preloaded = f"{os.getenv('LD_PRELOAD', '')} {_HUGE_PAGES}"
        return {"LD_PRELOAD": preloaded, "MALLOC_CONF": "dirty_decay_ms:-1"}

    def keep(self, folder: Path, error: CompileError) -> None:
        """Leave in `folder` what it takes to see the error again."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        self._write(folder)
        (folder / "compile.sh").write_text(f'cd "$(dirname "$0")"\n{shlex.join(self.command)}\n')
        (folder / "compile.log").write_text(error.log)

    def _files(self, ending: str) -> list[str]:
        files = {name for source in self.sources for name in source.files if name.endswith(ending)}
        return sorted(files, key=lambda name: (Path(name).name, name))

    def _write(self, folder: Path) -> None:
        (folder / "cutlass").symlink_to(self.cutlass.root)
        (folder / "kernels").symlink_to(KERNELS)
        # g++ links this for any sanitizer, and the machine that runs the kernel may lack it.
        (folder / "libubsan.so").write_text("/* An empty linker script. */\n")
        for header in self.left_out:
            (folder / "empty" / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / "empty" / header).touch()
        includes = self._files(".cuh")
        for source in self.sources:
            includes.append(f"{source.symbol}.cu")
            (folder / includes[-1]).write_text(source.text)
        lines = [self.program.write(folder)] if self.program else []
        lines += (f'#include "{name}"\n' for name in includes)
        (folder / "unit.cu").write_text("".join(lines))


def _run(command: Sequence[str], folder: Path, stop: threading.Event, **variables: str) -> str:
    variables |= {
        "TMPDIR": str(folder),
        "NVDISASM_PATH": str(find_reader("nvdisasm").parent),
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # for the programs that use glibc's allocator
    }
    status, output = processes.run(command, folder, variables, stop)
    if status != 0:
        raise CompileError(f"{output}\nKilled" if status == -signal.SIGKILL else output)
    return output


@cache
def digest(name: str) -> str:
    """A digest of one of our files, and of all ours that it includes at any depth."""
    found = [KERNELS / name]
    for path in found:
        for included in _INCLUDE.findall(path.read_text()):
            places = (folder / included for folder in (path.parent, KERNELS))
            ours = (Path(os.path.normpath(each)) for each in places if each.is_file())
            found += [each for each in ours if each not in found]
    return hashlib.sha256(b"".join(path.read_bytes() for path in found)).hexdigest()
