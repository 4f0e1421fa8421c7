"""The kernels of CUTLASS's generator, described in our terms. This runs only in a child process."""

import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Architecture, Instruction, TensorCore
from pytest_cutlass.arch.schedules import Schedule
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.configure import MmaKind, preferred_cluster
from pytest_cutlass.emit.elements import ERASED_TYPES, LAYOUTS, PLAIN_TYPES, SCALED_TYPES
from pytest_cutlass.emit.emitter import cutlass, emit
from pytest_cutlass.emit.mma import Generated, Mma, widest_alignment
from pytest_cutlass.families.operation import Generator
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F16, F32, TF32, Format
from pytest_cutlass.numerics.types import operand_types, partners
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.subjects.mma import MmaKernel

T = TypeVar("T")

_CUDA = "13.0.0"  # whichever nvcc is here, so that a sample is the same on every machine
_GENERATORS = [generator for each in OPERATIONS.values() for generator in each.generators]
_FAST_2X = "multiply_add_fast_accum"
_CHANNELS_LAST = "TensorNHWC", "TensorNDHWC", "TensorKCSR", "TensorKCSRT"


class Unsupported(Exception):
    """The message is the kind of kernel, in a few words."""


def operations(glob: str) -> Mapping[str, Any]:
    """By their names in lower case: all of a library build, but for targets that the glob lacks."""
    functions = (re.fullmatch(r"GenerateSM(\d+)", name) for name in dir(cutlass("generator")))
    numbers = sorted(int(each[1]) for each in functions if each)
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
    generator = cutlass("generator")
    target = f"{capability}a" if capability >= 90 else f"{capability}"
    arguments = "--architectures", target, "--kernels", "all", "--cuda-version", _CUDA
    manifest = cutlass("manifest").Manifest(generator.define_parser().parse_args(arguments))
    getattr(generator, f"GenerateSM{capability}")(manifest, _CUDA)
    return list(manifest.operations_by_name.values())


def describe(operation: Any) -> Mma:
    """Raises `Unsupported`."""
    generator = _generator(operation)
    operation = generator.plain(operation)
    kind, tiles = generator.kind, operation.tile_description
    arch, is_2x = f"sm{operation.arch}", not getattr(operation, "is_3x", False)
    target = _known((each for each in kind.targets if each == arch), f"{kind.operation} for {arch}")
    architecture = ARCHITECTURES[target]
    a, b, c, d = _types(operation, kind, architecture)
    usual = kind.core(architecture, a, b)
    core, schedule = _schedule(operation, usual, a)
    has_other_core = core is not usual
    cluster = tiles.cluster_shape[0], tiles.cluster_shape[1]
    if sums_in_f16 := tiles.math_instruction.element_accumulator.name == "f16":
        core = core.summing_in_f16()
    is_wgmma = architecture.instruction is Instruction.WGMMA
    is_direct = not is_2x and _stores_directly(operation, is_wgmma)
    takes_alignment = is_2x or (is_direct and not is_wgmma)  # of c and d, from the generator
    mma = Mma(
        operation=kind.operation,
        target=target,
        core=core,
        sparsity=kind.sparsity,
        contract=Contract(a, b, c, d, core.accumulator),
        layout=_layout(operation),
        tile=_tile(operation, architecture, schedule),
        cluster=cluster if all(cluster) else preferred_cluster(schedule),
        stages=tiles.stages,
        # TMA asks for the same alignment whatever the builder is told.
        alignment=widest_alignment(core, a) if schedule.tma else operation.B.alignment,
        schedule=schedule,
        epilogue="direct" if is_direct else schedule.epilogues[0][0],
        streamk=not is_2x and operation.tile_scheduler.name == "StreamK",
        fast_accum=tiles.math_instruction.math_operation.name == _FAST_2X
        or (not is_2x and operation.kernel_schedule.name.endswith("FP8FastAccum")),
        has_other_core=has_other_core,
        runtime_type=operation.A.element.name in ERASED_TYPES,
        runtime_cluster=not all(cluster),
        generated=Generated(
            output_alignment=operation.C.alignment if takes_alignment else 0,
            has_c=operation.C.element.name != "void",
            takes_tf32=operation.A.element.name == "tf32",
            is_modelled=not (sums_in_f16 or (is_2x and tiles.warp_count[2] > 1)),  # warps share K
        ),
    )
    _compare(operation, mma)
    return mma


def subject(mma: Mma, operation: Any) -> MmaKernel:
    """Under the generator's own name and definition, which is slow to emit."""
    ours, name = _generator(operation).make(mma, operation), operation.procedural_name()
    kernel = replace(ours.kernel, id=name, alias=ours.id, define=emit(operation))
    return replace(ours, id=name, kernel=kernel)


def _known(candidates: Iterable[T], lacking: str) -> T:
    for each in candidates:
        return each
    raise Unsupported(lacking)


def _generator(operation: Any) -> Generator:
    family = operation.operation_kind.name
    if hasattr(operation, "conv_kind"):
        if getattr(operation, "group_mode", cutlass().GroupMode.NoneGroup).name != "NoneGroup":
            raise Unsupported("grouped convolution")
        name = lacking = f"{family} {operation.conv_kind.name}"
    elif family == "Gemm":
        name, lacking = operation.gemm_kind.name, cutlass().GemmKindNames[operation.gemm_kind]
    else:
        raise Unsupported(cutlass().OperationKindNames[operation.operation_kind])
    return _known((it for it in _GENERATORS if name in it.names and it.plain(operation)), lacking)


