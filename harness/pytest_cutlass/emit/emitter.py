"""Kernel descriptions in `cutlass_library`'s terms.

Imported only in a child process. Each CUTLASS tree has its own `cutlass_library`, and importing
one parses the command line and writes to `builtins`.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from cutlass_library import library
from cutlass_library.conv2d_operation import Conv2dOperation, EmitConv2dInstance
from cutlass_library.conv3d_operation import Conv3dOperation, EmitConv3dInstance
from cutlass_library.conv3x_emitter import EmitConv3xInstance
from cutlass_library.gemm_operation import (
    EmitGemmUniversal3xInstance,
    EmitGemmUniversalInstance,
    EmitSparseGemmInstance,
    GemmOperation,
)
from cutlass_library.generator import ConvOperation3x

from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.mma import AnyMma
from pytest_cutlass.emit.schedules import OVERLAPPED
from pytest_cutlass.numerics.formats import S8, TF32, Format

_LAYOUTS = {"t": "RowMajor", "n": "ColumnMajor"}
_IMAGES = {2: "TensorNHWC", 3: "TensorNDHWC"}
_FILTERS = {2: "TensorKCSR", 3: "TensorKCSRT"}
_WARP_TILE = 64
_CONV_EMITTERS = {
    Conv2dOperation: EmitConv2dInstance,
    Conv3dOperation: EmitConv3dInstance,
    ConvOperation3x: EmitConv3xInstance,
}


def emit(operation: Any) -> tuple[str, str]:
    """The name and the definition of its type, for one of ours or one of the generator's."""
    name = operation.procedural_name()
    if emitter := _CONV_EMITTERS.get(type(operation)):  # these make only the base of the type
        return name, f"{emitter().emit(operation)}\nstruct {name} : {name}_base {{}};\n"
    if operation.is_3x:
        return name, EmitGemmUniversal3xInstance().emit(operation)
    if operation.gemm_kind is library.GemmKind.Universal:
        return name, EmitGemmUniversalInstance().emit(operation)
    # This one makes only an alias. A type of our own puts our namespace in the kernel's name.
    swizzle = library.SwizzlingFunctorTag[operation.swizzling_functor]
    text = EmitSparseGemmInstance().emit(operation).replace(swizzle, "Swizzle")
    return f"Operation_{name}", f"struct Swizzle : {swizzle} {{}};\n{text}"


def gemm_2x(kernel: AnyMma) -> tuple[str, str]:
    a, b, d = list(kernel.layout)
    if d == "t":  # only a column-major output is emitted: see `GemmKernel.call`
        a, b = ({"t": "n", "n": "t"}[each] for each in (b, a))
    operation = _operation_2x(kernel, "Universal", a, b, "n")
    if kernel.streamk:
        operation.swizzling_functor = library.SwizzlingFunctor.StreamK
    name, text = emit(operation)
    if any(indexed := ["a" in kernel.gather, "b" in kernel.gather, kernel.scatter]):
        more = ", ".join(
            ["cutlass::gemm::SharedMemoryClearOption::kNone", *map(json.dumps, indexed)]
        )
        text = _replaced(text, {">::GemmKernel": f"  , {more}\n>::GemmKernel"})
    return name, text


def sparse_gemm_2x(kernel: AnyMma) -> tuple[str, str]:
    name, text = emit(_operation_2x(kernel, "Sparse", *kernel.layout))
    return name, _replaced(text, {"false,": "true,"} if kernel.split_k else {})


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
    return emit(operation)


