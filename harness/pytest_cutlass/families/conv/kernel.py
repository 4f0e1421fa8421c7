"""Implicit-GEMM convolution kernels."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from pytest_cutlass.arch.record import Architecture, Cores, Instruction
from pytest_cutlass.arch.schedules import MULTISTAGE, Schedule
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.structures import fields
from pytest_cutlass.emit import emitter, library
from pytest_cutlass.emit.configure import MmaKind
from pytest_cutlass.emit.emitter import cutlass, emit
from pytest_cutlass.emit.headers import UNIVERSAL_2X
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.conv.geometry import GEOMETRY, Conv
from pytest_cutlass.numerics.formats import TF32, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Residue, Summation, Walk
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.mma import Addresses, Launcher, MmaKernel

_MAX_RANK = 3
_IMAGES = {2: "TensorNHWC", 3: "TensorNDHWC"}
_FILTERS = {2: "TensorKCSR", 3: "TensorKCSRT"}
_ITERATORS = {
    "conv2d": ("optimized", "analytic", "few_channels"),
    "conv2d_dgrad": ("optimized", "analytic", "optimized_strided", "analytic_strided"),
    "conv3d_dgrad": ("optimized", "analytic_strided"),
}
"""The schedules of the 2.x API, where they are not just the first two."""


class ConvCall(ctypes.Structure):
    _fields_ = (
        *((name, library.Tensor) for name in "abcd"),
        *fields(double="alpha beta"),
        *((name, ctypes.c_int * (_MAX_RANK + 2)) for name in "xwy"),
        *((name, ctypes.c_int * _MAX_RANK) for name in GEOMETRY),
    )


@dataclass(frozen=True, kw_only=True)
class ConvKind(MmaKind):
    problem: type[Conv]

    @classmethod
    def of(cls, problem: type[Conv]) -> Self:
        return cls(problem.operation, "conv", problem.operand_names, problem=problem)

    def layouts(self, architecture: Architecture, a: Format) -> Sequence[str]:
        return ("",)

    def cores(self, architecture: Architecture) -> Cores:
        cores = dict(super().cores(architecture))
        # wgmma reads tf32 only K-major, and no convolution's mainloop transposes.
        if architecture.instruction is Instruction.WGMMA and self.problem.direction != "Fprop":
            cores.pop(TF32, None)
        if architecture.has_tma:
            return cores
        return {a: replace(core, schedules=self._iterators) for a, core in cores.items()}

    @cached_property
    def _iterators(self) -> tuple[Schedule, ...]:
        """The 3-D emitter has no alignment but the widest."""
        like = replace(MULTISTAGE, streamk=False, narrow_loads=self.problem.rank == 2)
        names = _ITERATORS.get(self.operation, ("optimized", "analytic"))
        theirs = {name: name.removesuffix("_strided").title().replace("_", "") for name in names}
        return tuple(replace(like, name=name, mainloop=theirs[name]) for name in names)


def conv_subject(problem: type[Conv], mma: Mma) -> MmaKernel:
    api, define = ("2x", _define_2x) if mma.schedule.is_2x else ("3x", _define_3x)
    kernel = mma.kernel(f"Conv{api}", f"launchers/conv/conv_{api}.cuh", partial(define, problem))
    hints = kernel.hints.heavier(1.4)
    if not mma.schedule.is_2x:
        hints = hints._replace(clashing=(UNIVERSAL_2X,))
    # y's channels are K, and those of x and w are C.
    steps, (c, k) = [1, 1, 1], problem.channel_axes
    for role, alignment in zip(problem.roles, _alignments(mma), strict=False):
        axis = k if role == "y" else c
        steps[axis] = max(steps[axis], alignment)
    kernel = replace(kernel, queries=("extents",), hints=hints)
    subject = MmaKernel.of(problem, mma, kernel, _ConvLauncher(), MNK(*steps))
    tiling = subject.tiling
    if problem.direction == "Dgrad":  # no kernel has both strides and dilation
        lacking = "dilation" if _is_strided(problem, mma) else "stride"
        tiling = replace(tiling, fixed={lacking: (1,) * problem.rank})
    if problem.direction == "Wgrad":  # CUTLASS's M runs along the filters, which are our columns
        m, n, k = tiling.tile
        tiling = replace(tiling, tile=MNK(n, m, k), cluster=tiling.cluster[::-1])
    return replace(subject, tiling=tiling)


class _ConvLauncher(Launcher):
    def storage(self, subject: MmaKernel, problem: Conv, options: Options) -> Storage:
        laid_out = _channels_last(subject.mma, problem, options).values()
        a, b, c, d = (each.permuted(problem.order) for each in laid_out)
        return Storage(a, b, c, d)

    def call(
        self, subject: MmaKernel, problem: Conv, options: Options, addresses: Addresses
    ) -> Any:
        laid_out = _channels_last(subject.mma, problem, options)
        buffers = "bacd" if problem.direction == "Wgrad" else "abcd"  # in CUTLASS's order
        return ConvCall(
            *(library.Tensor(addresses.get(name), laid_out[name].strides[:-1]) for name in buffers),
            problem.alpha,
            problem.beta,
            *problem.tensors,
            *(getattr(problem, name) for name in GEOMETRY),
        )

    def summation(self, subject: MmaKernel, problem: Conv, options: Options) -> Summation | None:
        whole, schedule = super().summation(subject, problem, options), subject.mma.schedule
        has_taps_first = (
            schedule.is_2x or subject.mma.architecture.instruction is Instruction.TCGEN05
        )
        if whole is None or not has_taps_first:
            return whole
        walk = Walk.END_TO_END if schedule.name == "few_channels" else Walk.TILE_BY_TILE
        return replace(whole, residue=Residue.ZEROS_LAST, walk=walk)


def _alignments(mma: Mma) -> tuple[int, ...]:
    """Those of a, b, c and d. The last two share one."""
    a, b, *outputs = mma.alignments
    return a, b, max(outputs), max(outputs)


def _channels_last(mma: Mma, problem: Conv, options: Options) -> dict[str, Strided]:
    """A tensor that the options single out gets its gaps, whatever `_spacing` says."""
    laid_out, roles = {}, problem.roles + problem.roles[2]
    for name, role, alignment in zip("abcd", roles, _alignments(mma), strict=True):
        spacing = _spacing(type(problem), mma, name)
        pads = (options.padding(name) if can or options.padded == name else 0 for can in spacing)
        format, shape = getattr(mma.contract, name), getattr(problem.tensors, role)
        laid_out[name] = Strided.row_major(format, shape, alignment, *pads)
    return laid_out


def _spacing(problem: type[Conv], mma: Mma, buffer: str) -> tuple[bool, bool]:
    """Whether the kernel can address gaps between that tensor's pixels, and between its images."""
    is_2x, schedule = mma.schedule.is_2x, mma.schedule.name
    if problem.direction == "Wgrad":
        if buffer == "a" or (buffer, schedule) == ("b", "analytic"):
            return True, True
        # dy is read as a matrix with a row for each pixel, and dw has one for each filter.
        return is_2x and buffer == "b", is_2x and buffer in "cd"
    # Only one of the 2.x kernels passes its stride support on to its epilogue.
    is_honoured = problem.operation == "conv3d" and schedule == "optimized" and mma.stages > 2
    return True, buffer in "ab" or not is_2x or is_honoured


