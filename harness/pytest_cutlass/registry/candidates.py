"""A `@candidate` declaration into validated cases."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.declaration import Declaration
from pytest_cutlass.launch.targets import ADA_8
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import (
    BF16,
    BLOCK_SCALED,
    F16,
    F32,
    F64,
    FP8,
    S8,
    S32,
    TF32,
    Format,
)
from pytest_cutlass.numerics.sparsity import group_size
from pytest_cutlass.numerics.storage import POISON, round_up
from pytest_cutlass.operations.blockscaled_gemm import BlockScaledGemm
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.problem import MAX_ELEMENTS, MNK, Edge, parse_extents, spell_extents
from pytest_cutlass.operations.sparse_gemm import SparseGemm
from pytest_cutlass.operations.survey import gemm_survey
from pytest_cutlass.operations.types import partners, pick_type
from pytest_cutlass.records import Case, Options
from pytest_cutlass.registry import values
from pytest_cutlass.registry.space import Search, Space
from pytest_cutlass.registry.values import within
from pytest_cutlass.registry.workloads import timed_case, workloads
from pytest_cutlass.spelling import lookup, pick
from pytest_cutlass.subjects.candidate import PARAMETERS, SCALES, Function, GemmCandidate
from pytest_cutlass.subjects.protocol import AnyCase
from pytest_cutlass.terms import BadInput, Level

MAX_MULTIPLE = 512

_OPERATIONS = {each.operation: each for each in (Gemm, SparseGemm, BlockScaledGemm)}
_FLOATS = F32, F16, BF16, *FP8
_FLAGS = "contiguous", "deterministic", "capturable"
_KEYS = dict.fromkeys(("a", "b", "c", "d", "device", "accumulate", "multiple_of", "timed", *_FLAGS))
_SCALE_KEYS: Mapping[str, Mapping[str, Any]] = {
    "scale_layout": {"plain": False, "swizzled": True},
    "scale_padding": {"poisoned": POISON, "zero": 0, "zeros": 0},
}
"""Their choices, the default first."""


def candidate_cases(
    declaration: Declaration, where: Function, function: Callable[..., Any]
) -> list[AnyCase | Search]:
    """Every case of every level. Raises `BadInput`."""
    kind = lookup("operation", str(declaration.operation), _OPERATIONS)
    has_scales = kind is BlockScaledGemm
    arguments = values.known_keys(
        declaration.arguments, _KEYS | dict(_SCALE_KEYS if has_scales else {})
    )
    swizzled, padding = (
        lookup(key, str(arguments.get(key, next(iter(choices)))), choices)
        for key, choices in _SCALE_KEYS.items()
    )
    for flag in _FLAGS:
        if not isinstance(arguments[flag], bool):
            raise BadInput(f"`{flag}` is True or False, and not {arguments[flag]!r}")
    device = lookup("device", str(arguments["device"]), {"cuda": "cuda", "cpu": "cpu"})
    if arguments["capturable"] and device == "cpu":
        raise BadInput('a CUDA graph needs device="cuda"; leave `capturable` out')
    contract, step = _contract(arguments, kind), _step(arguments["multiple_of"] or {})
    whole = group_size(contract.a) if kind.sparsity > 1 else contract.a.scale_vector or 1
    step = step._replace(k=math.lcm(step.k, whole))
    subject = GemmCandidate(
        kind,
        where,
        _parameters(function, SCALES if has_scales else ()),
        device,
        arguments["accumulate"] is not None,
        contract,
        step,
        arguments["deterministic"],
        arguments["capturable"],
        swizzled,
        padding,
    )
    settings: dict[str, Any] = {"batch": 1}
    if "alpha" not in subject.parameters:
        settings["alpha"] = 1
    if "beta" not in subject.parameters:
        settings["beta"] = 0
    options: dict[str, Any] = {"ld_pad": 0} if arguments["contiguous"] else {}

    def case(level: Level, edge: Edge) -> AnyCase:
        problem = cast(Gemm, edge.problem)
        if subject.contract.epilogue.is_integer:
            problem = replace(problem, alpha=_whole(problem.alpha), beta=_whole(problem.beta))
        problem = replace(problem, **settings)
        return Case(subject, problem, replace(edge.options, **options), edge.expect, level)

    cases: list[AnyCase | Search] = [
        *(case(*each) for each in gemm_survey(kind, subject.step, on_gpu=device == "cuda")),
        Case(subject, Space(kind, settings, options), level=Level.STANDARD),
        case(Level.NIGHTLY, kind.huge(subject.tiling)),
    ]
    distinct: dict[str, AnyCase | Search] = {}
    for each in cases:
        distinct.setdefault(each.id, each)
    with within("timed"):
        named = [_timed(subject, shape) for shape in _shapes(arguments["timed"])]
    for each in named or workloads(subject, kind, Level.SMOKE, {}, {}):
        distinct[each.id] = replace(each, checked=each.id in distinct)
    return list(distinct.values())


def _shapes(given: Any) -> list[str]:
    return list(map(values.text, given if isinstance(given, list | tuple) else [given]))


def _timed(subject: GemmCandidate, shape: str) -> AnyCase:
    problem = subject.operation(*(extents := parse_extents(shape, "MxNxK")))
    if problem.is_too_large:
        raise BadInput(f"{shape} is past the limit of {MAX_ELEMENTS:,} elements a tensor")
    if (nearest := tuple(map(round_up, extents, subject.step))) != extents:
        raise BadInput(f"the function cannot take {shape}; try {spell_extents(nearest)}")
    return timed_case(subject, problem, Options(), Level.SMOKE)


def _whole(scalar: float) -> float:
    return math.copysign(math.ceil(abs(scalar)), scalar)


def _parameters(function: Callable[..., Any], scales: tuple[str, ...]) -> tuple[str, ...]:
    """Like fixtures: by name, and one with a default or a star may be unknown."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise BadInput("it has no signature; wrap it in a function that names a and b") from None
    named, valid = [], (*PARAMETERS, *scales)
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.name in valid and each.kind is not each.POSITIONAL_ONLY:
            named.append(each.name)
        elif each.name in valid:
            raise BadInput(f"`{each.name}` is passed by name; remove the `/` after it")
        elif each.default is each.empty:
            raise BadInput(
                f"unknown parameter `{each.name}`; rename it to one of {', '.join(valid)},"
                " or give it a default"
            )
    if not {"a", "b"} <= set(named):
        raise BadInput("the function must name its operands `a` and `b`")
    if not set(scales) <= set(named):
        raise BadInput("the function must name its operands' scales, `scale_a` and `scale_b`")
    if "beta" in named and "c" not in named:
        raise BadInput("`beta` scales `c`, so name that too; to work in place, copy c into d first")
    return tuple(named)


