"""Implicit-GEMM convolution kernels."""

import ctypes
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit import library
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.library import Tensor
from pytest_cutlass.emit.mma import MmaKernel
from pytest_cutlass.emit.schedules import MULTISTAGE, Schedule, Schedules, tcgen05
from pytest_cutlass.emit.targets import DENSE_CORES, TensorCores
from pytest_cutlass.numerics.formats import BF16, F16, TF32, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Residue, Summation, Walk
from pytest_cutlass.oracle import conv
from pytest_cutlass.oracle.conv_geometry import GEOMETRY, Conv
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.toolchain.binary import Binary

_MAX_RANK = 3
_SM90 = Schedule(
    "warpspecialized",
    "ImplicitTmaWarpSpecializedSm90",
    (64, 128, 256),
    (("tma", "TmaWarpSpecialized"),),
)
_SM100 = tuple(
    replace(tcgen05(sms, tile_m, "Implicit"), epilogues=(("tma", "ScheduleAuto"),), streamk=False)
    for sms, tile_m in ((1, (64, 128)), (2, (128, 256)))
)


def _schedules(rank: int, *iterators: str) -> Schedules:
    """The 3-D emitter has no alignment but the widest."""
    like = replace(MULTISTAGE, streamk=False, narrow_loads=rank == 2)
    algorithms = (name.removesuffix("_strided").title().replace("_", "") for name in iterators)
    sm80 = (replace(like, name=x, mainloop=y) for x, y in zip(iterators, algorithms, strict=True))
    return {Target.SM80: tuple(sm80), Target.SM90: (_SM90,), Target.SM100: _SM100}


def _cores(is_k_major: bool) -> TensorCores:
    """wgmma reads tf32 only K-major, and no convolution's mainloop transposes."""
    return {
        target: {
            each: DENSE_CORES[target][each]
            for each in (F16, BF16, TF32)
            if is_k_major or (target, each) != (Target.SM90, TF32)
        }
        for target in (Target.SM80, Target.SM90, Target.SM100)
    }


class ConvCall(ctypes.Structure):
    mirrors = "ConvCall"
    _fields_ = (
        *((name, Tensor) for name in "abcd"),
        *((name, ctypes.c_double) for name in ("alpha", "beta")),
        *((name, ctypes.c_int * (_MAX_RANK + 2)) for name in "xwy"),
        *((name, ctypes.c_int * _MAX_RANK) for name in GEOMETRY),
    )


def output_size(binary: Binary, call: ctypes.Structure, rank: int) -> tuple[int, ...]:
    """Of one image of y, as CUTLASS works it out."""
    pixels = (ctypes.c_int * rank)()
    library.function(binary, "extents", None)(ctypes.byref(call), pixels)
    return tuple(pixels)


class ConvKernel(MmaKernel[Conv]):
    problem_type: ClassVar[type[Conv]]
    cores = _cores(is_k_major=False)
    buffers: ClassVar[str] = "abcd"
    """In CUTLASS's order."""

    @classmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        return ("",)

    @property
    def launcher(self) -> Launcher:
        api = "2x" if self.is_2x else "3x"
        return Launcher(f"Conv{api}<{{}}>", (f"launchers/conv/conv_{api}.cuh",), ("extents",))

    @property
    def is_strided(self) -> bool:
        """The 2.x API's `StrideSupport`. In fprop it is about y's memory, and wgrad ignores it."""
        return True

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.emit import emitter

        if self.is_2x:
            return emitter.conv_2x(self, self.problem_type.direction, self.is_strided)
        return emitter.conv_3x(self, self.problem_type.direction)

    @property
    def step(self) -> MNK:
        """y's channels are K, and those of x and w are C."""
        output = max(map(self.output_alignment, (self.c, self.d)))
        steps, (c, k) = [1, 1, 1], self.problem_type.channel_axes
        alignments = self.alignment, self.alignment, output
        for role, alignment in zip(self.problem_type.roles, alignments, strict=True):
            axis = k if role == "y" else c
            steps[axis] = max(steps[axis], alignment)
        return MNK(*steps)

    def summation(self, capability: int) -> Summation | None:
        whole = super().summation(capability)
        if whole is None or not self.is_2x:
            return whole
        walk = Walk.END_TO_END if self.schedule.name == "few_channels" else Walk.TILE_BY_TILE
        return replace(whole, residue=Residue.ZEROS_LAST, walk=walk)

    def spacing(self, buffer: str) -> tuple[bool, bool]:
        """Whether it can address gaps between that tensor's pixels, and between its images."""
        return True, buffer in "ab" or not self.is_2x

    def storage(self, problem: Conv, options: Options) -> Storage:
        laid_out = self._channels_last(problem, options).values()
        a, b, c, d = (each.permuted(problem.order) for each in laid_out)
        return Storage(a, b, c, d)

    def call(self, problem: Conv, options: Options, addresses: Mapping[str, int]) -> ConvCall:
        laid_out = self._channels_last(problem, options)
        return ConvCall(
            *(Tensor(addresses.get(name), laid_out[name].strides[:-1]) for name in self.buffers),
            problem.alpha,
            problem.beta,
            *problem.tensors,
            problem.stride,
            problem.padding,
            problem.dilation,
        )

    def _channels_last(self, problem: Conv, options: Options) -> dict[str, Strided]:
        """A tensor that the options single out gets its gaps, whatever `spacing` says."""
        laid_out, output = {}, max(map(self.output_alignment, (self.c, self.d)))
        for name, role in zip("abcd", problem.roles + problem.roles[2], strict=True):
            pad = options.padding(name)
            laid_out[name] = Strided.row_major(
                getattr(self, name),
                getattr(problem.tensors, role),
                self.alignment if name in "ab" else output,
                *(pad * (can or options.padded == name) for can in self.spacing(name)),
            )
        return laid_out


