"""A `@candidate` declaration into validated cases."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.arch import ARCHITECTURES, parse_target
from pytest_cutlass.core import values
from pytest_cutlass.core.declaration import Declaration
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.core.values import within
from pytest_cutlass.executors import EXECUTORS
from pytest_cutlass.executors.executor import Executor
from pytest_cutlass.executors.simulator.triton.executor import TritonSimulator
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.registry.candidate_cases import cases_of
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.contracts import declared_contract
from pytest_cutlass.registry.kernels import product
from pytest_cutlass.subjects.candidate import AnyCandidate, Declared, Signature
from pytest_cutlass.subjects.function import MAX_VARIANTS, Function
from pytest_cutlass.subjects.search_space import Search
from pytest_cutlass.subjects.subject import AnyCase, Capability

_OPERATIONS = {name: each for name, each in OPERATIONS.items() if each.signature}
_FLAGS = "contiguous", "in_place", "deterministic", "capturable"
_COMMON = "c", "d", "device", "accumulate", "multiple_of", "shapes", "timed", "simulate", *_FLAGS
_LISTS = (
    *("c", "d", "accumulate", "bias", "scale_type"),
    *("scale_a", "scale_b", "layout", "memory_format"),
)
"""With the operands' types, the keys in which a list gives alternatives."""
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
    declaration: Declaration,
    where: Function,
    function: Callable[..., Any],
    given: Collection[str] = (),
) -> list[AnyCase | Search]:
    """Of every level and each choice from its lists. A mark fills `given`. Raises `BadInput`."""
    operation = lookup("operation", str(declaration.operation), _OPERATIONS)
    kind, signature = cast(type[Product], operation.problem), cast(Signature, operation.signature)
    values.refuse_foreign(kind.operation, declaration.arguments, _KEYS)
    listed = values.known_keys(declaration.arguments, _KEYS[kind.operation])
    cases: list[AnyCase | Search] = []
    for arguments in _multiplied_out(listed, kind):
        contract = declared_contract(arguments, kind, signature.types)
        parameters = _parameters(function, kind, signature, contract, given)
        for executor in _executors(arguments):
            subject = _subject(kind.operation, where, parameters, executor, arguments, {})
            cases += cases_of(subject, arguments)
    return cases


def _executors(arguments: Mapping[str, Any]) -> list[Executor]:
    """That of its device, and then a simulated GPU for each target."""
    device = lookup("device", str(arguments["device"]), EXECUTORS)
    if arguments["simulate"] in ((), [], None):
        return [device]
    with within("simulate"):
        if not device.is_gpu:
            raise BadInput('it stands in for device="cuda", so leave `device` out')
        names = map(str, values.as_list(arguments["simulate"]))
        targets = dict.fromkeys(parse_target(each, architectures_only=True) for each in names)
    return [device, *(TritonSimulator.of(ARCHITECTURES[each]) for each in targets)]


def _multiplied_out(arguments: Mapping[str, Any], kind: type[Product]) -> Iterator[dict[str, Any]]:
    first, axes = kind.operand_names[0], {}
    for key in filter(arguments.__contains__, (*kind.operand_names, *_LISTS)):
        with within(key):
            axes[key] = values.as_list(arguments[key])
    if (count := math.prod(map(len, axes.values()))) > MAX_VARIANTS:
        raise BadInput(f"its lists multiply out to {count:,} variants; the limit is {MAX_VARIANTS}")
    for chosen in product(axes):
        alike = (key for key, value in chosen.items() if str(value) in ("a", first))
        yield {**arguments, **chosen, **dict.fromkeys(alike, chosen.get(first))}


def _subject(
    operation: str,
    where: Function,
    parameters: tuple[str, ...],
    executor: Executor,
    arguments: Mapping[str, Any],
    changes: Mapping[str, Any],
) -> AnyCandidate:
    record, arguments = _OPERATIONS[operation], {**arguments, **changes}
    kind, signature = cast(type[Product], record.problem), cast(Signature, record.signature)
    declared = Declared(
        operation=kind,
        function=where,
        contract=(contract := declared_contract(arguments, kind, signature.types)),
        parameters=parameters,
        executor=executor,
        arguments=arguments,
    )
    if declared.flag("capturable") and executor.target is Target.CPU:
        raise BadInput('a CUDA graph needs device="cuda"; leave `capturable` out')
    if declared.flag("in_place") and not {"c", "d", "beta"} <= set(parameters):
        raise BadInput("`in_place` passes one tensor as c and as d, so name `c`, `d` and `beta`")
    if declared.flag("in_place") and contract.c != contract.d:
        raise BadInput(f"`in_place` needs one type for c and d, not {contract.c} and {contract.d}")
    promises = (Capability[x.upper()] for x in ("deterministic", "capturable") if declared.flag(x))
    capabilities = functools.reduce(operator.or_, promises, Capability(0))
    subject = signature.make(replace(declared, capabilities=capabilities))
    redeclare = functools.partial(_subject, operation, where, parameters, executor, arguments)
    return replace(subject, redeclare=redeclare)


def _parameters(
    function: Callable[..., Any],
    kind: type[Product],
    signature: Signature,
    contract: Contract,
    given: Collection[str],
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
    named, valid = [], (a, b, *epilogue, *required, *signature.parameters, "out_dtype")
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    for name in given:
        if name in valid:
            advice = 'for types, list them as in d=["f16", "bf16"]'
            raise BadInput(f"the suite chooses `{name}`, so it cannot be parametrized; {advice}")
        if not takes_any and name not in (each.name for each in parameters):
            raise BadInput(f"`parametrize` names `{name}`, and the function does not")
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) or each.name in given:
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
                " give it a default, or parametrize it"
            )
    if not {a, b} <= set(named):
        raise BadInput(f"the function must name its operands `{a}` and `{b}`")
    if missing := [f"`{name}`" for name in required if name not in named]:
        raise BadInput(f"the function must name {' and '.join(missing)}, or it cannot be right")
    if "beta" in named and "c" not in named:
        raise BadInput("`beta` scales `c`, so name that too; with in_place=True it may be d")
    return tuple(named)