def _types(operation: Any, kind: MmaKind, architecture: Architecture) -> tuple[Format, ...]:
    math, name = operation.tile_description.math_instruction, kind.operation
    cores = kind.cores(architecture)
    a, b, c = (each.element.name for each in (operation.A, operation.B, operation.C))
    if a in ERASED_TYPES:  # they differ, so that a swap shows, and its name decides which way
        first = zlib.crc32(operation.procedural_name().encode()) % 2
        a, b = ERASED_TYPES[a][first], ERASED_TYPES[b][1 - first]
    d = getattr(operation, "D", operation.C).element.name
    if a.startswith("c"):
        raise Unsupported("complex numbers")
    if math.math_operation.name not in ("multiply_add", "multiply_add_saturate", _FAST_2X):
        raise Unsupported(math.math_operation.name.removeprefix("multiply_add_"))
    inputs, output = [PLAIN_TYPES.get(a), PLAIN_TYPES.get(b)], PLAIN_TYPES.get(d)
    if any(each.scale for each in cores):
        vector = 16 if "Nvf4" in operation.kernel_schedule.name else 32
        inputs = [SCALED_TYPES.get((each, operation.ScaleFactorA.name, vector)) for each in (a, b)]
        if (scale := operation.ScaleFactorD.element.name) != "void":
            output = SCALED_TYPES.get((d, scale, operation.ScaleFactorVectorSize // kind.sparsity))
    if math.opcode_class.name != "Simt":
        inputs = [TF32 if each == F32 else each for each in inputs]
    elif inputs[0] != F32:
        raise Unsupported(f"{a} without tensor cores")
    x, y = inputs
    if not x or not y or x not in cores or y not in partners(x, cores):
        raise Unsupported(f"{name} of {a if a == b else 'mixed types'} on {architecture.target}")
    lacking = Unsupported(f"{name} into {d}")
    if not output or c not in (*PLAIN_TYPES, "void"):
        raise lacking
    try:
        return x, *operand_types(name, x, y, PLAIN_TYPES.get(c), output, offered=cores)
    except BadInput:
        raise lacking from None


def _layout(operation: Any) -> str:
    layouts = [each.layout.name for each in (operation.A, operation.B, operation.C)]
    if not set(layouts) <= {*LAYOUTS, *_CHANNELS_LAST}:
        raise Unsupported("interleaved layouts")
    return "".join(LAYOUTS.get(each, "") for each in layouts)


def _schedule(operation: Any, usual: TensorCore, a: Format) -> tuple[TensorCore, Schedule]:
    """With the instruction that it stands for."""
    pairs = [(core, each) for core in (usual, *usual.others) for each in core.schedules]
    if hasattr(operation, "iterator_algorithm"):
        mainloop = operation.iterator_algorithm.name
        if operation.conv_kind.name == "Dgrad":
            is_strided = operation.stride_support.name == "Strided"
            pairs = [(core, x) for core, x in pairs if x.name.endswith("_strided") == is_strided]
    else:
        mainloop = operation.kernel_schedule.name.removesuffix("FP8FastAccum")
    if mainloop == "ScheduleAuto" and operation.is_3x:  # as sm90's builders choose
        is_narrow = operation.tile_description.tile_shape[0] == 64
        mainloop = "TmaWarpSpecialized" + ("Pingpong" if is_narrow else "Cooperative")
    tag = cutlass().KernelScheduleTag.get(getattr(operation, "kernel_schedule", None), "")
    names = mainloop, tag.rpartition("::")[2]
    lacking = f"the {mainloop} schedule with {a.element}"
    return _known([(core, each) for core, each in pairs if each.mainloop in names], lacking)


def _tile(operation: Any, architecture: Architecture, schedule: Schedule) -> MNK:
    if not hasattr(operation, "conv_kind"):
        return MNK(*operation.get_collective_tile_shape())
    m, n, k = operation.tile_description.tile_shape
    cluster = operation.tile_description.cluster_shape
    if architecture.instruction is not Instruction.TCGEN05 or not all(cluster):
        return MNK(m, n, k)
    return MNK(m // cluster[0] * schedule.sms, n // cluster[1], k)  # it names the cluster's tile


def _stores_directly(operation: Any, is_wgmma: bool) -> bool:
    name = operation.epilogue_schedule.name
    return is_wgmma if name == "ScheduleAuto" else "Tma" not in name


def _compare(operation: Any, mma: Mma) -> None:
    """What the description implies must be so, or a check would expect the wrong thing."""
    epilogue = (getattr(operation, "element_epilogue", None) or operation.element_compute).name
    d = mma.contract.d
    if epilogue != mma.contract.epilogue.name and (epilogue, d) != ("f32", F16):
        raise Unsupported(f"an epilogue in {epilogue} for {d}")
    if not mma.schedule.tma and operation.A.alignment != operation.B.alignment:
        raise Unsupported("operands of unequal alignments")
    if mma.schedule.is_2x and mma.sparsity == 1 and mma.layout.endswith("t"):
        raise Unsupported("a row-major d in the 2.x API")
    if d.scale and operation.ScaleFactorD.layout.name != "RowMajor":
        raise Unsupported("blocks of d's scales along M")
