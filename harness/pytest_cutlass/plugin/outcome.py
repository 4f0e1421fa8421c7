"""One test's checks, and their verdicts as pytest's outcome."""

import os
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from pytest_cutlass.core.terms import Level, Stage
from pytest_cutlass.core.verdicts import Outcome, Result, Verdict, as_utf8, overall
from pytest_cutlass.plugin.gate import gate_arguments
from pytest_cutlass.plugin.options import DEFAULT_TIMEOUT, given_paths
from pytest_cutlass.plugin.speed import speed_key
from pytest_cutlass.plugin.state import session_of, task_key, task_of
from pytest_cutlass.plugin.xdist import rank_of
from pytest_cutlass.report import explain
from pytest_cutlass.runner.session import Session
from pytest_cutlass.runner.stages import CaseCheck, check_results
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.subjects.subject import Capability

if TYPE_CHECKING:
    from pytest_benchmark.fixture import BenchmarkFixture

_verdicts_key = pytest.StashKey[list[Verdict]]()


@dataclass(frozen=True)
class RunningTask:
    item: pytest.Item
    task: Task

    @property
    def session(self) -> Session:
        return session_of(self.item.config)

    def check(self, each_case: CaseCheck | None = None) -> None:
        """Run its stage's checks or the given one, and end the test as the verdicts say."""
        __tracebackhide__ = True
        self._conclude(self.session.run(self.task, each_case))

    def time(self, benchmark: "BenchmarkFixture", check: CaseCheck = check_results) -> None:
        __tracebackhide__ = True
        self._conclude(self.item.config.stash[speed_key].run(self.task, benchmark, check))

    def result(self, report: pytest.TestReport) -> Result:
        verdicts = self.item.stash.get(_verdicts_key, [])
        if not verdicts and report.skipped:  # by a mark or a fixture
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "not run"
            reason = reason.removeprefix("Skipped: ")
            verdicts = [Verdict.skipped(self.task.id, reason)]
        return self.task.result(verdicts, self._rerun_command() if report.failed else "")

    def _conclude(self, verdicts: list[Verdict]) -> None:
        __tracebackhide__ = True
        self.item.stash[_verdicts_key] = verdicts
        self.item.user_properties += explain.properties(verdicts)
        outcome = overall(verdicts)
        if outcome is Outcome.FAILED:
            pytest.fail(explain.failure(verdicts, self._rerun_command()), pytrace=False)
        if outcome is Outcome.KNOWN_FAULT:
            pytest.xfail(explain.reason(verdicts))
        if outcome is not Outcome.PASSED:
            pytest.skip(explain.reason(verdicts))

    def _earlier_items(self) -> list[pytest.Item]:
        """The tests after which it has failed, if it passes without them."""
        if not (tasks := self.session.earlier.needed.get(self.task)):
            return []
        items = {task_of(each): each for each in self.item.session.items}
        return [items[task] for task in tasks]

    def _rerun_command(self) -> str:
        config, path = self.item.config, self.item.path
        paths = given_paths(config)
        if task_key in self.item.stash and Capability.FOREIGN in self.task.subject.capabilities:
            paths.pop("--cutlass-cases", None)  # it would ask for the registry's tests
            earlier = self._earlier_items()
            words = ["pytest", *map(_as_argument, [*earlier, self.item])]
            if earlier and rank_of(config).run:  # `addopts` would part them again
                words.append("-n0")
            if config.option.importmode != "prepend":
                words.append(f"--import-mode={config.option.importmode}")
        elif path.parent.parent == config.invocation_params.dir:  # in the checkout
            words = ["pytest", f"cases/{path.name}::{self.item.name}"]
        else:
            words = ["pytest", "--pyargs", f"pytest_cutlass.cases.{path.stem}::{self.item.name}"]
        words += [f"{name}={each}" for name, given in paths.items() for each in given]
        if config.option.cutlass_kernels and self.task.kernel:
            words += ["--cutlass-kernels", self.task.kernel.id]
        if config.option.cutlass_level is Level.NIGHTLY:
            words += ["--cutlass-level", "nightly"]
        if self.task.stage is Stage.SPEED:
            words += "--cutlass-speed", *gate_arguments(config)
        if self.task.stage is Stage.SIM:  # so that it also reruns on a machine with that GPU
            words += "--cutlass-simulate", "always"
        if config.option.cutlass_build_for:
            words.append(f"--cutlass-build-for=sm{config.option.cutlass_build_for}")
        if config.option.cutlass_soak is not None:
            words += ["--cutlass-soak", str(config.option.cutlass_soak)]
        if config.option.runxfail:
            words.append("--runxfail")
        if config.option.cutlass_sanitizer:
            words += ["--cutlass-sanitizer", config.option.cutlass_sanitizer]
        if config.option.cutlass_timeout != DEFAULT_TIMEOUT:
            words += ["--cutlass-timeout", f"{config.option.cutlass_timeout:g}"]
        return as_utf8(shlex.join([*words, "--cutlass-seed", str(config.option.cutlass_seed)]))


def _as_argument(item: pytest.Item) -> str:
    return f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{item.name}"
