"""Extents: their arithmetic, and how they are written."""

import re
from typing import NamedTuple

from pytest_cutlass.core.terms import BadInput


class MNK(NamedTuple):
    m: int
    n: int
    k: int


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step


def parse_extents(text: str, *forms: str) -> tuple[int, ...]:
    """Read "128x64x32", with as many numbers as one of `forms` (such as "MxNxK") has."""
    parts = [part.strip() for part in re.split("[xX\N{MULTIPLICATION SIGN}]", text)]
    counts = [form.count("x") + 1 for form in forms]
    if len(parts) not in counts or not all(re.fullmatch("[0-9]{1,10}", part) for part in parts):
        raise BadInput(f"{text!r} is not of the form {' or '.join(forms)}, in whole numbers")
    return tuple(map(int, parts))


def spell_extents(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents))


def spell_setting(name: str, value: object) -> str:
    """As a part of an id, such as "batch3"."""
    text = spell_extents(value) if isinstance(value, tuple) else str(value).removesuffix(".0")
    return (name if value is True else name + text.lower()).replace("_", "")
