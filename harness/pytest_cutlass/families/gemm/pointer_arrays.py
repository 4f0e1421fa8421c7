"""A plain GEMM kernel's twin that finds its tensors through arrays of pointers on the device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.kernel import Kernel, swapped
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.numerics.formats import F32, TF32
from pytest_cutlass.subjects.mma import MmaKernel

Swaps = list[tuple[str, str]]
PLAIN_SHAPE = "cute::Shape<int,int,int,int>"


def with_pointer_array(subject: MmaKernel) -> MmaKernel:
    """Each batch gets pointers of its own: CUTLASS's `kArray` mode. Raises `BadInput`."""
    mma, contract = subject.mma, subject.contract
    if mma.sparsity > 1 or contract != replace(mma.contract, accumulator=contract.accumulator):
        raise BadInput("`pointer_array` needs a dense kernel with no scales, bias or activation")
    shape = PLAIN_SHAPE, f"cutlass::gemm::ArrayProblemShape<{PLAIN_SHAPE}>"
    return subject.extended("pointer_array", twin(subject, "PointerArrays", [shape]))


def twin(subject: MmaKernel, launcher: str, swaps: Swaps) -> Kernel:
    """Under that C++ launcher, with those further changes to its definition. Raises `BadInput`.

    The emitter names only some of these kernels, so the plain one's tags are swapped.
    """
    mma, kernel = subject.mma, subject.kernel
    _check(mma, bool(subject.contract.a.scale))
    assert callable(kernel.define)
    return replace(
        kernel,
        define=partial(_define, kernel.define, [*swaps, *_schedules(subject)]),
        launcher=f"{launcher}<pytest_cutlass::{kernel.launcher}>",
        files=(*kernel.files, "launchers/grouped/pointer_arrays.cuh"),
        queries=(),
        hints=kernel.hints.heavier(2),
    )


def _check(mma: Mma, has_scales: bool) -> None:
    where, instruction = f"{mma} and arrays of pointers", mma.architecture.instruction
    usable = [each.name for each in mma.core.schedules if each.tma and each.persistent]
    if not usable or (instruction is Instruction.MMA_SYNC and not has_scales):
        scales = "" if has_scales else " without scales"
        what = f"{mma.contract.a}{scales} on {mma.target}"
        raise BadInput(f"CUTLASS has no grouped or pointer-array kernel for {what}")
    pick(where, "schedule", mma.schedule.name, usable)
    pick(where, "streamk", mma.streamk, [False])
    if instruction is Instruction.MMA_SYNC and mma.has_other_core:
        raise BadInput(f"{where} leaves the instruction to CUTLASS; leave `mma` out")
    if instruction is Instruction.WGMMA and mma.contract.a == TF32:  # no mainloop transposes it
        pick(where, "layout", mma.layout, ["tnt", "tnn"])


def _schedules(subject: MmaKernel) -> Swaps:
    mma, a = subject.mma, subject.contract.a
    is_pingpong = mma.schedule.name == "pingpong"
    if mma.architecture.instruction is not Instruction.MMA_SYNC:
        swaps = [(r"gemm::Kernel(?=Tma)|epilogue::(?=Tma|NoSmem)", r"\g<0>PtrArray")]
        if is_pingpong and mma.epilogue == "tma":
            swaps.append((r"epilogue::PtrArrayTmaWarpSpecialized\b", r"\g<0>Pingpong"))
        return swaps
    if a.scale == F32:  # sm120's blockwise builder goes by the layouts alone
        return []
    # Its other tags do not say how long a block is, so the operands' types must.
    tag = "KernelPtrArrayTmaWarpSpecializedPingpong"
    return [
        (r"KernelTma\w+Sm120", tag if is_pingpong else "collective::KernelScheduleAuto"),
        (r"float_ue\dm\d_t(?=>, cutlass::layout)", rf"\g<0>, cute::Int<{a.scale_vector}>"),
    ]


def _define(plain: Callable[[], tuple[str, str]], swaps: Swaps) -> tuple[str, str]:
    name, text = plain()
    return name, swapped(text, swaps)
