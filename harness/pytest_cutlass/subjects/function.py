"""A user's function as a worker finds it, and the values that `pytest.mark.parametrize` gives it.

Such a value need not pickle, so the worker reads the marks again, and is told only an id.
"""

import enum
import importlib.util
import inspect
import itertools
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pytest_cutlass.core.shapes import spell_extents
from pytest_cutlass.core.terms import BadInput

MAX_VARIANTS = 1000
"""Of one function under its marks, and of one declaration under its lists."""


@dataclass(frozen=True)
class Function:
    file: Path
    module: str
    name: str
    choice: str = field(default="", kw_only=True)
    """The id of one of its `choices`."""

    @cache  # noqa: B019 (a worker keeps its candidates for good)
    def load(self) -> Callable[..., Any]:
        module = self._import()
        function: Callable[..., Any] = getattr(module, self.name)
        if not self.choice:
            return function
        if not (chosen := choices(function, module).get(self.choice)):
            raise LookupError(
                f"the worker finds no {self.choice}; parametrize alike in each process"
            )
        return partial(function, **chosen.values)

    def _import(self) -> ModuleType:
        module = sys.modules.get(self.module)
        if module is None or Path(module.__file__ or "") != self.file:
            if "." in self.module:  # under --import-mode=importlib, its package is not on the path
                sys.path += map(str, self.file.parents[self.module.count(".") :][:1])
            spec = importlib.util.spec_from_file_location(self.module, self.file)
            assert spec is not None and spec.loader is not None  # noqa: PT018
            module = sys.modules[self.module] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[self.module]
                raise
        return module


class Choice(NamedTuple):
    values: Mapping[str, Any]
    marks: tuple[Any, ...] = ()
    """Those of its `pytest.param`s."""


@cache  # a mark may hold a generator
def choices(function: Callable[..., Any], module: ModuleType) -> Mapping[str, Choice]:
    """By id; with no mark, one without values. Raises `BadInput`."""
    shared = getattr(module, "pytestmark", [])
    marks = *vars(function)["pytestmark"], *(shared if isinstance(shared, list) else [shared])
    axes = [[*_rows(*it.args, **it.kwargs)] for it in marks if it.name == "parametrize"]
    if (count := math.prod(map(len, axes))) > MAX_VARIANTS:
        raise BadInput(f"`parametrize` gives {count:,} sets of values; the limit is {MAX_VARIANTS}")
    found: dict[str, Choice] = {}
    for rows in itertools.product(*axes):
        if (id := "-".join(id for id, _ in rows)).lower() in map(str.lower, found):
            raise BadInput(f"two of its parameters' values have the id {id}; give them `ids=`")
        values = {name: value for _, each in rows for name, value in each.values.items()}
        found[id] = Choice(values, tuple(mark for _, each in rows for mark in each.marks))
    return found


def _rows(
    argnames: Any, argvalues: Any, indirect: Any = False, ids: Any = None, scope: Any = None
) -> Iterator[tuple[str, Choice]]:
    """The arguments are those of the mark."""
    import pytest

    if indirect:
        raise BadInput("a worker has no fixtures, so `parametrize` cannot be indirect")
    is_text = isinstance(argnames, str)
    names = re.findall(r"\w+", argnames) if is_text else list(argnames)
    if not (rows := list(argvalues)):
        raise BadInput(f"`parametrize` has no values for `{names[0]}`, so nothing would be tested")
    listed = iter(() if callable(ids) else ids or ())
    for index, row in enumerate(rows):
        if not isinstance(row, type(pytest.param())):
            is_one = (is_text and len(names) == 1) or not isinstance(row, tuple | list)
            row = pytest.param(row) if is_one else pytest.param(*row)
        if len(row.values) != len(names):
            raise BadInput(f"`parametrize` names {', '.join(names)}, and gives {row.values}")
        values, given = dict(zip(names, row.values, strict=True)), next(listed, None)
        parts = (
            str((callable(ids) and ids(value)) or f"{name}{_spell(value, index)}")
            for name, value in values.items()
        )
        id = str(row.id or given or "-".join(parts))
        yield re.sub(r"[^\w.+-]", "_", id), Choice(values, tuple(row.marks))


def _spell(value: Any, index: int) -> str:
    """To follow its parameter's name. It must be the same in every process."""
    if isinstance(value, enum.Enum) or inspect.isroutine(value) or inspect.isclass(value):
        name = value.name if isinstance(value, enum.Enum) else value.__name__
        return f"_{name}" if name.isidentifier() else str(index)
    if isinstance(value, tuple | list) and all(isinstance(each, int) for each in value):
        return spell_extents(tuple(value))
    if isinstance(value, str | int | float | None) or type(value).__name__ == "dtype":
        return re.sub(r"^(?=\D)(torch\.)?", "_", str(value))
    return str(index)
