"""Which build of the voxel kernels a GPU gets."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from pytest_cutlass.emit.voxel import VoxelKernel
from pytest_cutlass.ops.kernels import Loaded, describe
from pytest_cutlass.toolchain.binary import Binary

Kernels = Loaded[VoxelKernel]

_chosen: ContextVar[tuple[VoxelKernel, Binary] | None] = ContextVar("voxel kernels", default=None)


def kernels_for(device: torch.device) -> Kernels | None:
    """None for a device that has no TF32 tensor cores."""
    if not (target := describe(device)[0]):
        return None
    chosen = _chosen.get()
    return Loaded(device, *chosen) if chosen else Loaded.build(device, VoxelKernel(target))


@contextlib.contextmanager
def using(description: VoxelKernel, binary: Binary) -> Iterator[None]:
    """Grids that are made in here, and their plans, run this build."""
    token = _chosen.set((description, binary))
    try:
        yield
    finally:
        _chosen.reset(token)
