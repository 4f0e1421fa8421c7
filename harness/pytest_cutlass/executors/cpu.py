"""The host's own processor."""

import platform
import re
from functools import partial
from pathlib import Path

from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.executors.executor import Executor, Identity
from pytest_cutlass.executors.guards import Guarded
from pytest_cutlass.toolchain import machine


class Cpu(Executor):
    device = "cpu"
    stage = Stage.CPU
    headroom = 4  # the host kills a process that runs out, so leave a function room for copies

    @property
    def identity(self) -> Identity:
        named = re.search(r"^model name\s*: *(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return Identity(named[1] if named else platform.machine())

    def guarded(self, size: int, tma_may_stray: bool = False) -> Guarded:
        return Guarded(size, partial(torch.empty, dtype=torch.uint8), is_fenced=False)

    def free_bytes(self) -> int:
        return machine.free_bytes()
