"""A user's type as one of our descriptions. Each function raises `BadInput`."""

import re
from dataclasses import replace

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Architecture, Instruction, TensorCore
from pytest_cutlass.arch.schedules import Schedule
from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit.configure import MmaKind, preferred_cluster
from pytest_cutlass.emit.elements import ERASED_TYPES, LAYOUTS, PLAIN_TYPES, SCALED_TYPES
from pytest_cutlass.emit.mma import Generated, Mma, widest_alignment
from pytest_cutlass.families.blockscaled.blockwise import BLOCKWISE
from pytest_cutlass.families.blockscaled.kernel import DENSE_KIND, SPARSE_KIND
from pytest_cutlass.families.gemm.kernel import DENSE
from pytest_cutlass.families.own.facts import Facts, Refused
from pytest_cutlass.families.sparse.kernel import SPARSE
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F16, F32, FP8, S32, TF32, Format
from pytest_cutlass.numerics.types import INT8, operand_types, partners

_KERNELS_2X = {
    **dict.fromkeys(("Gemm", "GemmUniversal", "GemmUniversalStreamk"), DENSE),
    **dict.fromkeys(("SparseGemm", "GemmSparseUniversal"), SPARSE),
}
_MATH = "OpMultiplyAdd", "OpMultiplyAddSaturate", "OpMultiplyAddFastAccum"
_SCHEDULE = re.compile(
    r"Kernel(?:Sparse)?(?P<loads>Tma|CpAsync)(?P<warps>WarpSpecialized)?(?P<name>Cooperative|Pingpong)?"
    r"(?:FP8FastAccum|FP8Blockwise|Sparse|BlockScaled|BlockwiseScaling|MmaTransform)*(?:Sm1[02]0)?"
)
_STRIDE = re.compile(r"cute::tuple<(?:[\w ]+, cute::C<1>|cute::C<1>, [\w ]+), ([\w ]+|.*<0>) ?>")


def kind_of(facts: Facts) -> MmaKind:
    device, kernel = facts["device"], facts["parameters"].name
    if device.template.startswith("cutlass::gemm::kernel::") or (facts["mainloop"] and not kernel):
        raise BadInput(
            f"it is a {device.template}, and not a device-level type; name that, as in"
            " cutlass::gemm::device::GemmUniversalAdapter<GemmKernel>"
        )
    if facts["mainloop"]:
        if facts["stride_a"].endswith("*") or re.search("Array|Group", facts["policy"].name):
            raise Refused(f"a grouped or pointer-array kernel from a file, {facts['policy'].name}")
        if "MixedInput" in facts["policy"].name:
            raise Refused(f"a mixed-input kernel from a file, {facts['policy'].name}")
        if facts["scale_block"]:
            return BLOCKWISE
        if facts["scale_vector"]:
            return SPARSE_KIND if facts["sparse"] else DENSE_KIND
        return SPARSE if facts["sparse"] else DENSE
    if kernel not in _KERNELS_2X or not facts["stages"] or "SplitKParallel" in device.name:
        raise Refused(f"{device.template}, which is no plain device-level GEMM")
    return _KERNELS_2X[kernel]


def describe(facts: Facts, kind: MmaKind, target: Target, has_c: bool) -> Mma:
    is_2x, (a, b) = not facts["mainloop"], _operands(facts, kind)
    architecture, core = _core_2x(facts, kind, a, b) if is_2x else _core_3x(facts, kind, a, b)
    if architecture.target != target:
        later = ", which later GPUs run too" if architecture.portable else ""
        raise BadInput(f'it needs arch = "{architecture.target}"{later}, and not {target}')
    has_other_core = core is not kind.core(architecture, a, b)
    schedule = core.schedules[0] if is_2x else _schedule(facts, architecture, core)
    if facts["accumulator"].element == F16.name and core.accumulator.format == F32:
        core = core.summing_in_f16()
    if facts["accumulator"].element != core.accumulator.format.name:
        raise Refused(f"sums of {a} in {facts['accumulator'].element}")
    a_alignment, b_alignment, c_alignment = facts["alignments"].numbers
    is_direct, output_alignment = (False, c_alignment) if is_2x else _stores(facts)
    down, across, _ = facts["cluster"].numbers or (1, 1, 1)
    promotes = "FastAccum" not in facts["math"] if is_2x else "FP8" in facts["policy"].name
    contract = _contract(facts, kind, architecture, Contract(a, b, a, a, core.accumulator), has_c)
    return Mma(
        operation=kind.operation,
        target=target,
        core=core,
        sparsity=kind.sparsity,
        contract=contract,
        layout=_layout(facts, has_c),
        tile=MNK(*facts["tile"].numbers),
        cluster=(down, across) if down and across else preferred_cluster(schedule),
        stages=facts["stages"].numbers[0],
        alignment=widest_alignment(core, a) if schedule.tma else a_alignment,
        schedule=schedule,
        epilogue="direct" if is_direct else "shared" if is_2x else "tma",
        streamk="streamk" in (facts["scheduler"] or facts["parameters"]).name.lower(),
        fast_accum=schedule.promotes and a in FP8 and not promotes,
        has_other_core=has_other_core,
        runtime_type=facts["a"].element in ERASED_TYPES,
        runtime_cluster=not (down and across),
        generated=Generated(
            output_alignment=output_alignment,
            b_alignment=0 if schedule.tma else b_alignment,
            has_c=has_c,
            has_batches=_has_batches(facts, kind, has_c),
            takes_tf32=facts["a"].element == TF32.name,
            is_modelled=_adds_as_ours(facts)
            and contract.epilogue == core.accumulator.format == F32,
        ),
    )


