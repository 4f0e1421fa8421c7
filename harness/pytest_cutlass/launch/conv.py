"""Implicit-GEMM convolution kernels."""

import ctypes
from collections.abc import Mapping

from pytest_cutlass.launch.kernel import Launcher
from pytest_cutlass.launch.library import Tensor
from pytest_cutlass.launch.mma import MmaKernel
from pytest_cutlass.launch.schedules import Schedule
from pytest_cutlass.launch.targets import DENSE_CORES
from pytest_cutlass.numerics.formats import BF16, F16, TF32, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.operations.conv import Conv2d
from pytest_cutlass.operations.problem import MNK
from pytest_cutlass.operations.product import Storage
from pytest_cutlass.records import Options
from pytest_cutlass.terms import Target

_IMPLICIT = Schedule(
    "warpspecialized",
    "ImplicitTmaWarpSpecializedSm90",
    (64, 128, 256),
    (("tma", "TmaWarpSpecialized"),),
)


class ConvCall(ctypes.Structure):
    """Mirrors `kernels/conv_3x.cuh`."""

    _fields_ = (
        *((name, Tensor) for name in ("a", "b", "c", "d")),
        *((name, ctypes.c_double) for name in ("alpha", "beta")),
        *((name, ctypes.c_int * 4) for name in ("activations", "filters")),
        *((name, ctypes.c_int * 2) for name in ("stride", "padding", "dilation")),
    )


class Conv2dKernel(MmaKernel[Conv2d]):
    problem_type = Conv2d
    cores = {Target.SM90: {each: DENSE_CORES[Target.SM90][each] for each in (F16, BF16, TF32)}}
    schedules = {Target.SM90: (_IMPLICIT,)}

    @classmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        return ("",)

    @property
    def launcher(self) -> Launcher:
        return Launcher("Conv2d<{}>", ("conv_3x.cuh",))

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.launch import emitter

        return emitter.conv_3x(self)

    @property
    def step(self) -> MNK:
        return MNK(1, max(map(self.output_alignment, (self.c, self.d))), self.alignment)

    def storage(self, problem: Conv2d, options: Options) -> Storage:
        x, w, d = problem.shapes
        pad = options.ld_pad
        return Storage(
            Strided.row_major(self.a, x, self.alignment, pad),
            Strided.row_major(self.b, w, self.alignment, 2 * pad),
            Strided.row_major(self.c, d, self.step.n, 3 * pad),
            Strided.row_major(self.d, d, self.step.n, 4 * pad),
        )

    def call(self, problem: Conv2d, options: Options, addresses: Mapping[str, int]) -> ConvCall:
        return ConvCall(
            *map(
                Tensor.at,
                map(addresses.get, "abcd"),
                self.storage(problem, options).matrices.values(),
            ),
            problem.alpha,
            problem.beta,
            problem.shapes.a,
            problem.shapes.b,
            problem.stride,
            problem.padding,
            problem.dilation,
        )
