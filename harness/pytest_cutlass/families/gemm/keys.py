"""The keys for scales, zero points, bias and activation, which registries and candidates share."""

from dataclasses import replace
from typing import Annotated, Any

import msgspec

from pytest_cutlass.core import values
from pytest_cutlass.core.shapes import spell_extents
from pytest_cutlass.core.spelling import lookup, pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.values import Parsed
from pytest_cutlass.emit.configure import MmaKeys
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BF16, E4M3, F16, F32, F64, S32, UE8M0, WHOLE, Format
from pytest_cutlass.numerics.types import parse_type

_LARGEST_BLOCK = 4096
_NAMED = {"tensor": (WHOLE, WHOLE), "row": (1, WHOLE), "column": (1, WHOLE)}
_WORDS = {name: name for name in _NAMED} | {"token": "row", "channel": "column"}
_SPELLINGS = {f"{per}{word}": name for per in ("", "per_") for word, name in _WORDS.items()}
_SCALE_TYPES = formats.by_spelling(F32, F16, BF16, E4M3, UE8M0) | {UE8M0.dtype_name: UE8M0}


def _granularity(line: str, form: str) -> Parsed:
    def parse(value: Any) -> str:
        if isinstance(value, str) and value.strip()[:1].isalpha():
            name = lookup("scale", value, _SPELLINGS)
            if name not in ("tensor", line):
                raise BadInput(f'a scale for each {name} would run along K; did you mean "{line}"?')
            return name
        sides = values.extents(value, form)
        return spell_extents(tuple(values.count(1, _LARGEST_BLOCK, each) for each in sides))

    return Parsed(parse)


def _parse_scale_type(value: Any) -> Format:
    return lookup("type of scales", str(value), _SCALE_TYPES)


def _parse_bias(value: Any) -> Format:
    if isinstance(value, bool):
        raise BadInput('give its type, such as "f32", or leave it out')
    return parse_type(str(value))


class ScaleKeys(MmaKeys, frozen=True):
    scale_a: Annotated[str, _granularity("row", "MxK")] = ""
    scale_b: Annotated[str, _granularity("column", "KxN")] = ""
    scale_type: Annotated[Format, Parsed(_parse_scale_type)] | None = None
    zero_a: bool = False
    zero_b: bool = False
    bias: Annotated[Format, Parsed(_parse_bias)] | None = None
    activation: Activation = Activation.NONE

    def __post_init__(self) -> None:
        """An integer output is the default for integer operands, and takes no scale."""
        if (self.scale_a or self.scale_b or self.activation.rounds) and self.a.is_integer:
            msgspec.structs.force_setattr(self, "d", self.d or F32)

    def block(self, operand: str) -> tuple[int, int] | None:
        """The lines of "a" or "b", and the stretch of K, that share a scale."""
        if not (text := getattr(self, f"scale_{operand}")) or text in _NAMED:
            return _NAMED.get(text)
        rows, columns = map(int, text.split("x"))
        return (rows, columns) if operand == "a" else (columns, rows)

    def applied_to(self, where: str, plain: Contract) -> Contract:
        """Raises `BadInput`."""
        a, b = self._scaled("a", plain.a), self._scaled("b", plain.b)
        scalings = bool(self.scale_a) + bool(self.scale_b)
        if self.scale_type and not scalings:
            raise BadInput("`scale_type` needs `scale_a` or `scale_b`")
        into = f"{where} into {plain.d}"
        if scalings and plain.d in (S32, F64):
            raise BadInput(f"{into} has no scales; give it a d such as bf16")
        if self.bias:
            pick(into, "bias", self.bias, [plain.d] if plain.d in (S32, F64) else [F32, F16, BF16])
        if plain.d == S32:
            pick(into, "activation", self.activation, [it for it in Activation if not it.rounds])
        accumulator = replace(plain.accumulator, scalings=scalings)
        return replace(
            plain, a=a, b=b, accumulator=accumulator, bias=self.bias, activation=self.activation
        )

    def _scaled(self, name: str, format: Format) -> Format:
        block, has_zeros = self.block(name), getattr(self, f"zero_{name}")
        if block and format.scale:
            raise BadInput(f"{format} has scales of its own; leave `scale_{name}` out")
        if has_zeros and not (block and format.is_integer):
            needed = f"`scale_{name}`" if format.is_integer else f"an integer {name}, not {format}"
            raise BadInput(f"`zero_{name}` needs {needed}")
        if not block:
            return format
        scale = self.scale_type or F32
        zero = S32 if name == "a" else scale
        if has_zeros and (zero == UE8M0 or zero.bits <= format.bits):
            raise BadInput(f"`zero_b` has the scales' type, and {scale} cannot hold a {format}")
        lines, vector = block
        scaled = replace(format, scale=scale, scale_lines=lines, scale_vector=vector)
        return replace(scaled, zero=zero) if has_zeros else scaled


SCALE_KEYS = ScaleKeys.__struct_fields__[len(MmaKeys.__struct_fields__) :]


class GemmKeys(ScaleKeys, frozen=True):
    shuffled: bool = False
    """The narrow one of two mixed operands is reordered beforehand, for wider loads."""
    pointer_array: bool = False
