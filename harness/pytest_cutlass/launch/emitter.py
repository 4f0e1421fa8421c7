"""Kernel descriptions in `cutlass_library`'s terms.

Imported only in a child process. Each CUTLASS tree has its own `cutlass_library`, and importing
one parses the command line and writes to `builtins`.
"""

from typing import Any

from cutlass_library import library
from cutlass_library.conv3x_emitter import EmitConv3xInstance
from cutlass_library.gemm_operation import (
    EmitGemmUniversal3xInstance,
    EmitGemmUniversalInstance,
    GemmOperation,
)
from cutlass_library.generator import ConvOperation3x

from pytest_cutlass.launch.kernel import AnyKernel
from pytest_cutlass.numerics.formats import NVFP4, S8, TF32, Format
from pytest_cutlass.terms import Target

_LAYOUTS = {"t": "RowMajor", "n": "ColumnMajor", "nhwc": "TensorNHWC"}
_ELEMENTS = {TF32: "f32", NVFP4: "e2m1"}
_WARP_TILE = 64


def gemm_2x(kernel: AnyKernel) -> tuple[str, str]:
    a, b, d = list(kernel.layout)
    if d == "t":  # only a column-major output is emitted: see `GemmKernel.call`
        a, b = ({"t": "n", "n": "t"}[each] for each in (b, a))
    m, n, _ = kernel.tile
    # f64 accumulators take twice the registers.
    warp_m = _WARP_TILE * 32 // kernel.contract.accumulator.format.bits
    warps = [max(2, min(4, m // warp_m)), max(2, n // _WARP_TILE), 1]
    operation = GemmOperation(
        library.GemmKind.Universal,
        kernel.architecture.capability,
        _tile(kernel, "TensorOp", kernel.core.shape, warps),
        *_operands(kernel, a, b, "n")[:3],
        _type(kernel.contract.epilogue),
    )
    return operation.procedural_name(), EmitGemmUniversalInstance().emit(operation)


def gemm_3x(kernel: AnyKernel, kind: str, opcode_class: str) -> tuple[str, str]:
    a, b, c, d = _operands(kernel, *kernel.layout)
    scales = {}
    if kernel.a.scale is not None:
        scales = {
            "ScaleFactorA": _type(kernel.a.scale),
            "ScaleFactorB": _type(kernel.a.scale),
            "ScaleFactorD": {
                "tensor": library.TensorDescription(library.DataType.void, None),
                "vector_size": None,
            },
        }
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


def conv_3x(kernel: AnyKernel) -> tuple[str, str]:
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


def _type(format: Format) -> Any:
    return library.DataType[_ELEMENTS.get(format, format.name)]


def _operands(kernel: AnyKernel, a: str, b: str, d: str) -> list[Any]:
    return [
        library.TensorDescription(_type(format), library.LayoutType[_LAYOUTS[layout]], alignment)
        for format, layout, alignment in (
            (kernel.a, a, kernel.alignment),
            (kernel.b, b, kernel.alignment),
            (kernel.c, d, kernel.output_alignment(kernel.c)),
            (kernel.d, d, kernel.output_alignment(kernel.d)),
        )
    ]


def _tile(kernel: AnyKernel, opcode_class: str, instruction: Any = None, warps: Any = None) -> Any:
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


def _schedules(kernel: AnyKernel) -> dict[str, Any]:
    mainloop = kernel.schedule.mainloop + "FP8FastAccum" * kernel.fast_accum
    epilogue = dict(kernel.schedule.epilogues)[kernel.epilogue]
    return {
        "kernel_schedule": library.KernelScheduleType[mainloop],
        "epilogue_schedule": library.EpilogueScheduleType[
            "EpilogueTransposed" if kernel.transposed else epilogue
        ],
        "tile_scheduler": library.TileSchedulerType["StreamK" if kernel.streamk else "Default"],
    }