def _contract(arguments: Mapping[str, Any], kind: type[Gemm]) -> Contract:
    def given(name: str) -> Format | None:
        with within(name):
            return None if arguments.get(name) is None else values.format(str(arguments[name]))

    if (a := given("a")) is None:
        raise BadInput('the type of `a` is missing, as in a="f16" or a="nvfp4"')
    narrow = TF32, *_FLOATS, S8
    operands = BLOCK_SCALED if kind is BlockScaledGemm else narrow + (F64,) * (kind.sparsity == 1)
    pick_type(kind.operation, "a", a, operands)
    b = pick(f"{a} {kind.operation}", "b", given("b") or a, narrow if a in narrow else partners(a))
    where, integers = f"{a} by {b} {kind.operation}", (S32,) * (a == b == S8)
    outputs = (F64,) if a == F64 else (*integers, *_FLOATS)
    d = pick(where, "d", F32 if given("d") == TF32 else given("d"), outputs)
    c = pick(f"{where} into {d}", "c", given("c") or d, (d,) if d in (F64, S32) else _FLOATS)
    sums = (F64,) if a == F64 else (*integers, F32, F64, *(F16, BF16) * (S8 not in (a, b)))
    accumulator = PLAIN[pick(where, "accumulate", given("accumulate"), sums)]
    if a in FP8 and b in FP8 and given("accumulate") is None:
        accumulator = ADA_8  # like Hopper's, with a bound that covers both
    return Contract(a, b, c, d, accumulator, open_epilogue=True)


def _step(multiples: Any) -> MNK:
    with within("multiple_of"):
        if not isinstance(multiples, Mapping):
            raise BadInput(f'expected a dict such as {{"k": 8}}, and got {multiples!r}')
        table = {str(key): value for key, value in multiples.items()}
        steps = values.known_keys(table, dict.fromkeys(MNK._fields))
        return MNK(*(values.count(1, MAX_MULTIPLE)(steps.get(name, 1)) for name in MNK._fields))
