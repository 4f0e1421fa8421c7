"""Trends in words: a timed case's verdict, and the table of `pytest-cutlass history`."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_cutlass.core.measurements import State, Timing, Trend
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.report.files import FileKind, read_versioned
from pytest_cutlass.report.history import store
from pytest_cutlass.report.history.store import DeviceHistory
from pytest_cutlass.report.wording import counted, duration, moment, table

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 24
_OUTCOMES = {
    State.NO_BASELINE: Outcome.REPORTED,
    State.SLOWER: Outcome.FAILED,
    State.CANNOT_TELL: Outcome.INCONCLUSIVE,
}

Circumstances = Mapping[str, str]


def verdict(
    history: DeviceHistory, case: str, timing: Timing, trend: Trend, now: Circumstances, accept: str
) -> Verdict:
    """Word the trend of a run that is not yet stored. `accept` is the command that accepts it."""
    finding = Finding()
    if trend.state is State.CANNOT_TELL:
        finding = Finding(f"cannot tell whether it is slower: {trend.doubt}")
    elif trend.state is State.SLOWER:
        since = f"since {trend.since}, for {trend.runs_since} runs"
        when = since if trend.runs_since > 1 else "as of this run"
        times = f"{duration(timing.seconds)}, and {duration(timing.peer_seconds)} for {timing.peer}"
        finding = Finding(f"{trend.change:.1%} slower {when}")
        finding = finding.noting("now", f"{times}; noise explains up to {trend.limit:.1%}")
        finding = finding.noting("changed", _changes(history, case, trend, _with_peer(now, timing)))
        finding = finding.noting("accept", accept)
    measures = {} if trend.state is State.NO_BASELINE else {"change": trend.change}
    outcome = _OUTCOMES.get(trend.state, Outcome.PASSED)
    return Verdict(case, Check.HISTORY, outcome, finding, measures, trend=trend)


class Overview:
    """The trends of one device's cases whose ids match a glob in each of the lists."""

    def __init__(self, history: DeviceHistory, *lists: list[str]) -> None:
        def is_wanted(case: str) -> bool:
            return all(any(fnmatchcase(case.lower(), it.lower()) for it in each) for each in lists)

        cases = history.cases
        self.trends = {case: history.trend(case, len(cases)) for case in filter(is_wanted, cases)}
        self._history, self._vanished = history, history.vanished & self.trends.keys()

    def accept(self) -> list[str]:
        """Accept the slower, doubtful and vanished cases, and list them. Raises `BadInput`."""
        states = State.SLOWER, State.CANNOT_TELL
        cases = {case for case, it in self.trends.items() if it.state in states} - self._vanished
        if not (rows := list(map(self._row, sorted(cases | self._vanished)))):
            return [f"{self._history.folder.name}: nothing to accept"]
        self._history.accept(cases, self._vanished)
        return [f"{self._history.folder.name}: accepted", *table(rows)]

    @property
    def is_slower(self) -> bool:
        return any(trend.state is State.SLOWER for trend in self.trends.values())

    @property
    def harness_error(self) -> str:
        history = self._history
        lost = {file for case in self.trends for file in history.lost_for(case)}
        return store.why_no_verdict(lost if history.runs else history.lost)

    def lines(self) -> list[str]:
        """Return the table. Cases that need attention come last, next to the prompt."""
        history, order = self._history, list(State)
        if not history.runs:
            return [f"{history.folder.name}: no run can be read"]
        cases = sorted(self.trends, key=lambda case: order.index(self.trends[case].state))
        first, last = (moment([*history.runs][end]) for end in (0, -1))
        runs = counted(len(history.runs), "run")
        heading = f"{history.folder.name}: {runs}, {first} to {last} UTC"
        rows = [["case", "runs", "time", "trend", "change", "state"], *map(self._row, cases)]
        counts = Counter(trend.state.value for trend in self.trends.values())
        counts["vanished"] = len(self._vanished)
        total = ", ".join(f"{state}: {count:,}" for state, count in counts.items() if count)
        return [heading, "", *table(rows), "", *self._steps(), total]

    def _row(self, case: str) -> list[str]:
        trend, points = self.trends[case], self._history.series[case]
        state = f"{trend.state} since {trend.since}" if trend.since else trend.state
        if case in self._vanished:
            state += f"; vanished after {moment(points[-1].when)}"
        change = "" if trend.state is State.NO_BASELINE else f"{trend.change:+.1%}"
        time = duration(points[-1].timing.seconds)
        return [case, f"{len(points):,}", time, _sparkline(trend), change, state]

    def _steps(self) -> list[str]:
        history, steps = self._history, Counter[str]()
        for case, trend in self.trends.items():
            if trend.state is State.SLOWER:
                run = history.runs[history.series[case][-trend.runs_since].when]
                step = f"since {trend.since}, in {run.file.name}"
                if changes := _changes(history, case, trend):
                    step += f"; changed: {changes}"
                steps[step] += 1
        return [f"{count:,} slower {step}" for step, count in sorted(steps.items())]


def read_overviews(
    folder: Path, lists: list[list[str]], warn: Callable[[str], None]
) -> list[Overview]:
    """Read each device that has a matching case, and warn of damaged files. Raises `BadInput`."""
    if (folder := folder.expanduser()).is_file():
        read_versioned(folder, FileKind.RUN, object, store.FORMAT_VERSION)  # to say what else it is
        raise BadInput(f"{folder} is one run of a history; name its folder")
    histories = list(store.read_history(folder))
    for sentence in (each for device in histories for each in device.damaged):
        warn(sentence)
    if not any(each.runs or each.lost for each in histories):
        raise BadInput(f"{folder} holds no run; make one with --cutlass-history={folder}")
    overviews = [it for x in histories if (it := Overview(x, *lists)).trends or it.harness_error]
    if not overviews:
        wanted = " and ".join(map(" or ".join, lists)) or "*"
        raise BadInput(f"no case in {folder} matches {wanted}")
    return overviews


def _changes(history: DeviceHistory, case: str, trend: Trend, *new: Circumstances) -> str:
    """Say what differs between the first run of the step and the run before it."""
    points = history.series[case][-trend.runs_since - 1 :]
    runs = [_with_peer(history.runs[each.when].circumstances, each.timing) for each in points]
    before, after = [*runs, *new][-trend.runs_since - 1 :][:2]
    return "; ".join(
        f"{name} from {before[name]} to {after[name]}"
        for name in before
        if before[name] and after.get(name) and before[name] != after[name]
    )


def _with_peer(circumstances: Circumstances, timing: Timing) -> Circumstances:
    timed = {"peer": timing.peer_version, "driver": timing.driver, "card": timing.card}
    return {**circumstances, **timed}


def _sparkline(trend: Trend) -> str:
    """Draw the trend. The full height is at least four times the limit, so noise looks flat."""
    count = min(len(trend.points), _WIDTH)
    cuts = (len(trend.points) * index // count for index in range(count + 1))
    values = [statistics.median(trend.points[a:b]) for a, b in itertools.pairwise(cuts)]
    least = min(values)
    height = max(max(values) - least, 4 * trend.limit) or 1
    return "".join(_BARS[round((each - least) / height * (len(_BARS) - 1))] for each in values)