def _adds_as_ours(facts: Facts) -> bool:
    """Its parts are CUTLASS's own, no two warps share K, and any float scales cover one K tile."""
    parts = (facts[each] for each in ("device", "kernel", "mainloop", "epilogue"))
    return (
        all(each.startswith(("cutlass::gemm::", "cutlass::epilogue::")) for each in parts if each)
        and facts["warps"].numbers[2:] in ([], [1])
        and facts["scale_block"].numbers[2:] in ([], facts["tile"].numbers[2:])
    )


def _operands(facts: Facts, kind: MmaKind) -> tuple[Format, Format]:
    names = [facts[each].element for each in "ab"]
    names = [ERASED_TYPES[x][side] if x in ERASED_TYPES else x for side, x in enumerate(names)]
    if vector := facts["scale_vector"].numbers:
        scale = facts["scale"].element, vector[0] // kind.sparsity
        a, b = (SCALED_TYPES.get((each, *scale)) for each in names)
    else:
        is_simt = facts["instruction"].numbers[:1] == [1]
        a, b = (TF32 if x == F32.name and not is_simt else PLAIN_TYPES.get(x) for x in names)
    if not (a and b):
        raise Refused(f"a {kind.operation} of {' and '.join(dict.fromkeys(names))}")
    return a, b


def _cores(kind: MmaKind, architecture: Architecture, a: Format, b: Format) -> list[TensorCore]:
    offered = kind.cores(architecture)
    if a not in offered or b not in partners(a, offered):
        return []
    usual = kind.core(architecture, a, b)
    return [usual, *usual.others]


def _core_2x(facts: Facts, kind: MmaKind, a: Format, b: Format) -> tuple[Architecture, TensorCore]:
    """On the oldest architecture that has its instruction."""
    shape = tuple(facts["instruction"].numbers)
    multiplied = (facts["multiplied"] or facts["a"]).element  # a plain FMA does not say
    if facts["math"].name not in _MATH:
        raise Refused(facts["math"].name)
    for name in "abd":
        arguments = facts[f"iterator_{name}"].arguments
        if any(x == "true" or ("Permute" in x.name and x.name != "NoPermute") for x in arguments):
            raise Refused(f"a gathered, scattered or permuted {name} from a file")
    for architecture in ARCHITECTURES.values():
        for core in _cores(kind, architecture, a, b):
            if (multiplied, shape) == (a.name, core.shape) and core.schedules[0].is_2x:
                return architecture, core
    instruction = f"{spell_extents(shape)} MMA of {multiplied}"
    raise Refused(f"a {kind.operation} of {a} and {b} through the {instruction}")


def _core_3x(facts: Facts, kind: MmaKind, a: Format, b: Format) -> tuple[Architecture, TensorCore]:
    (capability,), widens = facts["arch"].numbers, facts["widens"].numbers == [1]
    for architecture in (each for each in ARCHITECTURES.values() if each.capability == capability):
        for core in _cores(kind, architecture, a, b):
            if not core.schedules[0].is_2x and (core.widens or not widens):
                return architecture, core
    what = f"{kind.operation} of {a} and {b} for sm{capability}"
    raise Refused(f"a {what} with the mainloop {facts['policy'].name}")


