"""pytest-benchmark's `--benchmark-compare-fail`, as a verdict on each timed case.

Its own gate raises after JUnit is written, and passes whatever it has no stored time for.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from pytest_benchmark.storage.file import FileStorage
from pytest_benchmark.utils import PercentageRegressionCheck

from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.plugin.benchmark import HISTORY_RUNS, wants_latest_key
from pytest_cutlass.report.wording import duration

REGRESSED = "regressed"
"""The key in `extra_info` of a time that failed the gate or the history."""


@dataclass
class _ForOthers:
    """One of pytest-benchmark's limits, left to judge only the benchmarks that are not ours."""

    limit: Any
    ours: set[str]

    def fails(self, current: Any, compared: Any) -> Any:
        return None if current.fullname in self.ours else self.limit.fails(current, compared)


class Gate:
    def __init__(self, config: pytest.Config) -> None:
        self._session = session = config._benchmarksession  # type: ignore[attr-defined]
        self._limits = session.compare_fail or []
        self._is_latest = config.stash.get(wants_latest_key, False)
        self._ours: set[str] = set()
        self._has_judged = False
        if self._limits and not (session.compared_mapping or session.save or session.autosave):
            raise pytest.UsageError(
                "--benchmark-compare-fail needs --benchmark-compare,"
                f" and a run in {session.storage}"
            )
        session.compare_fail = [_ForOthers(each, self._ours) for each in self._limits]

    def judge(self, benchmark: Any) -> list[Verdict]:
        """Judge a case that pytest-benchmark has just recorded."""
        id = benchmark.fullname
        self._ours.add(id)
        if not self._limits:
            return []
        if not (baseline := next(self._baselines(id, benchmark.extra_info["device"]), None)):
            reason = "--benchmark-compare found no stored time of it on this model of device"
            return [Verdict(id, Check.HISTORY, Outcome.INCONCLUSIVE, Finding(reason))]
        self._has_judged = True
        file, stored = baseline
        limit = next((each for each in self._limits if each.fails(benchmark, stored)), None)
        if limit is None:
            return [Verdict(id, Check.HISTORY, Outcome.PASSED)]
        benchmark.extra_info[REGRESSED] = True
        now, before = duration(benchmark[limit.field]), duration(stored[limit.field])
        finding = Finding(f"slower than --benchmark-compare-fail={_spelled(limit)} allows")
        finding = finding.noting("now", f"{now}, and {before} in {file}")
        finding = finding.noting("accept", "save a run without --benchmark-compare-fail")
        return [Verdict.of(id, Check.HISTORY, finding)]

    @property
    def is_idle(self) -> bool:
        """It has limits, and has held nothing to them: no case, and no other test's benchmark."""
        stored = {name for run in self._session.compared_mapping.values() for name in run}
        others = {each.fullname for each in self._session.benchmarks if each} - self._ours
        return bool(self._limits) and not self._has_judged and stored.isdisjoint(others)

    def _baselines(self, id: str, device: str) -> Iterator[tuple[Path, Any]]:
        """The latest first. A time that has failed is none, or it would fail only once."""
        for file, benchmarks in self._runs():
            found = benchmarks.get(id, {})
            facts = found.get("extra_info", {})
            if facts.get("device") == device and not (self._is_latest and facts.get(REGRESSED)):
                yield file, found["stats"]

    def _runs(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        storage = self._session.storage
        if not (self._is_latest and isinstance(storage, FileStorage)):
            yield from reversed(self._session.compared_mapping.items())
            return
        runs = [*storage.path.glob(HISTORY_RUNS)] or storage.query("[0-9]*_")  # type: ignore[no-untyped-call]
        for file in sorted(runs, key=lambda it: it.name, reverse=True):
            for name, run in storage.load(file):  # type: ignore[no-untyped-call]
                yield name, {each["fullname"]: each for each in run["benchmarks"]}


def gate_arguments(config: pytest.Config) -> list[str]:
    """For a rerun under the same gate."""
    option = config.option
    if not (limits := config.getoption("benchmark_compare_fail", None)):
        return []
    run = "" if config.stash.get(wants_latest_key, False) else f"={option.benchmark_compare}"
    gates = (f"--benchmark-compare-fail={_spelled(each)}" for each in limits)
    return [f"--benchmark-storage={option.benchmark_storage}", f"--benchmark-compare{run}", *gates]


def _spelled(limit: Any) -> str:
    unit = "%" if isinstance(limit, PercentageRegressionCheck) else ""
    return f"{limit.field}:{limit.threshold}{unit}"
