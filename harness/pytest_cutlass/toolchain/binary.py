"""What the compiler made of a kernel, and how to read it."""

import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pytest_cutlass.toolchain.compiler import MissingTool, packaged_program


@dataclass(frozen=True)
class MachineCode:
    mma: dict[str, int]
    """How often each matrix instruction occurs in the SASS."""
    registers: int
    spill_bytes: int
    """Stores and loads together."""
    stack_bytes: int
    static_shared_bytes: int


@dataclass(frozen=True)
class Binary:
    library: Path
    """May hold other kernels too."""
    symbol: str
    code: MachineCode
    cuda: tuple[int, ...]
    """The version of the nvcc that built it."""


@dataclass(frozen=True)
class NotBuilt:
    reason: str
    attempted: bool = True
    """False if this machine lacks the means, which is no fault of the kernel."""


def find_reader(name: str) -> Path:
    """cuobjdump or nvdisasm. pip's come first, since they read every target."""
    package = f"nvidia-cuda-{name}"
    found = packaged_program(package, name) or shutil.which(name)
    if not found:
        raise MissingTool(f"{name} was not found: run `pip install {package}`")
    return Path(found)


def read_code(symbol: str, sass: str, ptxas_log: str) -> MachineCode:
    """From `cuobjdump -sass` and `ptxas -v`, for the functions whose names contain `symbol`."""
    listing = _sections(sass, "Function : ", symbol)
    usage = _sections(ptxas_log, "Compiling entry function ", symbol)

    def most(pattern: str) -> int:
        return max(map(int, re.findall(pattern, usage)), default=0)

    return MachineCode(
        mma=dict(Counter(re.findall(r"\b[A-Z]+MMA\b[\w.]*", listing))),
        registers=most(r"Used (\d+) registers"),
        spill_bytes=most(r"(\d+) bytes spill stores") + most(r"(\d+) bytes spill loads"),
        stack_bytes=most(r"(\d+) bytes stack frame"),
        static_shared_bytes=most(r"(\d+) bytes smem"),
    )


def _sections(text: str, heading: str, symbol: str) -> str:
    return "".join(part for part in text.split(heading)[1:] if symbol in part.partition("\n")[0])