def _schedule(facts: Facts, architecture: Architecture, core: TensorCore) -> Schedule:
    name = ""
    if tag := _SCHEDULE.fullmatch(facts["schedule"].name):
        if architecture.instruction is Instruction.TCGEN05:
            name = f"{facts['sms'].numbers[0]}sm"
        elif tag["loads"] == "Tma":
            name = tag["name"] or tag["warps"] or tag["loads"]
        else:
            name = "_".join(filter(None, tag.group("loads", "name")))
    for schedule in core.schedules:
        if schedule.name == name.lower():
            return schedule
    raise Refused(f"its schedule, {facts['schedule'].name}")


def _stores(facts: Facts) -> tuple[bool, int]:
    """Whether its epilogue stores from registers, and the alignment that it is told, if any."""
    collective = facts["epilogue_arguments"]
    if collective.name not in ("DefaultEpilogue", "CollectiveEpilogue"):
        raise Refused(f"its epilogue, {collective.template}")
    if collective.name == "DefaultEpilogue":
        return True, 0
    if "NoSmem" not in facts["epilogue_policy"].name:
        return False, 0
    return True, [each for each in collective.arguments if each.name == "C"][-1].numbers[0]


def _contract(
    facts: Facts, kind: MmaKind, architecture: Architecture, inputs: Contract, has_c: bool
) -> Contract:
    """With the c, d and scalars of the type."""
    a, b, c, d = inputs.a, inputs.b, facts["c"].element, (facts["d"] or facts["c"]).element
    output, lacking = _output(facts, d, kind.sparsity), f"a {kind.operation} of {a} into {d}"
    if not output or (has_c and c not in PLAIN_TYPES):
        raise Refused(f"{lacking}, with a c of {c}")
    usual = next((x for x in SCALED_TYPES.values() if x.name == output.name), output)
    try:
        given = PLAIN_TYPES[c] if has_c else None
        _, addend, _ = operand_types("", a, b, given, usual, offered=kind.cores(architecture))
    except BadInput:
        raise Refused(f"{lacking}, with a c of {c}") from None
    contract, compute = replace(inputs, c=addend, d=output), facts["compute"].element
    if compute == contract.epilogue.name:
        return contract
    choices = [S32] if output in INT8 else [] if output.is_integer else [F32, F16]
    if (scalars := PLAIN_TYPES.get(compute)) not in choices or output.scale:
        raise Refused(f"{lacking} whose epilogue computes in {compute}")
    return replace(contract, scalars=scalars)


def _output(facts: Facts, element: str, sparsity: int) -> Format | None:
    if not (vector := sum(facts["scale_d_vector"].numbers) // sparsity):
        return PLAIN_TYPES.get(element)
    key = element, facts["scale_d"].element
    alike = (format for each, format in SCALED_TYPES.items() if each[:2] == key)
    if not (format := SCALED_TYPES.get((*key, vector)) or next(alike, None)):
        raise Refused(f"an output of {element} with scales of {key[1]}")
    if facts["scale_d_layout"].name == "ColumnMajor":
        return replace(format, scale_lines=vector, scale_vector=1)
    return replace(format, scale_vector=vector)


def _layout(facts: Facts, has_c: bool) -> str:
    a, b, c = (facts[f"layout_{name}"].name for name in "abc")
    d = facts["layout_d"].name or c
    if odd := [each for each in (a, b, d) if each not in LAYOUTS]:
        raise Refused(f"the layout {odd[0]}")
    if has_c and c != d:
        raise Refused(f"a {c} c beside a {d} d")
    return "".join(map(LAYOUTS.__getitem__, (a, b, d)))


def _has_batches(facts: Facts, kind: MmaKind, has_c: bool) -> bool:
    """A 3.x type may leave them out of its problem shape, or fix their strides at 0."""
    if not facts["mainloop"]:
        return kind is DENSE and facts["parameters"].name != "Gemm"
    if (extents := facts["problem"].arguments) not in (["int"] * 3, ["int"] * 4):
        raise Refused(f"the problem shape {facts['problem']}")
    names = "a" * (kind.sparsity == 1) + "b" + "c" * has_c + "d"
    strides = [facts[f"stride_{name}"] for name in names]
    if odd := [each for each in strides if not _STRIDE.fullmatch(each)]:
        raise Refused(f"the strides {odd[0]}")
    return len(extents) == 4 and not any(each.arguments[2].numbers for each in strides)
