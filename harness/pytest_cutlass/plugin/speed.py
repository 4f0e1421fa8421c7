"""`--cutlass-speed` and `--cutlass-history`: timed cases into pytest-benchmark and the history."""

import itertools
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from pytest_cutlass.core.measurements import Timing
from pytest_cutlass.core.terms import BadInput, Stage
from pytest_cutlass.core.verdicts import WRONG, Check, Finding, Outcome, Verdict, overall
from pytest_cutlass.executors import EXECUTORS
from pytest_cutlass.plugin.evidence import evidence_key
from pytest_cutlass.plugin.gate import REGRESSED, Gate
from pytest_cutlass.plugin.state import session_of, task_of
from pytest_cutlass.report.history import trends
from pytest_cutlass.report.history.steps import to_keep
from pytest_cutlass.report.history.store import DeviceHistory, device_folder, why_no_verdict
from pytest_cutlass.runner.stages import CaseCheck
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.toolchain.store import writable_folder

_WHOLE = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED

speed_key = pytest.StashKey["Speed"]()


class Playback:
    """A clock that only samples advance: they were taken in the worker, and often on a GPU."""

    def __init__(self) -> None:
        self._now = 0.0

    def device_time(self) -> float:
        return self._now

    def play(self, benchmark: BenchmarkFixture, samples: Sequence[float]) -> None:
        durations, self._now = itertools.cycle(samples), 0.0

        def advance() -> None:
            self._now += next(durations)

        benchmark.pedantic(advance, rounds=len(samples))  # type: ignore[no-untyped-call]


