"""A kernel on one GPU, for the public functions: compiled on first use, then cached."""

import ctypes
import itertools
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Architecture
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit import library
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.emit.configure import MmaKind
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.toolchain.binary import Binary, NotBuilt
from pytest_cutlass.toolchain.cutlass import find_cutlass

_ALIGNMENT = 256  # bytes


@dataclass(frozen=True)
class Loaded:
    device: torch.device
    description: Kernel
    binary: Binary

    @classmethod
    def build(cls, device: torch.device, description: Kernel) -> Self:
        return cls(device, description, _build(description))

    @property
    def sm_count(self) -> int:
        return describe(self.device)[1]

    def run(self, call: ctypes.Structure) -> None:
        """On the device's current stream."""
        index = self.device.index
        with torch.cuda.device(index):
            torch.cuda.set_device(index)  # a new thread has no context yet, and tensor maps need it
            # As torch's own compiler does: the public way makes a Stream object on each call.
            stream = torch._C._cuda_getCurrentRawStream(index)
            context = library.Context(None, stream, self.sm_count)
            answer = library.query(self.binary, call, context)
            workspace = torch.empty(answer.workspace_bytes, dtype=torch.uint8, device=self.device)
            context.workspace = workspace.data_ptr()
            if error := answer.message or library.run(self.binary, call, context).message:
                raise RuntimeError(f"{self.description.id} failed to launch: {error}")

    def allocate(self, structure: ctypes.Structure, **words: int) -> torch.Tensor:
        """Points those fields at so many 32-bit words each, which last as long as the result."""
        starts = [0, *itertools.accumulate(round_up(4 * n, _ALIGNMENT) for n in words.values())]
        memory = torch.empty(starts.pop(), dtype=torch.uint8, device=self.device)
        base = memory.data_ptr()
        for name, start in zip(words, starts, strict=True):
            setattr(structure, name, base + start)
        return memory


@cache
def describe(device: torch.device) -> tuple[Architecture | None, int]:
    """The device's own architecture, or else the oldest whose code it runs; and its SMs."""
    if device.type != "cuda":
        return None, 0
    gpu = torch.cuda.get_device_properties(device)
    running = [each for each in ARCHITECTURES.values() if each.runs_on(10 * gpu.major + gpu.minor)]
    return min(running, key=lambda each: each.portable, default=None), gpu.multi_processor_count


def target_for(kind: MmaKind, device: torch.device) -> Target | None:
    """The target whose kernels of that kind the device runs; None if there is none."""
    architecture = describe(device)[0]
    return architecture.target if architecture and kind.cores(architecture) else None


@cache
def _build(description: Kernel) -> Binary:
    builder = Builder(find_cutlass(), default_cache())
    try:
        binary = builder.build([description], lambda done, total: None)[description]
    except BadInput as error:
        binary = NotBuilt(str(error))
    if isinstance(binary, NotBuilt):
        raise RuntimeError(f"{description.id} must be compiled on first use: {binary.reason}")
    return binary
