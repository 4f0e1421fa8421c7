"""Which earlier tests a function's failure needs, since it may keep things from call to call."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Outcome, Verdict, noting_first_failure, overall
from pytest_cutlass.report.wording import counted
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.runner.worker import Worker
from pytest_cutlass.subjects.candidate import AnyCandidate
from pytest_cutlass.subjects.subject import Capability

_MOST_HALVINGS = 8  # each costs a new worker or two


class _Call(NamedTuple):
    worker: Worker
    task: Task
    check: Callable[[], list[Verdict]]

    def run(self) -> list[Verdict]:
        self.worker.calls.append(self)
        return self.check()

    def fails_after(self, earlier: list["_Call"]) -> bool:
        """In a new process."""
        self.worker.renew()
        *_, verdicts = (each.run() for each in (*earlier, self))
        return overall(verdicts) is Outcome.FAILED

    def fewest_of(self, earlier: list["_Call"]) -> list["_Call"]:
        for _ in range(_MOST_HALVINGS):
            middle = len(earlier) // 2
            halves = (earlier[:middle], earlier[middle:]) if middle else ()
            if not (enough := next(filter(self.fails_after, halves), None)):
                break
            earlier = enough
        return earlier


class EarlierCalls:
    def __init__(self) -> None:
        self.needed: dict[Task, list[Task]] = {}
        """For a failure that a new process may not repeat, the tests to run before it."""
        self._keeps_state: dict[tuple[object, str], bool] = {}
        """By file and function, as its first failure has shown."""

    def run(self, worker: Worker, task: Task, check: Callable[[], list[Verdict]]) -> list[Verdict]:
        is_function = Capability.FOREIGN in task.subject.capabilities
        if not is_function or task.stage is Stage.SPEED or worker.is_in_process:
            return check()
        earlier, call = [*worker.calls], _Call(worker, task, check)
        hangs, verdicts = worker.hangs.total(), call.run()
        if (
            overall(verdicts) is not Outcome.FAILED or worker.hangs.total() > hangs
        ):  # too slow to try
            return verdicts
        function = cast(AnyCandidate, task.subject).function
        reason = "as the function's first failure needed some"
        if (name := (function.file, function.name)) not in self._keeps_state:
            needs_them = bool(earlier) and not call.fails_after([]) and call.fails_after(earlier)
            self._keeps_state[name], reason = needs_them, "and it passes in a new process"
            earlier = call.fewest_of(earlier) if needs_them else []
        if not (earlier and self._keeps_state[name]):
            return verdicts
        self.needed[task] = [each.task for each in earlier]
        note = f"{counted(len(earlier), 'earlier test')}, {reason}"
        verdicts = [replace(each, finding=each.finding.without("hint")) for each in verdicts]
        return noting_first_failure(verdicts, "after", note)
