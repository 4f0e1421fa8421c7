"""Read names as people spell them, and name the nearest valid value when one is wrong."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from pytest_cutlass.core.terms import BadInput, Level

T = TypeVar("T")

_MOST_LISTED = 16


def is_spelling(text: str, name: str) -> bool:
    return _fold(text) == _fold(name)


def lookup(what: str, text: str, choices: Mapping[str, T]) -> T:
    """The choice that `text` names, whatever its case and separators."""
    for name, choice in choices.items():
        if is_spelling(text, name):
            return choice
    # Each choice is listed under its first name.
    names = {choice: name for name, choice in reversed(list(choices.items()))}
    listed = [name for name, choice in choices.items() if names[choice] == name]
    text = text[:100]
    closest = max(choices, key=lambda name: _likeness(text, name))
    hint = f"; did you mean {names[choices[closest]]}?" if _likeness(text, closest) > 0.5 else ""
    raise BadInput(f"unknown {what} {text!r}{hint} (valid: {', '.join(listed)})")


def pick(where: str, what: str, value: T | None, choices: Collection[T]) -> T:
    """`value` if it is among `choices`, and the first of them if it is None."""
    if value is None:
        return next(iter(choices))
    for choice in choices:
        if choice == value or (isinstance(value, str) and is_spelling(value, str(choice))):
            return choice
    nearest = min(choices, key=lambda choice: _distance(value, choice))
    advice = f"the nearest valid value is {_spell(nearest)}" if nearest != "" else "leave it out"
    if 1 < len(choices) <= _MOST_LISTED:
        advice += f" (valid: {', '.join(map(_spell, choices))})"
    raise BadInput(f"{where} cannot have {what} = {_spell(value)}; {advice}")


def parse_level(text: str) -> Level:
    return lookup("level", text, {level.name.lower(): level for level in Level})


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _fold(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.strip().lower().removeprefix("torch."))


def _spell(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def _distance(value: Any, choice: Any) -> float:
    if isinstance(value, int):
        return float(abs(value - choice))
    if isinstance(value, tuple):
        return sum(map(_distance, value, choice))
    return -_likeness(str(value)[:100], str(choice))


def _likeness(text: str, name: str) -> float:
    """About 0 to 1. A shared beginning counts extra, and so does being a part of the name."""
    text, name = _fold(text), _fold(name)
    shared = sum(name.startswith(text[: end + 1]) for end in range(len(text)))
    return difflib.SequenceMatcher(None, text, name).ratio() + shared / 50 + (text in name) / 5
