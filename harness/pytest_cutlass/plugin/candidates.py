"""Functions under `@candidate` as test items: one for each case."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import pytest

from pytest_cutlass.core.declaration import Declaration, declarations
from pytest_cutlass.core.terms import BadInput, Stage
from pytest_cutlass.plugin.outcome import RunningTask
from pytest_cutlass.plugin.state import claim_ids, session_of, task_key
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.subjects.candidate import AnyCandidate
from pytest_cutlass.subjects.function import Function, choices

_homes_key = pytest.StashKey[dict[tuple[str, Declaration], Path]]()


class CandidateItem(pytest.Item):
    line = 0

    def runtest(self) -> None:
        __tracebackhide__ = True
        RunningTask(self, self.stash[task_key]).check()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.line, self.name


def collect(parent: pytest.Collector, name: str, function: Callable[..., Any]) -> list[pytest.Item]:
    try:
        if not isinstance(parent, pytest.Module):
            raise BadInput("move it out of its class, to the top level of the module")
        chosen = choices(function, parent.obj)
        listed = [
            case
            for declaration in declarations(function)
            for id, choice in chosen.items()
            for where in [Function(parent.path, parent.obj.__name__, name, choice=id)]
            for case in candidate_cases(declaration, where, function, choice.values)
        ]
        subjects = {case.subject.id: cast(AnyCandidate, case.subject) for case in listed}
        if len({case.id for case in listed}) < len(listed):
            raise BadInput("it is declared twice with the same types and device")
        homes = parent.config.stash.setdefault(_homes_key, {})  # several modules may import it
        home = homes.setdefault((name, declarations(function)[0]), parent.path)
        claim_ids(parent.config, subjects, f"{os.path.relpath(home)}::{name}")
    except BadInput as error:
        raise parent.CollectError(f"@candidate {name}: {error}") from None
    code = getattr(inspect.unwrap(function), "__code__", None)
    line = code.co_firstlineno - 1 if code and Path(code.co_filename) == parent.path else 0
    session = session_of(parent.config)
    cases = session.selected(listed)
    tasks = [task for stage in Stage for task in session.tasks(stage, cases)]
    operations = {each.operation for each in subjects.values()}
    declared = [each for each in subjects.values() if each.executor.stage is not Stage.SIM]
    marks = [mark for mark in vars(function)["pytestmark"] if mark.name != "parametrize"]

    def label(task: Task) -> str:
        subject = cast(AnyCandidate, task.subject)
        text = task.id.removeprefix(f"{subject.id}/")
        parts = [subject.operation.operation] if len(operations) > 1 else []
        if len(declared) > len(chosen):
            parts.append(subject.variant)
        elif task.stage is Stage.SIM:
            parts.append(subject.target)
        prefix = "-".join(filter(None, [*parts, subject.function.choice]))
        return f"{prefix}/{text}" if prefix else text

    items: dict[pytest.Item, Task] = {}
    for task in tasks:
        if task.stage is not Stage.SPEED:
            title = f"{name}[{label(task)}]"
            # Given whole, so that pytest finds the label in it: `--lf` compares ids by their parts.
            item = CandidateItem.from_parent(parent, name=title, nodeid=f"{parent.nodeid}::{title}")
            item.line = line
            item.own_markers += marks
            item.keywords.update({mark.name: mark for mark in marks})
            items[item] = task
    if timed := [task for task in tasks if task.stage is Stage.SPEED]:
        made = _timed_items(parent, name, [f"speed-{label(task)}" for task in timed])
        items.update(zip(made, timed, strict=True))
    for each, task in items.items():
        each.stash[task_key] = task
        choice = chosen[cast(AnyCandidate, task.subject).function.choice]
        for marker in task.stage.value, *task.markers, *choice.marks:
            each.add_marker(marker)
    return list(items)


def _timed_items(parent: pytest.Module, name: str, labels: list[str]) -> list[pytest.Function]:
    """Only a test function can take the `benchmark` fixture, so pytest collects one as `name`."""

    @pytest.mark.parametrize("label", labels)
    def timed(label: str, request: pytest.FixtureRequest, benchmark: Any) -> None:
        __tracebackhide__ = True
        RunningTask(request.node, request.node.stash[task_key]).time(benchmark)

    vars(timed)["__test__"] = True
    make = parent.ihook.pytest_pycollect_makeitem
    items = cast(list[pytest.Function], make(collector=parent, name=name, obj=timed))
    for item in items:
        item.obj = timed  # pytest has taken the module's function of that name, and its marks
    return items
