"""Kernel descriptions in `cutlass_library`'s terms.

These functions run only in a child process. Each CUTLASS tree has its own `cutlass_library`, and
importing one parses the command line and writes to `builtins`.
"""

import importlib
from typing import Any

from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.numerics.formats import TF32, Format

_LAYOUTS = {"t": "RowMajor", "n": "ColumnMajor"}
_WARP_TILE = 64


def cutlass(module: str = "library") -> Any:
    return importlib.import_module(f"cutlass_library.{module}")


def emit(operation: Any) -> tuple[str, str]:
    """The name and the definition of its type, for one of ours or one of the generator's."""
    name, gemm = operation.procedural_name(), cutlass("gemm_operation")
    if emitter := {
        "Conv2dOperation": cutlass("conv2d_operation").EmitConv2dInstance,
        "Conv3dOperation": cutlass("conv3d_operation").EmitConv3dInstance,
        "ConvOperation3x": cutlass("conv3x_emitter").EmitConv3xInstance,
    }.get(type(operation).__name__):  # these make only the base of the type
        return name, f"{emitter().emit(operation)}\nstruct {name} : {name}_base {{}};\n"
    if operation.is_3x:
        return name, gemm.EmitGemmUniversal3xInstance().emit(operation)
    if operation.gemm_kind.name == "Universal":
        return name, gemm.EmitGemmUniversalInstance().emit(operation)
    # This one makes only an alias. A type of our own puts our namespace in the kernel's name.
    swizzle = cutlass().SwizzlingFunctorTag[operation.swizzling_functor]
    text = gemm.EmitSparseGemmInstance().emit(operation).replace(swizzle, "Swizzle")
    return f"Operation_{name}", f"struct Swizzle : {swizzle} {{}};\n{text}"


def gemm_2x(mma: Mma, kind: str, layout: str) -> tuple[str, str]:
    arguments = arguments_2x(mma, *layout)
    operation = cutlass("gemm_operation").GemmOperation(cutlass().GemmKind[kind], *arguments)
    if mma.streamk:
        operation.swizzling_functor = cutlass().SwizzlingFunctor.StreamK
    return emit(operation)


def gemm_3x(
    mma: Mma, kind: str = "Universal3x", opcode_class: str = "TensorOp", **scales: Any
) -> tuple[str, str]:
    *tensors, d = operands(mma, *mma.layout)
    operation = cutlass("gemm_operation").GemmOperation(
        cutlass().GemmKind[kind],
        mma.architecture.capability,
        tile(mma, opcode_class),
        *tensors,
        data_type(mma.contract.epilogue),
        D=d,
        **schedules(mma),
        **scales,
    )
    return emit(operation)


def arguments_2x(mma: Mma, *layouts: str) -> list[Any]:
    """What every operation of the 2.x API is told: the target, the tile, a, b, c and a scalar."""
    m, n, _ = mma.tile
    # f64 accumulators take twice the registers.
    warp_m = _WARP_TILE * 32 // mma.core.accumulator.format.bits
    warps = [max(2, min(4, m // warp_m)), max(2, n // _WARP_TILE), 1]
    return [
        mma.architecture.capability,
        tile(mma, "TensorOp" if mma.core.instruction else "Simt", mma.core.shape, warps),
        *operands(mma, *layouts)[:3],
        data_type(mma.contract.epilogue),
    ]


def element(format: Format, at_run_time: bool = False) -> str:
    """The C++ type."""
    return str(cutlass().DataTypeTag[data_type(format, at_run_time)])


def data_type(format: Format, at_run_time: bool = False) -> Any:
    """One that is chosen at run time names only its width."""
    is_erased = at_run_time or format == TF32
    return cutlass().DataType[f"f{format.bits}" if is_erased else format.element.name]


def operands(mma: Mma, a: str, b: str, d: str) -> list[Any]:
    """a, b, c and d, in those layouts."""
    library, contract, alignments = cutlass(), mma.contract, list(mma.alignments)
    if a == "t" and not mma.schedule.is_2x:  # the 3.x API counts a's alignment before compression
        alignments[0] *= mma.sparsity
    layouts = (library.LayoutType[_LAYOUTS.get(each, each)] for each in (a, b, d, d))
    types = [data_type(each, mma.runtime_type) for each in (contract.a, contract.b)]
    types += map(data_type, (contract.c, contract.d))
    return list(map(library.TensorDescription, types, layouts, alignments))


def tile(mma: Mma, opcode_class: str, instruction: Any = None, warps: Any = None) -> Any:
    (m, n, k), library, contract = mma.tile, cutlass(), mma.contract
    operation = "multiply_add_saturate" if contract.a.is_integer else "multiply_add"
    if mma.fast_accum and mma.schedule.is_2x:
        operation += "_fast_accum"
    math = library.MathInstruction(
        list(instruction or (m, n, k)),
        *(data_type(each, mma.runtime_type) for each in (contract.a, contract.b)),
        data_type(contract.accumulator.format),
        library.OpcodeClass[opcode_class],
        library.MathOperation[operation],
    )
    arch, cluster = mma.architecture.capability, [*mma.cluster, 1]
    if mma.runtime_cluster:
        cluster = [0, 0, 1]
    elif mma.architecture.instruction is Instruction.TCGEN05:  # there, its "tile" is the cluster's
        m, n = m * mma.cluster[0] // mma.schedule.sms, n * mma.cluster[1]
    return library.TileDescription([m, n, k], mma.stages, warps, math, arch, arch, cluster)


def schedules(mma: Mma) -> dict[str, Any]:
    library, mainloop = cutlass(), mma.schedule.mainloop
    if mma.fast_accum:
        mainloop += "FP8FastAccum"
    epilogues = dict(mma.schedule.epilogues)
    epilogue = "EpilogueTransposed" if mma.transposed else epilogues[mma.epilogue]
    return {
        "kernel_schedule": library.KernelScheduleType[mainloop],
        "epilogue_schedule": library.EpilogueScheduleType[epilogue],
        "tile_scheduler": library.TileSchedulerType["StreamK" if mma.streamk else "Default"],
    }
