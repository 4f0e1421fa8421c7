"""What each backend of the voxel convolution can take, and which is the fastest."""

import enum
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import Target
from pytest_cutlass.ops.voxel.abi import TYPES, Job


class Backend(enum.StrEnum):
    AUTO = enum.auto()
    WGMMA_IGEMM = enum.auto()
    MMA_IGEMM = enum.auto()
    PRED_GATHER_IGEMM = enum.auto()
    GATHER_SCATTER = enum.auto()


class Igemm(NamedTuple):
    job: Job
    instruction: str
    """A glob of its SASS mnemonic, up to the types."""
    offered: Mapping[str, tuple[int, ...]]
    """The settings that it takes only some values of."""


_WITHIN_A_LEAF = {"kernel_size": (1, 2, 3, 4, 5, 6, 7)}
IGEMMS = {
    Backend.WGMMA_IGEMM: Igemm(Job.WGMMA_PRODUCT, "HGMMA.64x*", _WITHIN_A_LEAF),
    Backend.MMA_IGEMM: Igemm(Job.MMA_PRODUCT, "HMMA.168*", _WITHIN_A_LEAF),
    Backend.PRED_GATHER_IGEMM: Igemm(
        Job.LEAF_PRODUCT, "HMMA.168*", {"kernel_size": (3, 5, 7), "stride": (1, 2)}
    ),
}
"""The backends that are kernels of ours."""

_MOST_WEIGHTS, _COUNTED_CHANNELS = 2**28, 32
_NARROW = {32: 64, 64: 32}
"""The bytes of a row of features, and the output channels, up to which a layer is narrow."""


class Request(NamedTuple):
    target: Target | None
    """That of the kernels which the device runs."""
    kernel_size: int
    stride: int
    dtype: str = TYPES[0]
    in_channels: int = 1
    out_channels: int = 1

    def limit(self, backend: Backend) -> str:
        """The one that rules the backend out; empty if none does."""
        if backend not in IGEMMS:
            return ""
        instruction = ARCHITECTURES[self.target].instruction if self.target else None
        if backend is Backend.WGMMA_IGEMM and instruction is not Instruction.WGMMA:
            return "needs grids on an sm90 GPU"
        if not self.target:
            return "needs grids on a GPU of sm80 or later"
        for name, (*others, last) in {**IGEMMS[backend].offered, "dtype": TYPES}.items():
            if (value := getattr(self, name)) not in (*others, last):
                return f"takes a {name} of {', '.join(map(str, others))} or {last}, and not {value}"
        cin, cout = (round_up(n, _COUNTED_CHANNELS) for n in (self.in_channels, self.out_channels))
        if not cin * cout:
            return "takes at least one channel in and out"
        if cin * cout * self.kernel_size**3 > _MOST_WEIGHTS:
            return f"takes at most {_MOST_WEIGHTS:,} weights, with channels counted in 32s"
        return ""

    @property
    def is_narrow(self) -> bool:
        """mma_igemm then beats the others, whose steps would be mostly zeros."""
        row_bytes = self.in_channels * (4 if self.dtype == "float32" else 2)
        return any(row_bytes <= x and self.out_channels <= y for x, y in _NARROW.items())


@lru_cache(256)
def choose(request: Request, asked: Backend, is_crowded: bool) -> Backend:
    """`is_crowded`: the target's leaves fill pred_gather_igemm's tiles. Raises `ValueError`."""
    if limit := request.limit(asked):
        raise ValueError(f'{asked} {limit}; "auto" and "gather_scatter" have no such limit')
    wide = [Backend.WGMMA_IGEMM, *([Backend.PRED_GATHER_IGEMM] if is_crowded else [])]
    ranked = [*([] if request.is_narrow else wide), Backend.MMA_IGEMM, Backend.GATHER_SCATTER]
    return next(x for x in ranked if not request.limit(x)) if asked is Backend.AUTO else asked
