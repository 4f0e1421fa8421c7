"""One task's checks, from a subject that is ready to verdicts that allow for known faults."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_cutlass.checks.search import search
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.terms import Level
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.registry.faults import Alias, KnownFault, apply_faults, covering
from pytest_cutlass.runner.stages import EACH_CASE, ONCE_A_KERNEL, CaseCheck, check_results
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.runner.worker import Worker
from pytest_cutlass.subjects.subject import AnyCase


@dataclass(frozen=True)
class Runner:
    faults: Sequence[KnownFault]
    version: str
    """CUTLASS's version."""
    level: Level

    def check(self, task: Task, worker: Worker, instead: CaseCheck | None = None) -> list[Verdict]:
        """With its stage's checks, unless another is given for each case."""
        verdicts, cases = [], [replace(case, subject=task.subject) for case in task.cases]
        if not instead and (once := ONCE_A_KERNEL.get(task.stage)):
            verdicts += worker.check_kernel(once, cases[0])
        if each_case := instead or EACH_CASE.get(task.stage, check_results):
            for case in cases:
                verdicts += self._check(task, each_case, case, worker)
        return self.with_faults(task, verdicts)

    def with_faults(self, task: Task, verdicts: Sequence[Verdict]) -> list[Verdict]:
        alias = _alias(task.kernel)
        first = {x.id: x.detail for x in reversed(verdicts) if x.outcome is Outcome.FAILED}
        return [
            apply_faults(each, self.faults, self.version, alias, first.get(each.id, ""))
            for each in verdicts
        ]

    def is_expected_not_to_compile(self, kernel: Kernel) -> bool:
        """Whether a known fault says that it does not compile."""
        return self._is_listed(kernel, kernel.id, Check.COMPILES)

    def _is_listed(self, kernel: Kernel | None, id: str, check: str) -> bool:
        return bool(covering(self.faults, id, check, self.version, _alias(kernel)))

    def _check(
        self, task: Task, check: CaseCheck, case: Case[Any, Any], worker: Worker
    ) -> list[Verdict]:
        if not case.problem.is_search:
            return worker.check_case(check, case)

        def run(drawn: AnyCase) -> list[Verdict]:
            if task.launches and self._is_listed(task.kernel, drawn.id, Check.COMPLETES):
                return []  # it would be left out, at the cost of a worker
            verdicts = worker.check_case(check, drawn)
            failures = self.with_faults(task, [v for v in verdicts if v.outcome is Outcome.FAILED])
            return [v for v in failures if v.outcome is Outcome.FAILED] if failures else verdicts

        return [search(case, self.level, run)]


def _alias(kernel: Kernel | None) -> Alias:
    return (kernel.id, kernel.alias) if kernel and kernel.alias else ("", "")
