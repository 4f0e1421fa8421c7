"""A `@candidate` declaration into validated cases."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.arch.accumulators import ADA_8
from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.declaration import Declaration
from pytest_cutlass.core.spelling import lookup, pick
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import within
from pytest_cutlass.executors import EXECUTORS
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.numerics.types import parse_type, partners, pick_type
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.workloads import timed_case, workloads
from pytest_cutlass.subjects.candidate import Declared, Function, Signature
from pytest_cutlass.subjects.search_space import Search, SearchSpace
from pytest_cutlass.subjects.subject import AnyCase, Capability

_OPERATIONS = {name: each for name, each in OPERATIONS.items() if each.signature}
_FLOATS = formats.F32, formats.F16, formats.BF16, *formats.FP8
_FLAGS = "contiguous", "deterministic", "capturable"
_KEYS = "c", "d", "device", "accumulate", "multiple_of", "timed", *_FLAGS
_PARAMETERS = "c", "d", "alpha", "beta"


def candidate_cases(
    declaration: Declaration, where: Function, function: Callable[..., Any]
) -> list[AnyCase | Search]:
    """Every case of every level. Raises `BadInput`."""
    operation = lookup("operation", str(declaration.operation), _OPERATIONS)
    kind, signature = cast(type[Product], operation.problem), cast(Signature, operation.signature)
    keys = *kind.operand_names, *_KEYS, *signature.keys
    arguments = values.known_keys(declaration.arguments, keys)
    for flag in _FLAGS:
        if not isinstance(arguments[flag], bool):
            raise BadInput(f"`{flag}` is True or False, and not {arguments[flag]!r}")
    executor = lookup("device", str(arguments["device"]), EXECUTORS)
    if arguments["capturable"] and not executor.is_gpu:
        raise BadInput('a CUDA graph needs device="cuda"; leave `capturable` out')
    promises = (Capability[x.upper()] for x in ("deterministic", "capturable") if arguments[x])
    declared = Declared(
        operation=kind,
        function=where,
        contract=_contract(arguments, kind, bool(signature.scales)),
        parameters=_parameters(function, kind, signature),
        executor=executor,
        capabilities=functools.reduce(operator.or_, promises, Capability(0)),
        arguments=arguments,
    )
    subject = signature.make(declared)
    settings: dict[str, Any] = {"batch": 1} if "batch" in kind.settings else {}
    if "alpha" not in subject.parameters:
        settings["alpha"] = 1
    if "beta" not in subject.parameters:
        settings["beta"] = 0
    options: dict[str, Any] = {"ld_pad": 0} if arguments["contiguous"] else {}

    def case(level: Level, edge: Edge) -> AnyCase:
        problem = subject.fitted(edge.problem)
        if subject.contract.epilogue.is_integer:
            problem = replace(problem, alpha=_whole(problem.alpha), beta=_whole(problem.beta))
        return replace(edge, problem=problem).under(settings, options).case(subject, level)

    cases: list[AnyCase | Search] = [
        *(case(*each) for each in subject.default_shapes()),
        Case(subject, SearchSpace(kind, settings, options), level=Level.STANDARD),
        *(case(Level.NIGHTLY, huge) for huge in [kind.huge(subject.tiling)] if huge),
    ]
    distinct: dict[str, AnyCase | Search] = {}
    for each in cases:
        distinct.setdefault(each.id, each)
    timed = arguments["timed"]
    with within("timed"):
        shapes = values.read("timed", tuple[str, ...], timed) if timed not in ((), []) else ()
        problems = map(subject.timed_problem, shapes)
        named = [timed_case(subject, each, Options(), Level.SMOKE) for each in problems]
    usual = workloads(subject, kind, Level.SMOKE, {}, {})
    for each in named or (replace(it, problem=subject.fitted(it.problem)) for it in usual):
        distinct[each.id] = replace(each, checked=each.id in distinct)
    return list(distinct.values())


def _whole(scalar: float) -> float:
    return math.copysign(math.ceil(abs(scalar)), scalar)


def _parameters(
    function: Callable[..., Any], kind: type[Product], signature: Signature
) -> tuple[str, ...]:
    """Like fixtures: by name, and one with a default or a star may be unknown."""
    a, b = kind.operand_names
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        advice = f"wrap it in a function that names {a} and {b}"
        raise BadInput(f"it has no signature; {advice}") from None
    epilogue = _PARAMETERS if "alpha" in kind.settings else ()
    named, valid = [], (a, b, *epilogue, *signature.scales, *signature.parameters)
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
    if not {a, b} <= set(named):
        raise BadInput(f"the function must name its operands `{a}` and `{b}`")
    if not set(signature.scales) <= set(named):
        raise BadInput("the function must name its operands' scales, `scale_a` and `scale_b`")
    if "beta" in named and "c" not in named:
        raise BadInput("`beta` scales `c`, so name that too; to work in place, copy c into d first")
    return tuple(named)


def _contract(arguments: Mapping[str, Any], kind: type[Product], has_scales: bool) -> Contract:
    def given(name: str) -> Format | None:
        with within(name):
            return None if arguments.get(name) is None else parse_type(str(arguments[name]))

    first, second = kind.operand_names
    if (a := given(first)) is None:
        example = "nvfp4" if has_scales else "f16"
        raise BadInput(f'the type of `{first}` is missing, as in {first}="{example}"')
    s8, s32, f32, f64 = formats.S8, formats.S32, formats.F32, formats.F64
    narrow = formats.TF32, *_FLOATS, s8
    plain = narrow if kind.sparsity > 1 else (*narrow, f64)
    pick_type(kind.operation, first, a, formats.BLOCK_SCALED if has_scales else plain)
    others = narrow if a in narrow else partners(a)
    b = pick(f"{a} {kind.operation}", second, given(second) or a, others)
    where, integers = f"{a} by {b} {kind.operation}", [s32] if a == b == s8 else []
    outputs = (f64,) if a == f64 else (*integers, *_FLOATS)
    d = pick(where, "d", f32 if given("d") == formats.TF32 else given("d"), outputs)
    c = pick(f"{where} into {d}", "c", given("c") or d, (d,) if d in (f64, s32) else _FLOATS)
    floats = (f32, f64) if s8 in (a, b) else (f32, f64, formats.F16, formats.BF16)
    sums = (f64,) if a == f64 else (*integers, *floats)
    accumulator = PLAIN[pick(where, "accumulate", given("accumulate"), sums)]
    if a in formats.FP8 and b in formats.FP8 and given("accumulate") is None:
        accumulator = ADA_8  # like Hopper's, with a bound that covers both
    return Contract(a, b, c, d, accumulator, open_epilogue=True)
