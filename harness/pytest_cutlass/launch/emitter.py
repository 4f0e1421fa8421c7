"""Kernel descriptions in `cutlass_library`'s terms.

Imported only in a child process. Each CUTLASS tree has its own `cutlass_library`, and importing
one parses the command line and writes to `builtins`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from cutlass_library import library
from cutlass_library.conv3x_emitter import EmitConv3xInstance
from cutlass_library.gemm_operation import (
    EmitGemmUniversal3xInstance,
    EmitGemmUniversalInstance,
    EmitSparseGemmInstance,
    GemmOperation,
)
from cutlass_library.generator import ConvOperation3x

from pytest_cutlass.launch.mma import AnyMma
from pytest_cutlass.numerics.formats import S8, TF32, Format
from pytest_cutlass.terms import Target

_LAYOUTS = {"t": "RowMajor", "n": "ColumnMajor", "nhwc": "TensorNHWC"}
_WARP_TILE = 64


def gemm_2x(kernel: AnyMma) -> tuple[str, str]:
    a, b, d = list(kernel.layout)
    if d == "t":  # only a column-major output is emitted: see `GemmKernel.call`
        a, b = ({"t": "n", "n": "t"}[each] for each in (b, a))
    operation = _operation_2x(kernel, "Universal", a, b, "n")
    if kernel.streamk:
        operation.swizzling_functor = library.SwizzlingFunctor.StreamK
    return operation.procedural_name(), EmitGemmUniversalInstance().emit(operation)


def sparse_gemm_2x(kernel: AnyMma) -> tuple[str, str]:
    operation = _operation_2x(kernel, "Sparse", *kernel.layout)
    # The emitter makes only an alias. A type of our own puts our namespace in the kernel's name.
    swizzle = library.SwizzlingFunctorTag[operation.swizzling_functor]
    text = EmitSparseGemmInstance().emit(operation).replace(swizzle, "Swizzle")
    return f"Operation_{operation.procedural_name()}", f"struct Swizzle : {swizzle} {{}};\n{text}"


def gemm_3x(kernel: AnyMma, kind: str, opcode_class: str, **scales: Any) -> tuple[str, str]:
    a, b, c, d = _operands(kernel, *kernel.layout)
    operation = GemmOperation(
        library.GemmKind[kind],
        kernel.architecture.capability,
        _tile(kernel, opcode_class),
        a,
        b,
        c,
        _type(kernel.contract.epilogue),
        D=d,
        **_schedules(kernel),
        **scales,
    )
    return operation.procedural_name(), EmitGemmUniversal3xInstance().emit(operation)


def block_scaled_gemm(kernel: AnyMma) -> tuple[str, str]:
    d, row_major = kernel.contract.d, library.LayoutType.RowMajor
    assert kernel.a.scale is not None
    emit = partial(
        gemm_3x,
        kind="BlockScaledUniversal3x",
        opcode_class="BlockScaledTensorOp",
        ScaleFactorA=_type(kernel.a.scale),
        ScaleFactorB=_type(kernel.a.scale),
        ScaleFactorD={
            "tensor": library.TensorDescription(
                _type(d.scale) if d.scale else library.DataType.void, row_major
            ),
            "vector_size": d.scale_vector,
        },
    )
    return emit(kernel) if kernel.sparsity == 1 else _as_sparse(kernel, emit)


def _as_sparse(kernel: AnyMma, emit: Callable[[AnyMma], tuple[str, str]]) -> tuple[str, str]:
    """4.2.0's emitter has no sparse block-scaled class: emit a dense kernel, and swap its tags."""
    schedule = kernel.schedule
    automatic = replace(schedule, mainloop="ScheduleAuto", epilogues=(("tma", "ScheduleAuto"),))
    name, text = emit(replace(kernel, schedule=automatic))
    tags = {
        "OpClassBlockScaledTensorOp": "OpClassBlockScaledSparseTensorOp",
        "collective::KernelScheduleAuto": schedule.mainloop,
        "collective::EpilogueScheduleAuto": dict(schedule.epilogues)[kernel.epilogue],
    }
    if kernel.target is Target.SM100 and not kernel.stages:
        tags[r"StageCountAutoCarveout<.*>"] = f"StageCountAutoCarveoutEpi<{name}_epilogue>"
    for dense, sparse in tags.items():
        text, count = re.subn(dense, sparse, text)
        if not count:
            raise LookupError(f"its text has no {dense} to replace")
    return name, text


