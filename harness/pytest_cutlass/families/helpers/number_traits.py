"""CUTLASS's number traits against what the C++ standard asks of each format. Needs no GPU."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from pytest_cutlass.core.cases import StandaloneCase
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.verdicts import Check, Finding, Verdict
from pytest_cutlass.families.helpers.library import Trait, number_traits
from pytest_cutlass.numerics.formats import FORMATS, UE4M3, UE8M0, Format

TRAITS = (
    *("is_signed", "is_integer", "is_exact", "has_infinity", "has_quiet_NaN", "has_negative_zero"),
    *("digits", "max", "lowest", "min", "denorm_min", "epsilon", "round_error"),
    *("infinity", "quiet_NaN"),
)
_FLOATS = {each.name: each for each in (*FORMATS, UE4M3, UE8M0) if not each.is_integer}


def check_trait(name: str, case: StandaloneCase) -> list[Verdict]:
    with watched(Check.TRAITS):
        traits = number_traits(case.subject.binary)
    return judge_traits(case.id, (each for each in traits if each.name == name))


def judge_traits(id: str, traits: Iterable[Trait]) -> list[Verdict]:
    """A verdict for each trait that has a right value."""
    verdicts = []
    for trait in traits:
        if trait.name in (right := right_traits(trait.type)):
            own_id = f"{id}-{trait.type}-{trait.scope}"
            verdicts.append(Verdict.of(own_id, Check.TRAITS, _examine(trait, right)))
    return verdicts


def _examine(trait: Trait, right: Mapping[str, float]) -> Finding | None:
    name, type, scope, value = trait
    expected = right[name]
    if value == expected or (math.isnan(value) and math.isnan(expected)):
        return None
    found, wanted = (
        str(bool(each)).lower() if isinstance(expected, bool) else f"{each:.10g}"
        for each in (value, expected)
    )
    asked = f"{name}<{type}>" if scope == "cutlass" else f"numeric_limits<{type}>::{name}"
    likely = ""
    if name == "digits" and value == expected - 1 and not right["is_integer"]:
        likely = "it leaves out the implicit bit"
    if name == "min" and value == right.get("denorm_min"):
        likely = "it is the least subnormal, and not the least normal"
    return Finding(f"{scope}::{asked} = {found}, expected {wanted}", likely=likely)


def right_traits(type: str) -> dict[str, float]:
    """Without those that the standard calls meaningless for the type."""
    if type in _FLOATS:
        return _of_float(_FLOATS[type])
    is_signed, bits = {"s": True, "u": False}[type[0]], int(type[1:])
    digits = bits - is_signed
    return {
        **dict.fromkeys(("has_infinity", "has_quiet_NaN", "has_negative_zero"), False),
        **dict.fromkeys(("is_integer", "is_exact"), True),
        **dict.fromkeys(("lowest", "min"), -(2**digits) if is_signed else 0),
        "is_signed": is_signed,
        "digits": digits,
        "max": 2**digits - 1,
    }


def _of_float(format: Format) -> dict[str, float]:
    is_signed, digits = format not in (UE4M3, UE8M0), format.precision
    epsilon = 2.0 ** (1 - digits)
    unit = epsilon * 2.0 ** (format.top_exponent - 1)
    largest = format.largest // unit * unit  # tf32 has float32's range, and fewer digits
    least_unsigned = format.least_normal if format.rounds_up else 0.0
    traits = {
        "is_signed": is_signed,
        "is_integer": False,
        "is_exact": False,
        "has_infinity": bool(np.isinf(format.non_finite).any()),
        "has_quiet_NaN": bool(np.isnan(format.non_finite).any()),
        "has_negative_zero": is_signed,
        "digits": digits,
        "max": largest,
        "lowest": -largest if is_signed else least_unsigned,
        "min": format.least_normal,
        "denorm_min": format.least_normal * epsilon,
        "epsilon": epsilon,
    }
    if traits["has_infinity"]:
        traits["infinity"] = math.inf
    if traits["has_quiet_NaN"]:
        traits["quiet_NaN"] = math.nan
    if not format.rounds_up:
        traits["round_error"] = 0.5
    return traits
