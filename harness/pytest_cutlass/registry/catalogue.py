"""Every operation, from the families' folders, and the checks that their cases get."""

import importlib
from collections.abc import Mapping
from pathlib import Path

from pytest_cutlass import families
from pytest_cutlass.checks.generic import CHECKERS
from pytest_cutlass.core.terms import Family
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.families.operation import Operation

_FILES = sorted(Path(families.__file__).parent.glob("*/operations.py"))
_MODULES = [f"{families.__name__}.{file.parent.name}.operations" for file in _FILES]
_ALL = [each for module in _MODULES for each in importlib.import_module(module).OPERATIONS]
OPERATIONS: Mapping[str, Operation] = {
    each.problem.operation: each
    for each in sorted(_ALL, key=lambda it: [*map(list(Family).index, it.problem.families)])
}
"""By name, in the order of their families."""
_CHECKERS = *CHECKERS, *(checker for each in _ALL for checker in each.checkers)
CHECK_NAMES = tuple(dict.fromkeys(map(str, [*(each.name for each in _CHECKERS), *Check])))
