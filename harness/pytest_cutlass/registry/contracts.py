"""The arithmetic that a `@candidate` declaration promises."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_cutlass.arch.accumulators import ADA_8
from pytest_cutlass.core import values
from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.core.values import within
from pytest_cutlass.families.gemm.keys import SCALE_KEYS, ScaleKeys
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.bounds import PLAIN, Accumulator, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, FP8, S8, S32, TF32, U8, Format
from pytest_cutlass.numerics.types import parse_type, partners, pick_type
from pytest_cutlass.oracle.product import Product

_FLOATS = F32, F16, BF16, *FP8
_MIXING = TF32, *_FLOATS, S8, U8


def declared_contract(
    arguments: Mapping[str, Any], kind: type[Product], types: Sequence[Format]
) -> Contract:
    """`types` are those that the first operand may have. Raises `BadInput`."""

    def given(name: str) -> Format | None:
        with within(name):
            return None if arguments.get(name) is None else parse_type(str(arguments[name]))

    first, second = kind.operand_names
    if (a := given(first)) is None:
        example = "nvfp4" if types[0].scale else "f16"
        raise BadInput(f'the type of `{first}` is missing, as in {first}="{example}"')
    if a in (formats.S4, formats.U4):
        raise BadInput(f"{a} is for the weights: make it `{second}`, beside a wider `{first}`")
    pick_type(kind.operation, first, a, [it for it in types if it != F64 or kind.sparsity == 1])
    b = pick(f"{a} {kind.operation}", second, given(second) or a, _partners(a, kind))
    keys, where = _scale_keys(arguments, a), f"{a} by {b} {kind.operation}"
    integers = [S32] if a.is_integer and b.is_integer else []
    is_scaled = keys.scale_a or keys.scale_b or keys.activation.rounds
    # Scaled integers may as well be multiplied as floats, so only `accumulate` asks for more.
    floats = (F32, F64) if a.is_integer or b.is_integer else (F32, F64, F16, BF16)
    sums = (*floats, *integers) if is_scaled else (*integers, *floats)
    outputs = (*_FLOATS, *integers) if is_scaled else (*integers, *_FLOATS)
    if a == F64:
        outputs = sums = (F64,)
    elif not a.scale:
        outputs = *outputs, S8, U8
    d = pick(where, "d", F32 if given("d") == TF32 else given("d"), outputs)
    addends = (d,) if d in (F64, S32) else (*_FLOATS, d)
    c = pick(f"{where} into {d}", "c", given("c") or d, dict.fromkeys(addends))
    accumulator = PLAIN[pick(where, "accumulate", given("accumulate"), sums)]
    if a in FP8 and (b in FP8 or b.bits < 8) and given("accumulate") is None:
        accumulator = _fp8_sums(keys) if b in FP8 else ADA_8
    plain = Contract(a, b, c, d, accumulator, open_epilogue=True)
    return keys.applied_to(where, plain)


def _partners(a: Format, kind: type[Product]) -> Sequence[Format]:
    if a not in _MIXING:
        return partners(a)
    if kind.operand_names != Product.operand_names:  # only a matrix has a packed form
        return _MIXING
    scaled = () if a.is_integer else (formats.NVFP4, formats.MXFP4)
    return *_MIXING, formats.S4, formats.U4, *scaled


def _scale_keys(arguments: Mapping[str, Any], a: Format) -> ScaleKeys:
    read, schema = {}, values.schema(ScaleKeys)
    for key in SCALE_KEYS:
        if (value := arguments.get(key)) is not None:
            with within(key):
                read[key] = values.read(key, schema[key], value)
    return ScaleKeys(Target.CUDA, a, **read)


def _fp8_sums(keys: ScaleKeys) -> Accumulator:
    """Like Hopper's, with a bound that covers Ada's. Each block's sum is scaled in fp32."""
    length = min((block[1] for block in map(keys.block, "ab") if block), default=formats.WHOLE)
    return ADA_8 if length == formats.WHOLE else replace(ADA_8, chain=ceil_div(length, ADA_8.block))
