"""Operand types by their names, and which of them go together."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any

from pytest_cutlass.core import values
from pytest_cutlass.core.spelling import lookup, pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import Parsed
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.formats import Format

INT8 = formats.S8, formats.U8
NARROW_FLOATS = (*formats.FP8, formats.E3M2, formats.E2M3, formats.E2M1)
"""In the order of the C++ `NarrowFloat`."""
MXFP4_16 = replace(formats.MXFP4, name="mxfp4_16", spellings=(), scale_vector=16)
"""MX's scales, for blocks as short as NVFP4's."""
BLOCK_SCALED = (*formats.BLOCK_SCALED, MXFP4_16)
_FLOATS = (formats.F32, formats.F16, formats.BF16)
_OUTPUTS = {
    formats.F64: (formats.F64,),
    **dict.fromkeys(INT8, (formats.S32, *_FLOATS, *INT8)),
    formats.S4: (formats.S32,),
    formats.TF32: (formats.F32,),
    **dict.fromkeys(NARROW_FLOATS, (*_FLOATS, *formats.FP8)),
    **dict.fromkeys(BLOCK_SCALED, (*_FLOATS, *BLOCK_SCALED, *NARROW_FLOATS)),
}
_USUAL_MIXES = (*formats.FP8, *formats.MX)
_BY_NAME = formats.by_spelling(*formats.FORMATS, MXFP4_16)


def parse_type(value: Any) -> Format:
    return lookup("type", values.text(value), _BY_NAME)


Type = Annotated[Format, Parsed(parse_type)]


def pick_type(where: str, name: str, value: Format, choices: Collection[Format]) -> Format:
    """Like `pick`, but the nearest are those with the same elements."""
    if value.scale and not any(each.scale for each in choices):
        raise BadInput(f"{where} cannot have {name} = {value}, which goes with blockscaled_gemm")
    return pick(where, name, value, [x for x in choices if x.element == value.element] or choices)


def partners(a: Format, offered: Collection[Format] = _USUAL_MIXES) -> tuple[Format, ...]:
    """The types that one instruction can multiply it by, of those that a kernel is `offered`."""
    group = next((each for each in (NARROW_FLOATS, formats.MX) if a in each), (a,))
    return tuple(each for each in group if each in offered or each == a)


def operand_types(
    operation: str,
    a: Format,
    b: Format | None,
    c: Format | None,
    d: Format | None,
    b_name: str = "b",
    offered: Collection[Format] = _USUAL_MIXES,
) -> tuple[Format, Format, Format]:
    """The types of b, c and d. By default b is like a, d like the accumulator, and c like d.

    c has no scales and whole bytes, so beside any other d it is f16.
    """
    where = f"{a} {operation}"
    b = pick(where, b_name, b or a, partners(a, offered))
    outputs = _OUTPUTS.get(a, _FLOATS)
    d = pick(where, "d", d, outputs)
    plain = (each for each in outputs if each.bits >= 8 and not each.scale)
    addends = [each for each in plain if each.is_integer == d.is_integer]
    c = c or (d if d in addends else formats.F16)
    return b, pick(f"{where} with a {d} output", "c", c, addends), d
