"""Build the selected kernels, run each item's checks, and turn verdicts into pytest's outcomes."""

import shlex
from collections.abc import Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from pytest_cutlass.plugin.collection import suite_of, task_of
from pytest_cutlass.plugin.options import given_paths
from pytest_cutlass.records import BadInput, Level, Outcome, Verdict, overall

if TYPE_CHECKING:
    from pytest_cutlass.plugin.suite import CaseCheck, KernelCheck, Task

verdicts_key = pytest.StashKey[list[Verdict]]()


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """Compile before the first test: kernels build far faster together."""
    tasks = [task for task in map(task_of, getattr(session, "items", ())) if task]
    if tasks and not session.config.option.collectonly and not session.testsfailed:
        try:
            suite_of(session.config).build(
                task.kernel for task in tasks if task.kernel and not task.lacking_hardware
            )
        except BadInput as error:
            raise pytest.UsageError(error) from None
    return (yield)


@dataclass(frozen=True)
class RunningTask:
    item: pytest.Item
    task: "Task"

    def check(
        self, kernel: "KernelCheck | None" = None, each_case: "CaseCheck | None" = None
    ) -> None:
        """Run the checks in the worker, and end the test as their verdicts say."""
        __tracebackhide__ = True
        from pytest_cutlass.reporting import explain

        verdicts = suite_of(self.item.config).run(self.task, kernel, each_case)
        self.item.stash[verdicts_key] = verdicts
        self.item.user_properties += explain.properties(verdicts)
        outcome = overall(verdicts)
        if outcome is Outcome.FAILED:
            pytest.fail(explain.failure(verdicts, self._rerun_command()), pytrace=False)
        if outcome is Outcome.KNOWN_FAULT:
            pytest.xfail(explain.reason(verdicts))
        if outcome is not Outcome.PASSED:
            pytest.skip(explain.reason(verdicts))

    def _rerun_command(self) -> str:
        config, path = self.item.config, self.item.path
        if path.parent.parent == config.invocation_params.dir:  # in the checkout
            words = ["pytest", f"cases/{path.name}::{self.item.name}"]
        else:
            words = ["pytest", "--pyargs", f"pytest_cutlass.cases.{path.stem}::{self.item.name}"]
        words += [f"{name}={path}" for name, path in given_paths(config).items()]
        if config.option.cutlass_level is Level.NIGHTLY:
            words += ["--cutlass-level", "nightly"]
        return shlex.join([*words, "--cutlass-seed", str(config.option.cutlass_seed)])


@pytest.fixture
def cutlass_task(request: pytest.FixtureRequest) -> RunningTask:
    """The kernel or case behind one of pytest-cutlass's own tests."""
    return RunningTask(request.node, request.param)
