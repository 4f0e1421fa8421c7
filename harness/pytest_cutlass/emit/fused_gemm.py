"""The two kernels for x @ pad(transform(y)) on Hopper. Mirrors `call.cuh`."""

import ctypes
import enum
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import ClassVar

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.gemm import GemmKernel
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.library import GemmCall, Tensor
from pytest_cutlass.emit.options import configure
from pytest_cutlass.emit.targets import DENSE_CORES
from pytest_cutlass.numerics.formats import BF16, F16, F32, TF32, Format
from pytest_cutlass.oracle.fused_gemm import FusedGemm
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.oracle.transforms import Transform
from pytest_cutlass.toolchain.unit import Hints

_TYPES = {F16: "half_t", BF16: "bfloat16_t", TF32: "tfloat32_t"}
_LINE_BITS = 1024  # of a K tile


class Strategy(enum.StrEnum):
    FUSED = enum.auto()
    STAGED = enum.auto()


class Window(ctypes.Structure):
    mirrors = "fused::Window"
    _fields_ = tuple((name, ctypes.c_int) for name in ("top", "left", "rows", "columns"))


class Call(ctypes.Structure):
    mirrors = "fused::Call"
    _fields_ = (
        ("base", GemmCall),
        ("window", Window),
        ("border", ctypes.c_float),
        ("transform", ctypes.c_int),
    )

    @classmethod
    def of(cls, problem: FusedGemm, x: Tensor, y: Tensor, d: Tensor) -> "Call":
        gemm = GemmCall(a=x, b=y, d=d, alpha=1, m=problem.m, n=problem.n, k=problem.k, batch=1)
        window = Window(problem.pad.top, problem.pad.left, *problem.y_shape)
        return cls(gemm, window, problem.border, list(Transform).index(problem.transform))


class InputKernel(GemmKernel):
    """Takes any M and K. x's rows are aligned, and y's need not be."""

    problem_type = FusedGemm
    cores = {Target.SM90: {each: DENSE_CORES[Target.SM90][each] for each in _TYPES}}
    strategy: ClassVar[Strategy]

    @property
    def id(self) -> str:
        return f"{FusedGemm.operation}-{self.target}-{self.contract.id}-{self.strategy}"

    @property
    def step(self) -> MNK:
        return MNK(1, self.output_alignment(self.d), 1)

    def storage(self, problem: Gemm, options: Options) -> Storage:
        x, _, c, d = self.alignments
        return problem.storage(self.contract, "ttt", (x, 1, c, d), options)

    def call(self, problem: Gemm, options: Options, addresses: Mapping[str, int]) -> Call:
        assert isinstance(problem, FusedGemm)
        matrices = self.storage(problem, options).matrices
        return Call.of(problem, *(Tensor.at(addresses.get(name), matrices[name]) for name in "abd"))


class FusedKernel(InputKernel):
    """Our own. Its tile, cluster and stages only describe `tiles.cuh`."""

    strategy = Strategy.FUSED

    @property
    def hints(self) -> Hints:
        return super().hints._replace(alone=True)

    @property
    def plain_launcher(self) -> Launcher:
        return Launcher("fused::Fused<{}>", ("ops/fused/fused.cuh",))

    def emit(self) -> tuple[str, str]:
        return "Kernel", f"struct Kernel {{ using Element = cutlass::{_TYPES[self.a]}; }};"

    def output_alignment(self, format: Format) -> int:
        return 1


class StagedKernel(InputKernel):
    """CUTLASS's, after our pass. Its layout is that of the copy."""

    strategy = Strategy.STAGED

    @property
    def plain_launcher(self) -> Launcher:
        return Launcher("fused::Staged<{}>", ("ops/fused/staged.cuh",))


@cache
def input_kernel(arch: Target, a: Format, strategy: Strategy) -> InputKernel:
    """Raises `BadInput`."""
    k, d = _LINE_BITS // a.bits, F32 if a == TF32 else a
    if strategy is Strategy.FUSED:
        kernel = configure(FusedKernel, arch, a, d=d, tile=MNK(256, 128, k), cluster=(1, 2))
        kernel = replace(kernel, stages=4)
    else:
        kernel = configure(StagedKernel, arch, a, d=d, tile=MNK(128, 256, k), cluster=(2, 1))
    assert isinstance(kernel, InputKernel)
    return kernel