class Speed:
    """Registered only if cases are to be timed."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder: Path | None = config.option.cutlass_history
        self._playback = Playback()
        self._histories: dict[str, DeviceHistory] = {}
        self._benchmarks: dict[str, dict[str, Any]] = {}
        """By device and case."""
        self._excused: set[str] = set()
        """Deselected, or wrong: not timed, and yet not vanished."""
        self._count = 0
        self._errors: dict[str, None] = {}
        self._gate: Gate | None = None
        if skip_reason := _why_unavailable(config):
            raise pytest.UsageError(f"the speed stage {skip_reason}")
        if self._folder:
            try:
                writable_folder("--cutlass-history", self._folder)
            except BadInput as error:
                raise pytest.UsageError(error) from None

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._excused.update(task.id for task in map(_timed_task, items) if task)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        self._gate = Gate(self._config)
        for item in filter(_timed_task, session.items):
            item.add_marker(pytest.mark.benchmark(timer=self._playback.device_time))
            item.add_marker(pytest.mark.filterwarnings("ignore:Benchmark fixture was not used"))
            self._count += 1

    def run(self, task: Task, benchmark: BenchmarkFixture, check: CaseCheck) -> list[Verdict]:
        """The worker times the case only if its answers are right."""
        session = session_of(self._config)
        earlier = session.outcomes.get(task.id)
        if earlier in WRONG:
            self._excused.add(task.id)
            return [Verdict(task.id, Check.SPEED, Outcome.SKIPPED, Finding("its result is wrong"))]
        brief = replace(task, cases=[replace(case, checked=False) for case in task.cases])
        tries: list[list[Verdict]] = []
        while True:
            verdicts = session.run(brief if earlier or tries else task, check)
            if overall(verdicts) in WRONG:
                self._excused.add(task.id)
                return [each for each in verdicts if not each.timing]
            if (timing := next((each.timing for each in verdicts if each.timing), None)) is None:
                return verdicts
            tries.append(verdicts + self._judge(task.id, timing))
            found = [each.trend for each in itertools.chain(*tries) if each.trend]
            if (kept := to_keep(found) if found else 0) is not None:
                break
            session.worker.renew(spawns=True)  # some noise lasts as long as a process does
        timing, samples = next((each.timing, each.samples) for each in tries[kept] if each.timing)
        self._record(task, benchmark, timing, samples)
        if overall(tries[kept]) is Outcome.FAILED:
            benchmark.extra_info[REGRESSED] = True
        assert self._gate is not None
        return tries[kept] + self._gate.judge(benchmark.stats)

    def _judge(self, case: str, timing: Timing) -> list[Verdict]:
        if self._folder is None:
            return []
        history = self._history(timing.device)
        trend = history.trend(case, self._count, timing)
        if cause := why_no_verdict(history.lost_for(case, is_new=True)):
            self._errors[cause] = None
        accept = shlex.join(["pytest-cutlass", "history", str(self._folder), "--accept", case])
        return [trends.verdict(history, case, timing, trend, self._circumstances, accept)]

    def _history(self, device: str) -> DeviceHistory:
        assert self._folder is not None
        if device not in self._histories:
            self._histories[device] = DeviceHistory.read(device_folder(self._folder, device))
        return self._histories[device]

    @property
    def _circumstances(self) -> dict[str, str]:
        setup = msgspec.structs.asdict(session_of(self._config).setup)
        return {name: value for name, value in setup.items() if name not in ("level", "seed")}

    def _record(
        self, task: Task, benchmark: BenchmarkFixture, timing: Timing, samples: Sequence[float]
    ) -> None:
        benchmark.group = task.id.partition("/")[2].removesuffix("-dataparallel")
        benchmark.name = benchmark.fullname = benchmark.param = task.id
        benchmark.params = None
        benchmark.extra_info = msgspec.to_builtins(timing)
        self._playback.play(benchmark, samples)
        self._benchmarks.setdefault(timing.device, {})[task.id] = benchmark.stats

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        machine_info.update(self._circumstances)

    @pytest.hookimpl(tryfirst=True)  # before the report is written
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (evidence := self._config.stash.get(evidence_key, None)):
            return
        is_whole = session.exitstatus in _WHOLE and not session.shouldfail
        if is_whole and self._gate and self._gate.is_idle:
            self._errors["--benchmark-compare-fail: no time was compared with a stored one"] = None
        for cause in self._errors:
            evidence.fail(session, cause)
        if self._folder is None:
            return
        for device in filter(None, (each.identity.model for each in EXECUTORS.values())):
            history, benchmarks = self._history(device), self._benchmarks.get(device, {})
            evidence.notes += history.damaged
            vanished = sorted({*history.cases} - {*benchmarks, *self._excused}) if is_whole else []
            evidence.vanished += vanished
            try:
                if benchmarks:
                    history.add(self._as_json(list(benchmarks.values())), vanished)
            except OSError as error:
                evidence.fail(session, f"cannot write to {history.folder}: {error.strerror}")

    def _as_json(self, benchmarks: list[Any]) -> Any:
        config, hook = self._config, self._config.hook
        machine = hook.pytest_benchmark_generate_machine_info(config=config)
        hook.pytest_benchmark_update_machine_info(config=config, machine_info=machine)
        run = hook.pytest_benchmark_generate_json(
            config=config,
            benchmarks=benchmarks,
            include_data=False,
            machine_info=machine,
            commit_info=hook.pytest_benchmark_generate_commit_info(config=config),
        )
        return msgspec.to_builtins(run, enc_hook=str)


def _timed_task(item: pytest.Item) -> Task | None:
    task = task_of(item)
    return task if task and task.stage is Stage.SPEED else None


def _why_unavailable(config: pytest.Config) -> str:
    option = config.option
    # At either sign, pytest-benchmark turns itself off.
    if config.getoption("dist", "no") != "no" or os.getenv("PYTEST_XDIST_WORKER"):
        return "cannot share the machine with xdist; time in a run of its own, without -n or --dist"
    if option.cutlass_sanitizer:
        return "would time the sanitizer; leave --cutlass-sanitizer out"
    if not hasattr(option, "benchmark_disable"):
        return "needs the pytest-benchmark plugin, which is turned off"
    if option.benchmark_disable and not option.benchmark_enable:
        return "records nothing under --benchmark-disable; add --benchmark-enable"
    return ""
