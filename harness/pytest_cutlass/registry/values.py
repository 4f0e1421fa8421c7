"""TOML values into typed ones. Each reader raises `BadInput` with what it expected."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, TypeVar

from pytest_cutlass.core.shapes import MNK, parse_extents
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.numerics.formats import FORMATS, Format
from pytest_cutlass.oracle.fused_gemm import Pad

T = TypeVar("T")
Reader = Callable[[Any], Any]

_MAX_SCALAR = 2**20
_FORMATS = {name: each for each in FORMATS for name in (each.name, *each.spellings)}


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where the bad input is."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def known_keys(table: Mapping[str, Any], valid: Mapping[str, Any]) -> dict[str, Any]:
    """`table` under the keys' proper spellings."""
    names = {name: name for name in valid}
    result = {}
    for key, value in table.items():
        if (name := lookup("key", key, names)) in result:
            raise BadInput(f"`{name}` is given twice")
        result[name] = value
    return result


def as_list(value: Any) -> list[Any]:
    if value == []:
        raise BadInput("an empty list would leave nothing to test")
    return value if isinstance(value, list) else [value]


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise BadInput(f"expected text in quotes, and got {value!r}")
    return value.strip()


def one_of(what: str, choices: Mapping[str, T]) -> Callable[[Any], T]:
    return lambda value: lookup(what, text(value), choices)


def member(what: str, choices: type[StrEnum]) -> Reader:
    return one_of(what, {each.value: each for each in choices})


def format(value: Any) -> Format:
    return lookup("type", text(value), _FORMATS)


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"expected true or false without quotes, and got {value!r}")
    return value


def count(least: int, most: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if type(value) is not int or not least <= value <= most:
            raise BadInput(f"expected a whole number from {least} to {most:,}, and got {value!r}")
        return value

    return read


def scalar(value: Any) -> float:
    if type(value) not in (int, float) or not abs(value) <= _MAX_SCALAR:
        raise BadInput(f"expected a number up to {_MAX_SCALAR:,} in size, and got {value!r}")
    return float(value)


def _extents(value: Any, *forms: str) -> tuple[int, ...]:
    if not isinstance(value, str):
        raise BadInput(f'write it as one string, "{forms[0]}"; a list gives alternatives')
    return parse_extents(value, *forms)


def tile(value: Any) -> MNK:
    return MNK(*_extents(value, "MxNxK"))


def cluster(value: Any) -> tuple[int, int]:
    m, n, *k = _extents(value, "MxN", "MxNx1")
    if k not in ([], [1]):
        raise BadInput(f"clusters do not span K; did you mean {m}x{n}?")
    return m, n


def pad(value: Any) -> Pad:
    sides = parse_extents(str(value), "N", "LEFTxRIGHTxTOPxBOTTOM")
    return Pad(*sides * (len(Pad._fields) // len(sides)))


def per_axis(least: int, rank: int) -> Reader:
    """One number for every direction, or one for each, as in "HxW". Of rank 0, just a number."""
    if not rank:
        return count(least, 2**15)

    def read(value: Any) -> tuple[int, ...]:
        extents = parse_extents(str(value), "N", "x".join("DHW"[-rank:]))
        return tuple(map(count(least, 2**15), extents * (rank // len(extents))))

    return read
