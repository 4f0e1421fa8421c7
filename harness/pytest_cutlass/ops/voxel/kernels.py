"""Which build of the voxel kernels a GPU gets."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.ops.kernels import Loaded, describe
from pytest_cutlass.ops.voxel.abi import voxel_kernel
from pytest_cutlass.toolchain.binary import Binary

_chosen: ContextVar[tuple[Kernel, Binary] | None] = ContextVar("voxel kernels", default=None)


def kernels_for(device: torch.device) -> Loaded | None:
    """None for a device that has no tensor cores of sm80 or later."""
    if not (architecture := describe(device)[0]):
        return None
    if chosen := _chosen.get():
        return Loaded(device, *chosen)
    return Loaded.build(device, voxel_kernel(architecture.target))


@contextlib.contextmanager
def using(description: Kernel, binary: Binary) -> Iterator[None]:
    """Grids that are made in here, and their plans, run this build."""
    token = _chosen.set((description, binary))
    try:
        yield
    finally:
        _chosen.reset(token)
