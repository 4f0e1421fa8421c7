"""NVIDIA's compute-sanitizer around the worker."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from pytest_cutlass.core.terms import BadInput

_PROGRAM = "compute-sanitizer"
_REPORT_LINES = 8
_FINDING = re.compile(r"^=+ (?!COMPUTE-SANITIZER|\w+ SUMMARY|Warning)(?=\S)", re.MULTILINE)


class Sanitizer:
    def __init__(self, tool: str) -> None:
        """Raises `BadInput`."""
        home = os.getenv("CUDA_HOME")
        program = shutil.which(_PROGRAM) or (home and shutil.which(f"{home}/bin/{_PROGRAM}"))
        if not program:
            raise BadInput(
                f"--cutlass-sanitizer: {_PROGRAM} is not on PATH or in CUDA_HOME;"
                " it comes with the CUDA toolkit"
            )
        self._folder = tempfile.TemporaryDirectory(prefix="pytest-cutlass-")
        self._read: dict[Path, int] = {}
        self.command = [
            program,
            f"--tool={tool}",
            f"--log-file={self._folder.name}/%p.log",  # one for each worker
            "--report-api-errors=no",  # libraries provoke some on purpose
            "--show-backtrace=device",
            "--print-limit=0",  # the limit is for the process, and would silence later cases
            "--launch-timeout=0",
        ]

    def new_findings(self) -> str:
        """The start of what it has reported since the last call; empty if nothing."""
        text = ""
        for log in sorted(Path(self._folder.name).iterdir()):
            with log.open(errors="replace") as file:
                file.seek(self._read.get(log, 0))
                text += file.read(2**16)
                self._read[log] = file.seek(0, os.SEEK_END)
        if not (found := _FINDING.search(text)):
            return ""
        lines = text[found.start() :].splitlines()[:_REPORT_LINES]
        return "\n".join(line.lstrip("=")[1:201] for line in lines).partition("\n\n")[0]

    def close(self) -> None:
        self._folder.cleanup()
