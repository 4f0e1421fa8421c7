"""The kernels of CUTLASS's generator, described in our terms. Imported only in a child process."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

from cutlass_library import generator, library
from cutlass_library.manifest import Manifest

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit.blockscaled_gemm import (
    BlockScaledGemmKernel,
    SparseBlockScaledGemmKernel,
)
from pytest_cutlass.emit.blockwise_gemm import BlockwiseGemmKernel
from pytest_cutlass.emit.conv import CONV_KERNELS, ConvKernel
from pytest_cutlass.emit.gemm import GemmKernel
from pytest_cutlass.emit.mma import VECTOR_BITS, AnyMma, Generated
from pytest_cutlass.emit.schedules import Schedule
from pytest_cutlass.emit.sparse_gemm import SparseGemmKernel
from pytest_cutlass.numerics.formats import BLOCK_SCALED, F16, F32, FORMATS, TF32, Format
from pytest_cutlass.oracle.types import operand_types, partners

T = TypeVar("T")

_CUDA = "13.0.0"  # whichever nvcc is here, so that a sample is the same on every machine
_GEMMS: dict[str, type[AnyMma]] = {
    "Universal": GemmKernel,
    "Universal3x": GemmKernel,
    "Sparse": SparseGemmKernel,
    "SparseUniversal3x": SparseGemmKernel,
    "BlockScaledUniversal3x": BlockScaledGemmKernel,
    "BlockScaledSparseUniversal3x": SparseBlockScaledGemmKernel,
    "BlockwiseUniversal3x": BlockwiseGemmKernel,
}
_CONVS = {(each.problem_type.rank, each.problem_type.direction): each for each in CONV_KERNELS}
_PLAIN = {each.name: each for each in FORMATS if not each.scale}
_SCALED = {(each.element.name, str(each.scale)): each for each in BLOCK_SCALED}
_LAYOUTS = {"RowMajor": "t", "ColumnMajor": "n"}
_CHANNELS_LAST = "TensorNHWC", "TensorNDHWC", "TensorKCSR", "TensorKCSRT"


class Unsupported(Exception):
    """The message is the kind of kernel, in a few words."""


class _Types(NamedTuple):
    a: Format
    b: Format
    c: Format
    d: Format


def operations(glob: str) -> Mapping[str, Any]:
    """By their names in lower case: all of a library build, but for targets that the glob lacks."""
    numbers = sorted(int(name[10:]) for name in dir(generator) if re.match(r"GenerateSM\d+$", name))
    if named := re.search(r"sm(\d+)", glob):
        numbers = [each for each in numbers if str(each).startswith(named[1])] or numbers
    elif glob.startswith("cutlass_"):
        numbers = [each for each in numbers if each <= 90]
    return _by_name(*numbers)


@cache
def _by_name(*capabilities: int) -> Mapping[str, Any]:
    return {op.procedural_name().lower(): op for each in capabilities for op in _generate(each)}


@cache
def _generate(capability: int) -> list[Any]:
    target = f"{capability}{'a' * (capability >= 90)}"
    arguments = "--architectures", target, "--kernels", "all", "--cuda-version", _CUDA
    manifest = Manifest(generator.define_parser().parse_args(arguments))
    getattr(generator, f"GenerateSM{capability}")(manifest, _CUDA)
    return list(manifest.operations_by_name.values())


def describe(operation: Any) -> AnyMma:
    """Without its definition, which is slow to emit. Raises `Unsupported`."""
    kind, tiles = _kind(operation), operation.tile_description
    name, is_2x = kind.problem_type.operation, not getattr(operation, "is_3x", False)
    arch = f"sm{operation.arch}"
    target = _known((each for each in kind.cores if each == arch), f"{name} for {arch}")
    types = _types(operation, kind, target)
    cluster = tiles.cluster_shape[0], tiles.cluster_shape[1]
    if not all(cluster):
        raise Unsupported("a cluster that is chosen at run time")
    mainloop = "" if is_2x else operation.kernel_schedule.name
    schedule = _schedule(operation, kind, target, types)
    is_direct = not is_2x and _stores_directly(operation, target)
    takes_alignment = is_2x or (is_direct and target is not Target.SM90)  # of d, from the generator
    sums = tiles.math_instruction.element_accumulator.name
    generated = Generated(
        operation.procedural_name(),
        output_bits=_output_bits(operation) * takes_alignment,
        has_c=operation.C.element.name != "void",
        sums_in_f16=sums == "f16",
        takes_tf32=operation.A.element.name == "tf32",
        is_modelled=sums != "f16" and not (is_2x and tiles.warp_count[2] > 1),  # warps that share K
    )
    kernel = kind(
        target,
        *types,
        _layout(operation, kind),
        _tile(operation, kind, schedule),
        cluster,
        tiles.stages,
        # TMA asks for the same alignment whatever the builder is told.
        kind.widest_alignment(target, *types[:2]) if schedule.tma else operation.B.alignment,
        schedule,
        "direct" if is_direct else schedule.epilogues[0][0],
        streamk=not is_2x and operation.tile_scheduler.name == "StreamK",
        fast_accum=mainloop.endswith("FP8FastAccum"),
        compressor=False,
        generated=generated,
    )
    if isinstance(kernel, BlockwiseGemmKernel):
        sizes = (getattr(operation, f"ScaleFactor{axis}VecSize") for axis in "MNK")
        kernel = replace(kernel, scale_block=MNK(*sizes))
    _compare(operation, kernel)
    return kernel


def _known(candidates: Iterable[T], lacking: str) -> T:
    for each in candidates:
        return each
    raise Unsupported(lacking)


def _kind(operation: Any) -> type[AnyMma]:
    family = operation.operation_kind.name
    if family in ("Conv2d", "Conv3d"):
        if getattr(operation, "group_mode", library.GroupMode.NoneGroup).name != "NoneGroup":
            raise Unsupported("grouped convolution")
        return _CONVS[int(family[4]), operation.conv_kind.name]
    if family != "Gemm":
        raise Unsupported(library.OperationKindNames[operation.operation_kind])
    if operation.gemm_kind.name not in _GEMMS:
        raise Unsupported(library.GemmKindNames[operation.gemm_kind])
    return _GEMMS[operation.gemm_kind.name]


def _types(operation: Any, kind: type[AnyMma], target: Target) -> _Types:
    math, name = operation.tile_description.math_instruction, kind.problem_type.operation
    a, b, c = (each.element.name for each in (operation.A, operation.B, operation.C))
    d = getattr(operation, "D", operation.C).element.name
    if a.startswith("c"):
        raise Unsupported("complex numbers")
    if math.math_operation.name not in ("multiply_add", "multiply_add_saturate"):
        raise Unsupported(math.math_operation.name.removeprefix("multiply_add_"))
    inputs, output = [_PLAIN.get(a), _PLAIN.get(b)], _PLAIN.get(d)
    if issubclass(kind, BlockScaledGemmKernel):
        inputs = [_SCALED.get((each, operation.ScaleFactorA.name)) for each in (a, b)]
        if (scale := operation.ScaleFactorD.element.name) != "void":
            output = _SCALED.get((d, scale))
    if math.opcode_class.name != "Simt":
        inputs = [TF32 if each == F32 else each for each in inputs]
    elif inputs[0] != F32:
        raise Unsupported(f"{a} without tensor cores")
    x, y = inputs
    if not x or not y or x not in kind.cores[target] or y not in partners(x):
        raise Unsupported(f"{name} of {a if a == b else 'mixed types'} on {target}")
    lacking = Unsupported(f"{name} into {d}")
    if not output or c not in (*_PLAIN, "void"):
        raise lacking
    try:
        return _Types(x, *operand_types(kind.problem_type, x, y, _PLAIN.get(c), output))
    except BadInput:
        raise lacking from None


def _layout(operation: Any, kind: type[AnyMma]) -> str:
    layouts = [each.layout.name for each in (operation.A, operation.B, operation.C)]
    if not set(layouts) <= {*_LAYOUTS, *_CHANNELS_LAST}:
        raise Unsupported("interleaved layouts")
    return "" if issubclass(kind, ConvKernel) else "".join(_LAYOUTS[each] for each in layouts)


def _schedule(operation: Any, kind: type[AnyMma], target: Target, types: _Types) -> Schedule:
    schedules = kind.schedules_for(target, types.a, types.b)
    if hasattr(operation, "iterator_algorithm"):
        mainloop = operation.iterator_algorithm.name
        if operation.conv_kind.name == "Dgrad":
            is_strided = operation.stride_support.name == "Strided"
            schedules = tuple(x for x in schedules if x.name.endswith("_strided") == is_strided)
    else:
        mainloop = operation.kernel_schedule.name.removesuffix("FP8FastAccum")
    if mainloop == "ScheduleAuto" and operation.is_3x:  # as sm90's builders choose
        is_narrow = operation.tile_description.tile_shape[0] == 64
        mainloop = "TmaWarpSpecialized" + ("Pingpong" if is_narrow else "Cooperative")
    tag = library.KernelScheduleTag.get(getattr(operation, "kernel_schedule", None), "")
    names = mainloop, tag.rpartition("::")[2]
    lacking = f"the {mainloop} schedule with {types.a.element}"
    return _known([each for each in schedules if each.mainloop in names], lacking)


def _tile(operation: Any, kind: type[AnyMma], schedule: Schedule) -> MNK:
    if not issubclass(kind, ConvKernel):
        return MNK(*operation.get_collective_tile_shape())
    (m, n, k), cluster = (
        operation.tile_description.tile_shape,
        operation.tile_description.cluster_shape,
    )
    if operation.arch < 100:
        return MNK(m, n, k)
    return MNK(m // cluster[0] * schedule.sms, n // cluster[1], k)  # it names the cluster's tile


def _stores_directly(operation: Any, target: Target) -> bool:
    name = operation.epilogue_schedule.name
    return target is Target.SM90 if name == "ScheduleAuto" else "Tma" not in name


def _output_bits(operation: Any) -> int:
    output = getattr(operation, "D", operation.C)
    bits: int = output.alignment * library.DataTypeSize[output.element]
    return min(bits, VECTOR_BITS)


def _compare(operation: Any, kernel: AnyMma) -> None:
    """What the description implies must be so, or a check would expect the wrong thing."""
    epilogue = getattr(operation, "element_epilogue", None) or operation.element_compute
    if epilogue.name not in (kernel.contract.epilogue.name, "f32" * (kernel.d == F16)):
        raise Unsupported(f"an epilogue in {epilogue.name} for {kernel.d}")
    if not kernel.schedule.tma and operation.A.alignment != operation.B.alignment:
        raise Unsupported("operands of unequal alignments")
    vector = getattr(operation, "ScaleFactorVectorSize", 0)
    if kernel.d.scale and (vector, kernel.layout) != (kernel.contract.d.scale_vector, "tnt"):
        raise Unsupported("other blocks of d's scales")