def block_scaled_gemm(kernel: AnyMma) -> tuple[str, str]:
    d, row_major = kernel.contract.d, library.LayoutType.RowMajor
    assert kernel.a.scale is not None
    dense = partial(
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
    return dense(kernel) if kernel.sparsity == 1 else _as_sparse(kernel, dense)


def _as_sparse(kernel: AnyMma, dense: Callable[[AnyMma], tuple[str, str]]) -> tuple[str, str]:
    """4.2.0's emitter has no sparse block-scaled class: emit a dense kernel, and swap its tags."""
    schedule = kernel.schedule
    automatic = replace(schedule, mainloop="ScheduleAuto", epilogues=(("tma", "ScheduleAuto"),))
    name, text = dense(replace(kernel, schedule=automatic))
    tags = {
        "OpClassBlockScaledTensorOp": "OpClassBlockScaledSparseTensorOp",
        "collective::KernelScheduleAuto": schedule.mainloop,
        "collective::EpilogueScheduleAuto": dict(schedule.epilogues)[kernel.epilogue],
    }
    if kernel.target is Target.SM100 and not kernel.stages:
        tags[r"StageCountAutoCarveout<.*>"] = f"StageCountAutoCarveoutEpi<{name}_epilogue>"
    return name, _replaced(text, tags)


def rowwise_gemm(kernel: AnyMma) -> tuple[str, str]:
    """The emitter knows only CUTLASS's own parts: emit the plain kernel, and swap ours in."""
    name, text = gemm_3x(kernel, "Universal3x", "TensorOp")
    tile = ", ".join(f"cute::Int<{side}>" for side in kernel.tile)
    d, c = (element(each, at_run_time=False) for each in (kernel.d, kernel.c))
    ours = f"pytest_cutlass::rowwise::Epilogue<cute::Shape<{tile}>, {d}, {c}>"
    swaps = {"cutlass::epilogue::fusion::LinearCombination<[^>]*>": ours}
    if kernel.schedule == OVERLAPPED:
        swaps[f"({name}_mainloop),"] = r"pytest_cutlass::Overlapped<\1>,"
    return name, _replaced(text, swaps)


def _replaced(text: str, replacements: Mapping[str, str]) -> str:
    for pattern, replacement in replacements.items():
        text, count = re.subn(pattern, replacement, text)
        if not count:
            raise LookupError(f"its text has no {pattern} to replace")
    return text


def conv_2x(kernel: AnyMma, direction: str, is_strided: bool) -> tuple[str, str]:
    rank = kernel.problem_type.rank
    # Only in 2-D does a strided dgrad have a kernel of its own, with a block for each residue.
    is_own = is_strided and (direction, rank) == ("Dgrad", 2)
    operation = {2: Conv2dOperation, 3: Conv3dOperation}[rank](
        library.ConvKind[direction],
        library.IteratorAlgorithm[kernel.schedule.mainloop],
        kernel.architecture.capability,
        _tile_2x(kernel),
        *_operands(kernel, *[_IMAGES[rank]] * 3)[:3],
        _type(kernel.contract.epilogue),
        library.StrideSupport["Strided" if is_strided else "Unity"],
        swizzling_functor=library.SwizzlingFunctor[
            "StridedDgradIdentity1" if is_own else "Identity4"
        ],
    )
    return emit(operation)


def conv_3x(kernel: AnyMma, direction: str) -> tuple[str, str]:
    rank = kernel.problem_type.rank
    output = (_FILTERS if direction == "Wgrad" else _IMAGES)[rank]
    a, b, c, d = _operands(kernel, _IMAGES[rank], _IMAGES[rank], output)
    operation = ConvOperation3x(
        library.ConvKind[direction],
        _tile(kernel, "TensorOp"),
        a,
        b,
        c,
        _type(kernel.contract.epilogue),
        d,
        **_schedules(kernel),
    )
    return emit(operation)


def element(format: Format, at_run_time: bool) -> str:
    """The C++ type. One that is chosen at run time names only its width."""
    return str(
        library.DataTypeTag[library.DataType[f"f{format.bits}"] if at_run_time else _type(format)]
    )


def _operation_2x(kernel: AnyMma, kind: str, *layouts: str) -> Any:
    return GemmOperation(
        library.GemmKind[kind],
        kernel.architecture.capability,
        _tile_2x(kernel),
        *_operands(kernel, *layouts)[:3],
        _type(kernel.contract.epilogue),
    )


def _tile_2x(kernel: AnyMma) -> Any:
    m, n, _ = kernel.tile
    # f64 accumulators take twice the registers.
    warp_m = _WARP_TILE * 32 // kernel.contract.accumulator.format.bits
    warps = [max(2, min(4, m // warp_m)), max(2, n // _WARP_TILE), 1]
    return _tile(kernel, "TensorOp" if kernel.instruction else "Simt", kernel.core.shape, warps)


def _type(format: Format) -> Any:
    return library.DataType["f32" if format == TF32 else format.element.name]


def _operands(kernel: AnyMma, a: str, b: str, d: str) -> list[Any]:
    # The 3.x API counts a's alignment along K before compression.
    spread = kernel.sparsity if a == "t" and not kernel.is_2x else 1
    return [
        library.TensorDescription(
            _type(format), library.LayoutType[_LAYOUTS.get(layout, layout)], alignment
        )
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
