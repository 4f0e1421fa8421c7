"""The library of voxel kernels for a GPU: compiled on first use, then cached."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import torch

from pytest_cutlass.launch import library
from pytest_cutlass.launch.builder import Builder, default_cache
from pytest_cutlass.launch.targets import ARCHITECTURES
from pytest_cutlass.launch.voxel import Call, VoxelKernel
from pytest_cutlass.numerics.storage import ceil_div, round_up
from pytest_cutlass.toolchain.binary import Binary, NotBuilt
from pytest_cutlass.toolchain.cutlass import find_cutlass

_ALIGNMENT = 256  # bytes

_chosen: ContextVar[tuple[VoxelKernel, Binary] | None] = ContextVar("voxel kernels", default=None)


@dataclass(frozen=True)
class Kernels:
    device: torch.device
    description: VoxelKernel
    binary: Binary
    sm_count: int

    def run(self, call: Call) -> None:
        """On the device's current stream."""
        index = self.device.index
        with torch.cuda.device(index):
            # As torch's own compiler does: the public way makes a Stream object on each call.
            context = library.Context(
                None, torch._C._cuda_getCurrentRawStream(index), self.sm_count
            )
            size = library.query(self.binary, call, context).workspace_bytes
            _workspace = self.allocate(context, workspace=ceil_div(size, 4))
            if error := library.run(self.binary, call, context).error:
                raise RuntimeError(f"a voxel kernel failed to launch: {error}")

    def allocate(self, structure: ctypes.Structure, **words: int) -> torch.Tensor:
        """Points those fields at so many 32-bit words each, which last as long as the result."""
        starts = [0, *itertools.accumulate(round_up(4 * n, _ALIGNMENT) for n in words.values())]
        memory = torch.empty(starts.pop(), dtype=torch.uint8, device=self.device)
        base = memory.data_ptr()
        for name, start in zip(words, starts, strict=True):
            setattr(structure, name, base + start)
        return memory


def kernels_for(device: torch.device) -> Kernels | None:
    """None for a device that has no TF32 tensor cores."""
    newest, sm_count = _describe(device) if device.type == "cuda" else (None, 0)
    return Kernels(device, *(_chosen.get() or _build(newest)), sm_count) if newest else None


@contextlib.contextmanager
def using(description: VoxelKernel, binary: Binary) -> Iterator[None]:
    """Grids that are made in here, and their plans, run this build."""
    token = _chosen.set((description, binary))
    try:
        yield
    finally:
        _chosen.reset(token)


@cache
def _describe(device: torch.device) -> tuple[VoxelKernel | None, int]:
    """The newest kernels that the GPU runs, and its SMs."""
    gpu = torch.cuda.get_device_properties(device)
    targets = [t for t, it in ARCHITECTURES.items() if it.runs_on(10 * gpu.major + gpu.minor)]
    return VoxelKernel(targets[-1]) if targets else None, gpu.multi_processor_count


@cache
def _build(description: VoxelKernel) -> tuple[VoxelKernel, Binary]:
    builder = Builder(find_cutlass(), default_cache())
    binary = builder.build([description], lambda done, total: None)[description]
    if isinstance(binary, NotBuilt):
        raise RuntimeError(f"a voxel grid on a GPU needs its kernels compiled: {binary.reason}")
    return description, binary
