"""The two kernels for x @ pad(transform(y)) on Hopper. Mirrors `kernels/ops/fused/call.cuh`."""

import ctypes
import enum
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.structures import fields
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit import library
from pytest_cutlass.emit.configure import MmaKeys, MmaKind, configure
from pytest_cutlass.emit.emitter import gemm_3x
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.numerics.formats import BF16, F16, F32, TF32, Format
from pytest_cutlass.numerics.transforms import Transform

FUSED = MmaKind("fused_gemm", "fused", ("x", "y"))
_TYPES = {F16: "half_t", BF16: "bfloat16_t", TF32: "tfloat32_t"}
_LINE_BITS = 1024  # of a K tile
SHORT, TALL, COLUMNS = 64, 256, 128
"""The fused kernel's tiles."""
_STAGES = {SHORT: 8, TALL: 4}


class Strategy(enum.StrEnum):
    FUSED = enum.auto()
    STAGED = enum.auto()


class Pad(NamedTuple):
    """In the order of `torch.nn.functional.pad`."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0


class Window(ctypes.Structure):
    _fields_ = fields(int="top left rows columns")


class Padded(NamedTuple):
    """One product. The extents are those with the padding."""

    m: int
    n: int
    k: int
    pad: Pad
    border: float
    transform: Transform

    @property
    def y_shape(self) -> tuple[int, int]:
        return self.k - self.pad.top - self.pad.bottom, self.n - self.pad.left - self.pad.right


class FusedCall(ctypes.Structure):
    _fields_ = (("base", GemmCall), ("window", Window), *fields(float="border", int="transform"))

    @classmethod
    def of(cls, problem: Padded, x: library.Tensor, y: library.Tensor, d: library.Tensor) -> Self:
        gemm = GemmCall(a=x, b=y, d=d, alpha=1, m=problem.m, n=problem.n, k=problem.k, batch=1)
        window = Window(problem.pad.top, problem.pad.left, *problem.y_shape)
        return cls(gemm, window, problem.border, list(Transform).index(problem.transform))


@cache
def fused_kernel(
    target: Target, a: Format, strategy: Strategy, rows: int = TALL
) -> tuple[Mma, Kernel]:
    """Each takes any M and K. x's rows are aligned, and y's need not be. Raises `BadInput`.

    `rows` are those of the fused kernel's tile.
    """
    k, d = _LINE_BITS // a.bits, F32 if a == TF32 else a
    if strategy is Strategy.STAGED:  # CUTLASS's, after our pass; its layout is that of the copy
        mma = configure(FUSED, MmaKeys(target, a, d=d, tile=MNK(128, 256, k), cluster=(2, 1)))
        kernel = mma.kernel("fused::Staged", "ops/fused/staged.cuh", gemm_3x)
    else:  # our own, so the keys mostly describe `tiles.cuh`
        keys = MmaKeys(
            target, a, d=d, tile=MNK(rows, COLUMNS, k), cluster=(1, 2), stages=_STAGES[rows]
        )
        mma = replace(configure(FUSED, keys), epilogue="direct")  # d needs no alignment
        kernel = mma.kernel("fused::Fused", "ops/fused/fused.cuh", _define)
        flags = f"-DFUSED_TILE_M={rows}", f"-DFUSED_STAGES={mma.stages}"
        kernel = replace(kernel, hints=kernel.hints._replace(alone=True), flags=flags)
    name = f"{FUSED.operation}-{target}-{mma.contract.id}-{strategy}"
    return mma, replace(kernel, id=name if rows == TALL else f"{name}-rows{rows}")


def _define(mma: Mma) -> tuple[str, str]:
    return "Kernel", f"struct Kernel {{ using Element = cutlass::{_TYPES[mma.contract.a]}; }};"
