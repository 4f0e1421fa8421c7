"""What each backend of the voxel convolution can take, and which is the fastest."""

import enum
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.terms import Target
from pytest_cutlass.ops.voxel.abi import CHUNK, Job


class Backend(enum.StrEnum):
    AUTO = enum.auto()
    WGMMA_IGEMM = enum.auto()
    PRED_GATHER_IGEMM = enum.auto()
    GATHER_SCATTER = enum.auto()


class Igemm(NamedTuple):
    job: Job
    instruction: str
    """A glob of its SASS mnemonic."""
    offered: Mapping[str, tuple[int, ...]]
    """The settings that it takes only some values of."""


IGEMMS = {
    Backend.WGMMA_IGEMM: Igemm(
        Job.WGMMA_PRODUCT, "HGMMA.64x*x8.F32.TF32", {"kernel_size": (1, 2, 3, 4, 5, 6, 7)}
    ),
    Backend.PRED_GATHER_IGEMM: Igemm(
        Job.LEAF_PRODUCT, "HMMA.1688.F32.TF32", {"kernel_size": (3, 5, 7), "stride": (1, 2)}
    ),
}
"""The backends that are kernels of ours, the faster first."""

_MOST_WEIGHTS = 2**28
_FEW_LEAVES, _ENOUGH_VOXELS_A_LEAF = 4096, 24


class Request(NamedTuple):
    target: Target | None
    """That of the kernels which the device runs."""
    kernel_size: int
    stride: int
    is_float32: bool = True
    in_channels: int = CHUNK
    out_channels: int = CHUNK

    def limit(self, backend: Backend) -> str:
        """The one that rules the backend out; empty if none does."""
        if backend not in IGEMMS:
            return ""
        instruction = ARCHITECTURES[self.target].instruction if self.target else None
        if backend is Backend.WGMMA_IGEMM and instruction is not Instruction.WGMMA:
            return "needs grids on an sm90 GPU"
        if not self.target:
            return "needs grids on a GPU of sm80 or later"
        for name, (*others, last) in IGEMMS[backend].offered.items():
            if (value := getattr(self, name)) not in (*others, last):
                return f"takes a {name} of {', '.join(map(str, others))} or {last}, and not {value}"
        if not self.is_float32:
            return "takes only float32"
        cin, cout = self.in_channels, self.out_channels
        if cin % CHUNK or cout % CHUNK or not cin * cout:
            return f"takes channels in multiples of {CHUNK}, and not {cin} in and {cout} out"
        if cin * cout * self.kernel_size**3 > _MOST_WEIGHTS:
            return f"takes at most {_MOST_WEIGHTS:,} weights"
        return ""


@lru_cache(256)
def choose(request: Request, asked: Backend, leaves_pay: bool) -> Backend:
    """Raises `ValueError`."""
    if limit := request.limit(asked):
        raise ValueError(f'{asked} {limit}; "auto" and "gather_scatter" have no such limit')
    ranked = (each for each in IGEMMS if leaves_pay or each is not Backend.PRED_GATHER_IGEMM)
    fastest = next((each for each in ranked if not request.limit(each)), Backend.GATHER_SCATTER)
    return fastest if asked is Backend.AUTO else asked


def leaves_pay(voxels: int, leaves: int) -> bool:
    """Whether pred_gather_igemm beats gather_scatter on such a target, as measured on an H100.

    The first costs by the leaf. The second costs by the pair, and as much as a few thousand leaves
    for its launches.
    """
    return leaves <= max(_FEW_LEAVES, voxels / _ENOUGH_VOXELS_A_LEAF)
