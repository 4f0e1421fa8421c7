"""The keys of `@candidate` under which a function that has failed a case passes it."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.checks.diagnosis.causes import passes
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.executors.executor import LaunchError, Skipped
from pytest_cutlass.numerics.formats import F32
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.subjects.candidate import AnyCandidate
from pytest_cutlass.subjects.subject import AnyCase

Keys = dict[str, Any]
_OF_PRECISION = Check.EXACT, Check.BOUND, Check.ACCUMULATOR, Check.ROUNDING
_MULTIPLES = 1, 2, 4, 8, 16, 32, 64, 128
_MOST_PRODUCTS, _MOST_ELEMENTS = 2**29, 2**19  # of a problem that is tried some 50 times more


def hint(case: AnyCase, check: str) -> str:
    """Empty if no key helps. Launches the function again to find out."""
    subject = cast(AnyCandidate, case.subject)
    if not subject.redeclare or not _is_small(case.problem):
        return ""
    if check in (Check.COMPLETES, Check.EXACT, Check.GUARDS):
        keys = _narrowest(subject, lambda it: _passes(case, Check.EXACT, it, the_least_too=True))
        if keys and _passes(case, Check.BOUND, keys) and not _passes(case, Check.EXACT, {}):
            return f"it passes with {_spell(keys)}; if that is a limit of the function, declare it"
    if check in _OF_PRECISION:
        for keys in _precisions(subject):
            if all(_passes(case, each, keys) for each in _OF_PRECISION):
                return f"it passes with {_spell(keys)}; if that precision is meant, declare it"
    return ""


def _narrowest(subject: AnyCandidate, suffice: Callable[[Keys], bool]) -> Keys:
    """From the most that can be declared, drop whatever the function does not need."""
    steps = zip(subject.operation.step_names(), subject.tiling.step, strict=True)
    own = {name.lower(): step for name, step in steps if name}
    most = {"contiguous": True, "multiple_of": {x: max(own[x], _MULTIPLES[-1]) for x in own}}
    keys: Keys = next(filter(suffice, (each | most for each in ({}, *subject.other_forms))), {})
    if not keys:
        return {}
    for name, step in own.items():
        less = (keys["multiple_of"] | {name: step * each} for each in _MULTIPLES)
        keys = next(filter(suffice, (keys | {"multiple_of": each} for each in less)), keys)
    keys["multiple_of"] = {name: step for name, step in keys["multiple_of"].items() if step > 1}
    for name in "contiguous", "multiple_of":
        if suffice(without := {key: value for key, value in keys.items() if key != name}):
            keys = without
    return keys


def _precisions(subject: AnyCandidate) -> Iterator[Keys]:
    formats = zip(
        subject.operation.operand_names, (subject.contract.a, subject.contract.b), strict=True
    )
    if as_tf32 := {name: "tf32" for name, format in formats if format == F32}:
        yield as_tf32
    yield {"accumulate": "f16"}


def _passes(case: AnyCase, check: str, keys: Keys, the_least_too: bool = False) -> bool:
    """The least problem has one step along each extent, and so is no multiple of a larger one."""
    try:
        subject = cast(AnyCandidate, case.subject).redeclared(keys)
    except BadInput:
        return False
    packed = replace(case.options, ld_pad=0)
    trials = [(case.problem, packed if subject.is_contiguous else case.options)]
    if the_least_too:
        least = subject.operation.drawn(subject.tiling, lambda count: 0)
        trials.append((least, replace(packed, ld_pad=int(not subject.is_contiguous))))
    try:
        for problem, options in trials:
            other = replace(case, subject=subject, problem=subject.fitted(problem), options=options)
            if not _is_small(other.problem):
                return False
            testbed = Testbed(other)
            if not passes(testbed, Sample.draw(other, check)) or testbed.damage():
                return False
    except (LaunchError, Skipped):
        return False
    return True


def _is_small(problem: Problem) -> bool:
    return problem.most_products <= _MOST_PRODUCTS and problem.most_elements <= _MOST_ELEMENTS


def _spell(keys: Keys) -> str:
    spelled = {name: "True" if it is True else json.dumps(it) for name, it in keys.items()}
    return ", ".join(f"{name}={text}" for name, text in spelled.items())
