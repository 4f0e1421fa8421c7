"""A `@candidate` declaration into validated cases."""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.declaration import Declaration
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import within
from pytest_cutlass.executors import EXECUTORS
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.contracts import declared_contract
from pytest_cutlass.registry.workloads import timed_case, workloads
from pytest_cutlass.subjects.candidate import Declared, Function, Signature
from pytest_cutlass.subjects.search_space import Search, SearchSpace, why_unsupported
from pytest_cutlass.subjects.subject import AnyCase, Capability

_OPERATIONS = {name: each for name, each in OPERATIONS.items() if each.signature}
_FLAGS = "contiguous", "deterministic", "capturable"
_COMMON = "c", "d", "device", "accumulate", "multiple_of", "timed", *_FLAGS
_KEYS = {
    name: (*each.problem.operand_names, *_COMMON, *each.signature.keys)
    for name, each in OPERATIONS.items()
    if each.signature
}
_PARAMETERS = "c", "d", "alpha", "beta"
_EXAMPLES = {
    "scale_a": 'scale_a="row"',
    "scale_b": 'scale_b="column"',
    "zero_a": "zero_a=True",
    "zero_b": "zero_b=True",
    "bias": 'bias="f32"',
}


def candidate_cases(
    declaration: Declaration, where: Function, function: Callable[..., Any]
) -> list[AnyCase | Search]:
    """Every case of every level. Raises `BadInput`."""
    operation = lookup("operation", str(declaration.operation), _OPERATIONS)
    kind, signature = cast(type[Product], operation.problem), cast(Signature, operation.signature)
    values.refuse_foreign(kind.operation, declaration.arguments, _KEYS)
    arguments = values.known_keys(declaration.arguments, _KEYS[kind.operation])
    executor = lookup("device", str(arguments["device"]), EXECUTORS)
    contract = declared_contract(arguments, kind, signature.types)
    declared = Declared(
        operation=kind,
        function=where,
        contract=contract,
        parameters=_parameters(function, kind, signature, contract),
        executor=executor,
        arguments=arguments,
    )
    if declared.flag("capturable") and not executor.is_gpu:
        raise BadInput('a CUDA graph needs device="cuda"; leave `capturable` out')
    promises = (Capability[x.upper()] for x in ("deterministic", "capturable") if declared.flag(x))
    capabilities = functools.reduce(operator.or_, promises, Capability(0))
    subject = signature.make(replace(declared, capabilities=capabilities))
    has_one_batch = "batch" in kind.settings and not subject.is_batched
    settings: dict[str, Any] = {"batch": 1} if has_one_batch else {}
    if "alpha" not in subject.parameters:
        settings["alpha"] = 1
    if "beta" not in subject.parameters:
        settings["beta"] = 0
    options: dict[str, Any] = {"ld_pad": 0} if declared.flag("contiguous") else {}

    def case(level: Level, edge: Edge) -> AnyCase:
        problem = subject.fitted(edge.problem)
        if subject.contract.epilogue.is_integer:
            problem = replace(problem, alpha=_whole(problem.alpha), beta=_whole(problem.beta))
        return replace(edge, problem=problem).under(settings, options).case(subject, level)

    huge = [case(Level.NIGHTLY, edge) for edge in [kind.huge(subject.tiling)] if edge]
    cases: list[AnyCase | Search] = [
        *(case(*each) for each in subject.default_shapes()),
        Case(subject, SearchSpace(kind, settings, options), level=Level.STANDARD),
        *(each for each in huge if not why_unsupported(each)),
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
    function: Callable[..., Any], kind: type[Product], signature: Signature, contract: Contract
) -> tuple[str, ...]:
    """Like fixtures: by name, and one with a default or a star may be unknown."""
    a, b = kind.operand_names
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        advice = f"wrap it in a function that names {a} and {b}"
        raise BadInput(f"it has no signature; {advice}") from None
    epilogue = _PARAMETERS if "alpha" in kind.settings else ()
    tensors = {
        "scale_a": contract.a.scale,
        "scale_b": contract.b.scale,
        "zero_a": contract.a.zero,
        "zero_b": contract.b.zero,
        "bias": contract.bias,
    }
    required = *signature.required, *filter(tensors.get, tensors)
    named, valid = [], (a, b, *epilogue, *required, *signature.parameters)
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.name in valid and each.kind is not each.POSITIONAL_ONLY:
            named.append(each.name)
        elif each.name in valid:
            raise BadInput(f"`{each.name}` is passed by name; remove the `/` after it")
        elif each.default is each.empty and each.name in tensors.keys() & signature.keys:
            raise BadInput(f"it names `{each.name}`, so declare that too: {_EXAMPLES[each.name]}")
        elif each.default is each.empty:
            raise BadInput(
                f"unknown parameter `{each.name}`; rename it to one of {', '.join(valid)},"
                " or give it a default"
            )
    if not {a, b} <= set(named):
        raise BadInput(f"the function must name its operands `{a}` and `{b}`")
    if missing := [f"`{name}`" for name in required if name not in named]:
        raise BadInput(f"the function must name {' and '.join(missing)}, or it cannot be right")
    if "beta" in named and "c" not in named:
        raise BadInput("`beta` scales `c`, so name that too; to work in place, copy c into d first")
    return tuple(named)
