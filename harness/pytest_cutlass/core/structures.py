"""Shorthands for ctypes structures."""

import ctypes
from functools import cache
from typing import Any


def fields(**names: str) -> list[tuple[str, Any]]:
    """From the names of ctypes, in order: `fields(void_p="a b", int="m")`."""
    return [(x, getattr(ctypes, f"c_{kind}")) for kind, each in names.items() for x in each.split()]


@cache
def derived(template: str, base: type, *more: tuple[str, Any]) -> type[ctypes.Structure]:
    """Mirrors a C++ template that adds those fields to its base class."""
    members = {"_fields_": (("base", base), *more), "__module__": __name__}
    return type(template, (ctypes.Structure,), members)