def conv_3x(kernel: AnyMma) -> tuple[str, str]:
    a, b, c, d = _operands(kernel, "nhwc", "nhwc", "nhwc")
    operation = ConvOperation3x(
        library.ConvKind.Fprop,
        _tile(kernel, "TensorOp"),
        a,
        b,
        c,
        _type(kernel.contract.epilogue),
        d,
        **_schedules(kernel),
    )
    name = operation.procedural_name()
    return name, f"{EmitConv3xInstance().emit(operation)}\nstruct {name} : {name}_base {{}};\n"


def element(format: Format, at_run_time: bool) -> str:
    """The C++ type. One that is chosen at run time names only its width."""
    return str(
        library.DataTypeTag[library.DataType[f"f{format.bits}"] if at_run_time else _type(format)]
    )


def _operation_2x(kernel: AnyMma, kind: str, *layouts: str) -> Any:
    m, n, _ = kernel.tile
    # f64 accumulators take twice the registers.
    warp_m = _WARP_TILE * 32 // kernel.contract.accumulator.format.bits
    warps = [max(2, min(4, m // warp_m)), max(2, n // _WARP_TILE), 1]
    return GemmOperation(
        library.GemmKind[kind],
        kernel.architecture.capability,
        _tile(kernel, "TensorOp", kernel.core.shape, warps),
        *_operands(kernel, *layouts)[:3],
        _type(kernel.contract.epilogue),
    )


def _type(format: Format) -> Any:
    return library.DataType["f32" if format == TF32 else format.element.name]


def _operands(kernel: AnyMma, a: str, b: str, d: str) -> list[Any]:
    # The 3.x API counts a's alignment along K before compression.
    spread = kernel.sparsity if a == "t" and not kernel.is_2x else 1
    return [
        library.TensorDescription(_type(format), library.LayoutType[_LAYOUTS[layout]], alignment)
        for format, layout, alignment in (
            (kernel.a, a, kernel.operand_alignment(kernel.a) * spread),
            (kernel.b, b, kernel.operand_alignment(kernel.b)),
            (kernel.c, d, kernel.output_alignment(kernel.c)),
            (kernel.d, d, kernel.output_alignment(kernel.d)),
        )
    ]


def _tile(kernel: AnyMma, opcode_class: str, instruction: Any = None, warps: Any = None) -> Any:
    m, n, k = kernel.tile
    math = library.MathInstruction(
        list(instruction or (m, n, k)),
        _type(kernel.a),
        _type(kernel.b),
        _type(kernel.contract.accumulator.format),
        library.OpcodeClass[opcode_class],
        library.MathOperation["multiply_add_saturate" if kernel.a == S8 else "multiply_add"],
    )
    if kernel.target is Target.SM100:  # the instruction is the tile, and the "tile" the cluster's
        m, n = m * kernel.cluster[0] // kernel.schedule.sms, n * kernel.cluster[1]
    capability = kernel.architecture.capability
    return library.TileDescription(
        [m, n, k], kernel.stages, warps, math, capability, capability, [*kernel.cluster, 1]
    )


def _schedules(kernel: AnyMma) -> dict[str, Any]:
    mainloop = kernel.schedule.mainloop + "FP8FastAccum" * kernel.fast_accum
    epilogue = dict(kernel.schedule.epilogues)[kernel.epilogue]
    return {
        "kernel_schedule": library.KernelScheduleType[mainloop],
        "epilogue_schedule": library.EpilogueScheduleType[
            "EpilogueTransposed" if kernel.transposed else epilogue
        ],
        "tile_scheduler": library.TileSchedulerType["StreamK" if kernel.streamk else "Default"],
    }
