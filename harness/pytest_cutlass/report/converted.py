"""What `pytest-cutlass compress` did, in words."""

import re
from collections import Counter

import rich.filesize

from pytest_cutlass.ops.checkpoint import Converted


def describe(converted: Converted, target: str) -> list[str]:
    """List the converted matrices. Names that differ only in their numbers share a line."""
    count = len(converted.names)
    matrices = f"{count:,} {'matrix' if count == 1 else 'matrices'}"
    sizes = " to ".join(map(rich.filesize.decimal, converted.sizes))
    patterns = Counter(re.sub(r"\b\d+\b", "*", name) for name in converted.names)
    return [
        f"{target}: {matrices} {converted.action}; {sizes}",
        *(f"{alike:7,}  {pattern}" for pattern, alike in patterns.items()),
        *converted.remarks,
    ]
