"""Values from a registry or a declaration into typed ones. A key's annotation is its schema.

msgspec checks the type and any bounds. An annotation with a `Parsed` brings a reader of its own.
"""

import contextlib
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec

from pytest_cutlass.core.shapes import parse_extents
from pytest_cutlass.core.spelling import is_spelling, lookup
from pytest_cutlass.core.terms import BadInput

_EXPECTED = {bool: "true or false without quotes", str: "text in quotes"}


class Parsed(NamedTuple):
    parse: Callable[[Any], Any]


def between(least: int, most: int) -> msgspec.Meta:
    description = f"a whole number from {least} to {most:,}"
    return msgspec.Meta(ge=least, le=most, description=description)


_LARGEST_SCALAR, _LARGEST_SETTING = 2**20, 2**15
_SIZE = f"a number up to {_LARGEST_SCALAR:,} in size"
Scalar = Annotated[float, msgspec.Meta(ge=-_LARGEST_SCALAR, le=_LARGEST_SCALAR, description=_SIZE)]
Stride = Annotated[int, between(1, _LARGEST_SETTING)]
Batch = Annotated[int, between(1, 2**16 - 1)]


@cache
def schema(record: type) -> dict[str, Any]:
    """The annotation of each field."""
    return get_type_hints(record, include_extras=True)


def read(name: str, annotation: Any, value: Any) -> Any:
    """A tuple takes one value or a list. Raises `BadInput` with what it expected."""
    if get_origin(annotation) in (Union, UnionType):  # None stands for a key that is left out
        annotation = get_args(annotation)[0]
    kind, rule = get_args(annotation) if get_origin(annotation) is Annotated else (annotation, None)
    if isinstance(rule, Parsed):
        return rule.parse(value)
    if get_origin(kind) is tuple:
        return tuple(read(name, get_args(kind)[0], each) for each in as_list(value))
    if issubclass(kind, enum.StrEnum):
        return lookup(name, text(value), {each.value: each for each in kind})
    if kind is str:
        annotation = Annotated[str, msgspec.Meta(pattern=r"\S")]
    try:
        result = msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        expected = rule.description if rule else _EXPECTED[kind]
        raise BadInput(f"expected {expected}, and got {value!r}") from None
    return result.strip() if kind is str else result


def text(value: Any) -> str:
    return str(read("", str, value))


def count(least: int, most: int, value: Any) -> int:
    return int(read("", Annotated[int, between(least, most)], value))


def per_axis(least: int, rank: int) -> Parsed:
    """One number for every direction, or one for each, as in "HxW"."""

    def parse(value: Any) -> tuple[int, ...]:
        given = parse_extents(str(value), "N", "x".join("DHW"[-rank:]))
        return tuple(count(least, _LARGEST_SETTING, each) for each in given * (rank // len(given)))

    return Parsed(parse)


def extents(value: Any, *forms: str) -> tuple[int, ...]:
    if not isinstance(value, str):
        raise BadInput(f'write it as one string, "{forms[0]}"; a list gives alternatives')
    return parse_extents(value, *forms)


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Say where the bad input is."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None


def known_keys(table: Mapping[str, Any], valid: Iterable[str]) -> dict[str, Any]:
    """`table` under the keys' proper spellings."""
    names = {name: name for name in valid}
    result = {}
    for key, value in table.items():
        if (name := lookup("key", key, names)) in result:
            raise BadInput(f"`{name}` is given twice")
        result[name] = value
    return result


def refuse_foreign(owner: str, table: Iterable[str], keys: Mapping[str, Iterable[str]]) -> None:
    """`keys` has those of each operation. Another's key is no misspelling of `owner`'s."""
    for key in table:
        owners = [name for name, its in keys.items() if any(is_spelling(key, it) for it in its)]
        if owners and owner not in owners:
            raise BadInput(f"{owner} has no `{key}`; that is a key of {', '.join(owners)}")


def as_list(value: Any) -> list[Any]:
    if value in ([], ()):
        raise BadInput("an empty list would leave nothing to test")
    return list(value) if isinstance(value, list | tuple) else [value]
