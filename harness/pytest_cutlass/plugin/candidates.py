"""Functions under `@candidate` as test items: one for each case."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import pytest

from pytest_cutlass.checks.results import check_results
from pytest_cutlass.declaration import declarations
from pytest_cutlass.plugin.collection import suite_of, task_key
from pytest_cutlass.plugin.outcome import RunningTask
from pytest_cutlass.plugin.tasks import Task
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.subjects.candidate import Function, GemmCandidate
from pytest_cutlass.terms import BadInput, Stage


class CandidateItem(pytest.Item):
    line = 0

    def runtest(self) -> None:
        __tracebackhide__ = True
        RunningTask(self, self.stash[task_key]).check(each_case=check_results)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.line, self.name


def collect(parent: pytest.Collector, name: str, function: Callable[..., Any]) -> list[pytest.Item]:
    try:
        if not isinstance(parent, pytest.Module):
            raise BadInput("move it out of its class, to the top level of the module")
        marks = vars(function)["pytestmark"]
        if any(mark.name == "parametrize" for mark in marks):
            raise BadInput(
                "it cannot be parametrized; declare a `functools.partial` for each value"
            )
        where = Function(parent.path, parent.obj.__name__, name)
        listings = [candidate_cases(each, where, function) for each in declarations(function)]
        ids = [cases[0].subject.id for cases in listings]
        if len(set(ids)) < len(ids):
            raise BadInput("it is declared twice with the same types and device")
    except BadInput as error:
        raise parent.CollectError(f"@candidate {name}: {error}") from None
    code = getattr(inspect.unwrap(function), "__code__", None)
    line = code.co_firstlineno - 1 if code and Path(code.co_filename) == parent.path else 0
    items: list[pytest.Item] = []
    for case in suite_of(parent.config).selected(case for cases in listings for case in cases):
        subject = case.subject
        stage = Stage.CPU if subject.device == "cpu" else Stage.GPU
        label = case.id.removeprefix(f"{subject.id}/")
        if len(listings) > 1:
            label = f"{cast(GemmCandidate, subject).variant}/{label}"
        if len({each.operation for each in declarations(function)}) > 1:
            label = f"{cast(GemmCandidate, subject).operation.operation}-{label}"
        title = f"{name}[{label}]"
        # Given whole, so that pytest finds the label in it: `--lf` compares ids by their parts.
        item = CandidateItem.from_parent(parent, name=title, nodeid=f"{parent.nodeid}::{title}")
        item.line = line
        item.stash[task_key] = task = Task(case.id, stage, subject, [case])
        for marker in stage.value, *task.markers:
            item.add_marker(marker)
        item.own_markers += marks
        item.keywords.update({mark.name: mark for mark in marks})
        items.append(item)
    return items
