"""Every operation, from the families' folders, and the checks that their cases get."""

import importlib
from collections.abc import Mapping
from pathlib import Path

from pytest_cutlass import families
from pytest_cutlass.checks.generic import CHECKERS
from pytest_cutlass.core.terms import Family
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.families.operation import Operation

_FOLDERS = sorted(
    file.parent.name for file in Path(families.__file__).parent.glob("*/operations.py")
)
_ALL = [
    operation
    for folder in _FOLDERS
    for operation in importlib.import_module(f"{families.__name__}.{folder}.operations").OPERATIONS
]
OPERATIONS: Mapping[str, Operation] = {
    each.problem.operation: each
    for each in sorted(_ALL, key=lambda it: [*map(list(Family).index, it.problem.families)])
}
"""By name, in the order of their families."""
_CHECKERS = *CHECKERS, *(checker for each in _ALL for checker in each.checkers)
CHECK_NAMES = tuple(dict.fromkeys(map(str, [*(each.name for each in _CHECKERS), *Check])))