class Conv2dKernel(ConvKernel):
    problem_type: ClassVar[type[Conv]] = conv.Conv2d
    cores = _cores(is_k_major=True)
    schedules = _schedules(2, "optimized", "analytic", "few_channels")

    @property
    def is_strided(self) -> bool:
        """As in CUTLASS's generator."""
        return self.problem_type.rank == 3 or self.schedule.name == "few_channels"

    def spacing(self, buffer: str) -> tuple[bool, bool]:
        """Only one of the 2.x kernels passes `is_strided` on to its epilogue."""
        is_honoured = self.is_strided and self.schedule.name == "optimized" and self.stages > 2
        return (True, True) if is_honoured else super().spacing(buffer)


class Conv2dDgradKernel(ConvKernel):
    problem_type: ClassVar[type[Conv]] = conv.Conv2dDgrad
    schedules = _schedules(2, "optimized", "analytic", "optimized_strided", "analytic_strided")

    @property
    def is_strided(self) -> bool:
        return self.schedule.name.endswith("_strided")

    @property
    def tiling(self) -> Tiling:
        """No kernel has both strides and dilation."""
        lacking = "dilation" if self.is_strided else "stride"
        return replace(super().tiling, fixed={lacking: (1,) * self.problem_type.rank})


class Conv2dWgradKernel(ConvKernel):
    """CUTLASS's M runs along the filters, which are the problem's columns."""

    problem_type: ClassVar[type[Conv]] = conv.Conv2dWgrad
    schedules = _schedules(2, "optimized", "analytic")
    buffers = "bacd"

    @property
    def tiling(self) -> Tiling:
        tiling = super().tiling
        m, n, k = tiling.tile
        return replace(tiling, tile=MNK(n, m, k), cluster=tiling.cluster[::-1])

    def spacing(self, buffer: str) -> tuple[bool, bool]:
        """dy is read as a matrix with a row for each pixel, and dw has one for each filter."""
        if buffer == "a" or (buffer, self.schedule.name) == ("b", "analytic"):
            return True, True
        return self.is_2x and buffer == "b", self.is_2x and buffer in "cd"


class Conv3dKernel(Conv2dKernel):
    problem_type = conv.Conv3d
    schedules = _schedules(3, "optimized", "analytic")


class Conv3dDgradKernel(Conv2dDgradKernel):
    problem_type = conv.Conv3dDgrad
    schedules = _schedules(3, "optimized", "analytic_strided")


class Conv3dWgradKernel(Conv2dWgradKernel):
    problem_type = conv.Conv3dWgrad
    schedules = _schedules(3, "optimized", "analytic")


CONV_KERNELS = (
    Conv2dKernel,
    Conv2dDgradKernel,
    Conv2dWgradKernel,
    Conv3dKernel,
    Conv3dDgradKernel,
    Conv3dWgradKernel,
)