def _is_strided(problem: type[Conv], mma: Mma) -> bool:
    """The 2.x API's `StrideSupport`. In fprop it is about y's memory, and wgrad ignores it."""
    if problem.direction == "Dgrad":
        return mma.schedule.name.endswith("_strided")
    return problem.operation != "conv2d" or mma.schedule.name == "few_channels"  # as the generator


def _define_2x(problem: type[Conv], mma: Mma) -> tuple[str, str]:
    rank, names, is_strided = problem.rank, cutlass(), _is_strided(problem, mma)
    # Only in 2-D does a strided dgrad have a kernel of its own, with a block for each residue.
    is_own = is_strided and problem.operation == "conv2d_dgrad"
    swizzle = "StridedDgradIdentity1" if is_own else "Identity4"
    operation = getattr(cutlass(f"conv{rank}d_operation"), f"Conv{rank}dOperation")(
        names.ConvKind[problem.direction],
        names.IteratorAlgorithm[mma.schedule.mainloop],
        *emitter.arguments_2x(mma, *[_IMAGES[rank]] * 3),
        names.StrideSupport["Strided" if is_strided else "Unity"],
        swizzling_functor=names.SwizzlingFunctor[swizzle],
    )
    return emit(operation)


def _define_3x(problem: type[Conv], mma: Mma) -> tuple[str, str]:
    image = _IMAGES[problem.rank]
    output = _FILTERS[problem.rank] if problem.direction == "Wgrad" else image
    *tensors, d = emitter.operands(mma, image, image, output)
    direction, tile = cutlass().ConvKind[problem.direction], emitter.tile(mma, "TensorOp")
    scalar = emitter.data_type(mma.contract.epilogue)
    make = cutlass("generator").ConvOperation3x
    return emit(make(direction, tile, *tensors, scalar, d, **emitter.schedules(mma)))
