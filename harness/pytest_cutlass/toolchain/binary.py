"""What the compiler made of a kernel, and how to read it."""

import hashlib
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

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
    ptx_mma: tuple[str, ...] = ()
    """The distinct matrix instructions of its PTX, if the binary has that."""
    digest: str = ""
    """A digest of its instructions' bits, whatever its name and its neighbours in the library."""


class PtxMma(NamedTuple):
    """What the name of one of Blackwell's matrix instructions says."""

    kind: str
    is_sparse: bool
    scale_vector: int
    """In stored elements; 0 without scales."""
    sms: int

    @classmethod
    def parse(cls, name: str) -> Self:
        parts = dict(part.partition("::")[::2] for part in name.split("."))
        is_short = "block16" in parts or parts.get("scale_vec") == "4X"
        vector = 0 if "block_scale" not in parts else 16 if is_short else 32
        kind = parts.get("kind", "")
        kind = "mxf4" if kind == "mxf4nvf4" and not is_short else kind  # two names for one thing
        return cls(kind, "sp" in parts, vector, int(parts.get("cta_group", 1)))

    def __str__(self) -> str:
        text = f"{'sparse' if self.is_sparse else 'dense'} {self.kind}"
        if self.scale_vector:
            text += f" with a scale for {self.scale_vector} stored elements"
        return f"{text} on {self.sms} SM"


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
    is_harness_error: bool = False
    """It says nothing of the kernel: the compiler was killed, say, or a prebuilt one is absent."""


def find_reader(name: str) -> Path:
    """cuobjdump or nvdisasm. pip's come first, since they read every target."""
    package = f"nvidia-cuda-{name}"
    found = packaged_program(package, name) or shutil.which(name)
    if not found:
        raise MissingTool(f"{name} was not found: run `pip install {package}`")
    return Path(found)


@lru_cache(maxsize=2)
def read_ptx(library: Path) -> str:
    """The PTX text that nvcc has put into a library, as `cuobjdump -ptx` prints it."""
    return subprocess.check_output([find_reader("cuobjdump"), "-ptx", library], text=True)


def read_code(symbol: str, dump: str, ptxas_log: str) -> MachineCode:
    """From `cuobjdump -sass -ptx` and `ptxas -v`, for functions with `symbol` in their names."""
    if marked := re.search(rf"pytest_cutlass_markerI(\w+)N\d+{symbol}", dump):
        symbol = f"I{marked[1]}EEv"  # a user's kernel: see kernels/launchers/own/own.cuh
    # Of the earliest GPU, where the library has code for several.
    arch = min(re.findall(r"code for (sm_\w+)", dump), default="")
    parts = (each for each in dump.split("code for ") if each.startswith(arch))
    functions = [each for part in parts for each in _sections(part, "Function : ", symbol)]
    listing, ptx = "".join(functions), "".join(_sections(dump, ".entry ", symbol))
    entries = _sections(ptxas_log, "Compiling entry function ", symbol)
    usage = "".join(each for each in entries if f"for '{arch}'" in each.partition("\n")[0])
    words = sorted("".join(re.findall(r"/\* 0x(\w{16}) \*/", each)) for each in functions)

    def most(pattern: str) -> int:
        return max(map(int, re.findall(pattern, usage)), default=0)

    return MachineCode(
        mma=dict(Counter(re.findall(r"\b[A-Z]+MMA\b[\w.]*", listing))),
        registers=most(r"Used (\d+) registers"),
        spill_bytes=most(r"(\d+) bytes spill stores") + most(r"(\d+) bytes spill loads"),
        stack_bytes=most(r"(\d+) bytes stack frame"),
        static_shared_bytes=most(r"(\d+) bytes smem"),
        ptx_mma=tuple(sorted(set(re.findall(r"(?<![\w./])(?:tcgen05\.)?mma\.[\w.:]+", ptx)))),
        digest=hashlib.sha256(" ".join(words).encode()).hexdigest()[:16],
    )


def _sections(text: str, heading: str, symbol: str) -> list[str]:
    return [part for part in text.split(heading)[1:] if symbol in part.partition("\n")[0]]
