"""The fields of ctypes structures."""

import ctypes
from typing import Any


def fields(**names: str) -> list[tuple[str, Any]]:
    """From the names of ctypes, in order: `fields(void_p="a b", int="m")`."""
    return [(x, getattr(ctypes, f"c_{kind}")) for kind, each in names.items() for x in each.split()]
