"""Operand types by their names, and which of them go together."""

from collections.abc import Collection
from typing import Annotated, Any

from pytest_cutlass.core import values
from pytest_cutlass.core.spelling import lookup, pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import Parsed
from pytest_cutlass.numerics.formats import (
    BF16,
    BLOCK_SCALED,
    F16,
    F32,
    F64,
    FORMATS,
    FP8,
    MX,
    MXFP4,
    NVFP4,
    S8,
    S32,
    TF32,
    Format,
)

_FLOATS = (F32, F16, BF16)
_OUTPUTS = {
    F64: (F64,),
    S8: (S32, *_FLOATS),
    TF32: (F32,),
    **dict.fromkeys(FP8, (*_FLOATS, *FP8)),
    **dict.fromkeys(BLOCK_SCALED, (*_FLOATS, NVFP4, MXFP4, *FP8)),
}
_BY_NAME = {name: each for each in FORMATS for name in (each.name, *each.spellings)}


def parse_type(value: Any) -> Format:
    return lookup("type", values.text(value), _BY_NAME)


Type = Annotated[Format, Parsed(parse_type)]


def pick_type(where: str, name: str, value: Format, choices: Collection[Format]) -> Format:
    """Like `pick`, but the nearest are those with the same elements."""
    if value.scale and not any(each.scale for each in choices):
        raise BadInput(f"{where} has no scales; {value} goes with blockscaled_gemm")
    return pick(where, name, value, [x for x in choices if x.element == value.element] or choices)


def partners(a: Format) -> tuple[Format, ...]:
    """The types that one instruction can multiply it by."""
    return next((group for group in (FP8, MX) if a in group), (a,))


def operand_types(
    operation: str,
    a: Format,
    b: Format | None,
    c: Format | None,
    d: Format | None,
    b_name: str = "b",
) -> tuple[Format, Format, Format]:
    """The types of b, c and d. By default b is like a, d like the accumulator, and c like d.

    c has no scales, so beside a block-scaled d it is f16.
    """
    where = f"{a} {operation}"
    b = pick(where, b_name, b or a, partners(a))
    outputs = _OUTPUTS.get(a, _FLOATS)
    d = pick(where, "d", d, outputs)
    addends = [each for each in outputs if each.is_integer == d.is_integer and not each.scale]
    return b, pick(f"{where} with a {d} output", "c", c or (F16 if d.scale else d), addends), d
