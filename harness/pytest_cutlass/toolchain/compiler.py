"""Find nvcc and the host compiler."""

import importlib.metadata
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pytest_cutlass.core.terms import BadInput

INSTALL_NVCC = "pip install 'cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]==13.0.*'"

# These change what nvcc makes without showing on its command line.
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH")


class MissingTool(BadInput):
    """The message says what is missing and how to get it."""


@dataclass(frozen=True)
class Tool:
    path: Path
    banner: str
    """All that `--version` prints."""

    @property
    def version(self) -> tuple[int, ...]:
        match = re.search(r"\d+\.\d+\.\d+", self.banner)
        return tuple(map(int, match[0].split("."))) if match else ()


@dataclass(frozen=True)
class Compiler:
    nvcc: Tool
    host: Tool

    @property
    def command(self) -> list[str]:
        command = [str(self.nvcc.path), "-ccbin", str(self.host.path)]
        # pip's nvcc looks for its runtime in lib64, and ships it in lib.
        libraries = self.nvcc.path.parent.parent / "lib"
        if (libraries / "libcudart_static.a").is_file():
            command.append(f"-L{libraries}")
        return command

    @property
    def identity(self) -> list[str]:
        return [self.nvcc.banner, self.host.banner, *(os.getenv(n, "") for n in _FLAG_VARIABLES)]


def find_compiler() -> Compiler:
    return Compiler(find_nvcc(), find_host_compiler())


def find_nvcc() -> Tool:
    if named := os.getenv("CUDACXX"):
        return _tool(named, "check the CUDACXX variable")
    home = os.getenv("CUDA_HOME")
    found = (
        shutil.which("nvcc")
        or (home and shutil.which("nvcc", path=Path(home, "bin")))
        or packaged_program("nvidia-cuda-nvcc", "nvcc")
    )
    return _tool(str(found or "nvcc"), f"run `{INSTALL_NVCC}`")


def find_host_compiler() -> Tool:
    if named := os.getenv("NVCC_CCBIN"):
        program = shutil.which("g++", path=named) or named  # nvcc takes a folder too
        return _tool(program, "check the NVCC_CCBIN variable")
    return _tool("g++", "install g++ with the system's package manager")


def packaged_program(package: str, name: str) -> Path | None:
    """A program that one of NVIDIA's pip packages holds. They put none on PATH."""
    try:
        files = importlib.metadata.files(package) or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((Path(file.locate()) for file in files if file.parts[-2:] == ("bin", name)), None)


def _tool(program: str, remedy: str) -> Tool:
    path = shutil.which(program)
    if path is None:
        raise MissingTool(f"{program} was not found: {remedy}")
    answer = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        raise MissingTool(f"{path} does not run ({answer.stderr.strip()}): {remedy}")
    return Tool(Path(path).absolute(), answer.stdout)
