"""Has a case become slower, and since when? Decided from its own runs alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from pytest_cutlass.core.measurements import State, Timing, Trend
from pytest_cutlass.report.history.series import HELD, Runs, Series, median
from pytest_cutlass.report.wording import moment

MOST_POINTS = 120
_ALARMS_A_RUN = 1 / 60  # for all cases together
_LEAST_COMPARISONS = 200  # so that a few cases raise far fewer alarms than that
_CONFIRMED = 1 / 40  # at most this share of false alarms outlasts being measured again
_MOST_MEASUREMENTS = 3


@dataclass(frozen=True)
class Point:
    when: datetime
    timing: Timing


@dataclass(frozen=True)
class _Judgement:
    state: State
    baseline: Runs
    change: float = 0
    limit: float = 0
    step: int | None = None
    doubt: str = ""


def judge(
    points: Sequence[Point], comparisons: int, accepted: int = 0, *, measured_again: bool = True
) -> Trend:
    """Judge the last point, allowing for false alarms among `comparisons` cases.

    The baseline starts at `accepted`. With `measured_again`, `to_keep` chose the last point.
    """
    chance = _ALARMS_A_RUN / max(comparisons, _LEAST_COMPARISONS)
    series = Series([each.timing for each in points], chance, _CONFIRMED if measured_again else 1)
    found = _judge(series, np.arange(accepted, len(points)))
    first, step = max(len(points) - MOST_POINTS, 0), found.step
    changes = np.expm1(series.values[first:] - median(series.values[found.baseline]))
    return Trend(
        found.state,
        round(math.expm1(found.change), 4),
        round(math.expm1(min(found.limit, 10)), 4),
        tuple(changes.round(4).tolist()),
        moment(points[first].when),
        since="" if step is None else moment(points[step].when),
        step=None if step is None or step < first else step - first,
        runs_since=0 if step is None else len(points) - step,
        doubt=found.doubt,
    )


def to_keep(trends: Sequence[Trend]) -> int | None:
    """Return the index of the measurement that counts, or None if the case needs another one."""
    if len(trends) == _MOST_MEASUREMENTS:
        return sorted(range(len(trends)), key=lambda it: trends[it].points[-1])[len(trends) // 2]
    last = trends[-1]
    is_suspect = last.state in (State.SLOWER, State.CANNOT_TELL) and last.change > last.limit / 2
    return None if is_suspect and last.runs_since <= HELD else len(trends) - 1


def _judge(series: Series, runs: Runs) -> _Judgement:
    if len(runs) == 1:
        return _Judgement(State.NO_BASELINE, runs)
    levels, last = series.levels(runs), runs[-1:]
    *earlier, latest = levels if len(levels) > 1 else [runs[:-1], last]
    held = [earlier[0], *(each for each in earlier[1:] if len(each) >= HELD)]
    baseline = max(held, key=lambda it: series.change(it, latest) / series.limit(it, latest))
    change, limit = series.change(baseline, latest), series.limit(baseline, latest)
    now, error = series.change(baseline, last), series.error(baseline, last)
    as_measured = series.difference(baseline, last)
    if abs(change) > limit and as_measured / change > 1 / 2:
        since = latest
        for level in reversed(earlier):
            if series.change(baseline, level) * math.copysign(1, change) < series.floor:
                break
            since = level
        state = State.SLOWER if change > 0 else State.FASTER
        return _Judgement(state, baseline, change, limit, int(since[0]))
    limit = series.limit(baseline, last)
    if runs[0] < series.unsure_before:
        doubt = "the peer or the driver has changed, and noise or other clocks blur its own time"
    elif series.is_direct[-1] and now < limit < as_measured:
        doubt, now = "its peer has slowed down too, at the usual clocks", as_measured
    elif now > series.floor and series.wait_for_other_hosts(baseline, last):
        doubt = "it seems so, but it includes the host's time, and the machine may be another"
    elif now > max(series.floor, 3 * error):
        cause = "noise" if series.share_a_card(baseline, last) else "another card"
        doubt = f"it seems so, but not beyond what {cause} does to one of many cases"
    elif now + 2 * error > series.scale.resolution:
        doubt = f"the noise could hide a slowdown of {series.scale.resolution:.0%}"
    else:
        doubt = ""
    state = State.CANNOT_TELL if doubt else State.STEADY
    return _Judgement(state, baseline, now, limit, doubt=doubt)
