"""Which operand types go together."""

from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, FP8, S8, S32, TF32, Format
from pytest_cutlass.operations.product import Product
from pytest_cutlass.spelling import pick

_FLOATS = (F32, F16, BF16)
_OUTPUTS = {
    F64: (F64,),
    S8: (S32, *_FLOATS),
    TF32: (F32,),
    **dict.fromkeys(FP8, (*_FLOATS, *FP8)),
}


def operand_types(
    operation: type[Product], a: Format, b: Format | None, c: Format | None, d: Format | None
) -> tuple[Format, Format, Format]:
    """The types of b, c and d. By default b is like a, d like the accumulator, and c like d."""
    where = f"{a} {operation.operation}"
    b = pick(where, operation.operand_names[1], b or a, FP8 if a in FP8 else [a])
    outputs = _OUTPUTS.get(a, _FLOATS)
    d = pick(where, "d", d, outputs)
    addends = [each for each in outputs if each.is_integer == d.is_integer]
    return b, pick(f"{where} with a {d} output", "c", c or d, addends), d
