"""Operand types by their names, and which of them go together."""

from collections.abc import Collection
from typing import Annotated, Any

from pytest_cutlass.core import values
from pytest_cutlass.core.spelling import lookup, pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import Parsed
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.formats import Format

_FLOATS = (formats.F32, formats.F16, formats.BF16)
_OUTPUTS = {
    formats.F64: (formats.F64,),
    formats.S8: (formats.S32, *_FLOATS),
    formats.TF32: (formats.F32,),
    **dict.fromkeys(formats.FP8, (*_FLOATS, *formats.FP8)),
    **dict.fromkeys(formats.BLOCK_SCALED, (*_FLOATS, formats.NVFP4, formats.MXFP4, *formats.FP8)),
}
_BY_NAME = formats.by_spelling(*formats.FORMATS)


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
    return next((group for group in (formats.FP8, formats.MX) if a in group), (a,))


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
    c = c or (formats.F16 if d.scale else d)
    return b, pick(f"{where} with a {d} output", "c", c, addends), d
