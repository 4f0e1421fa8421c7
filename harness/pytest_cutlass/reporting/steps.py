"""Has a case become slower? Decided from its series alone; docs/speed.md gives the method.

Times are logarithms throughout, so a difference is a relative change.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from pytest_cutlass.measurements import State, Timing, Trend

Floats = NDArray[np.float64]
Runs = NDArray[np.intp]
"""Indices into a series, in order."""

MOST_POINTS = 120
_ALARMS_A_RUN = 1 / 60  # for all cases together
_LEAST_COMPARISONS = 200  # so that a few cases raise far fewer alarms than that
_SUSPECTS = 1 / 10  # at most this share of unchanged cases is measured again
_HELD = 3  # runs, before a faster level is the one to keep up
_GUESSED_RUNS = 2  # the weight of `Scale.noise` against a case's own
_FREEDOM = 8, 14  # of Student's t: the least, and a cap that allows for heavy tails
_NORMAL_MAD = 0.6745
_NOISE_AT_USUAL_CLOCKS = 0.005  # of a case's own time, until it has shown its own
_PREFERENCE = 1.5  # the own time may be this much noisier than the ratio, and still be used


@dataclass(frozen=True)
class Scale:
    noise: float
    """Of the ratio from run to run, until a case has shown its own."""
    drift: float
    """The same for the case's own time."""
    least: float
    """No smaller change fails, however certain it is."""
    resolution: float
    """A pass rules out a slowdown this large."""


GPU = Scale(noise=0.01, drift=0.02, least=0.0125, resolution=0.05)
CPU = Scale(noise=0.04, drift=0.08, least=0.1, resolution=0.25)


@dataclass(frozen=True)
class Point:
    when: datetime
    timing: Timing


def judge(
    series: Sequence[Point], comparisons: int, accepted: int = 0, *, measured_again: bool = True
) -> Trend:
    """Of the last point, as one of that many cases. Points before `accepted` are no baseline.

    With `measured_again`, a point that `is_suspect` gave way to a second measurement.
    """
    chance = _ALARMS_A_RUN / max(comparisons, _LEAST_COMPARISONS)
    return _Series(series, chance, _SUSPECTS if measured_again else 1).trend(accepted)


def is_suspect(trend: Trend) -> bool:
    return trend.state in (State.SLOWER, State.CANNOT_TELL) and trend.change > trend.limit / 2


def spell(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%d %H:%M}"


class _Series:
    def __init__(self, points: Sequence[Point], chance: float, suspects: float) -> None:
        timings = [each.timing for each in points]
        self._points, self._scale = points, GPU if timings[-1].driver else CPU
        self._own, ratio = np.log([(each.seconds, each.ratio) for each in timings]).T
        numbers: dict[tuple[str, ...], int] = {}
        settings = ((each.peer, each.peer_version, each.driver) for each in timings)
        self._setting = np.array([numbers.setdefault(each, len(numbers)) for each in settings])
        past = np.flatnonzero(np.diff(self._setting[:-1]) == 0)
        freedom = min(_FREEDOM[0] + len(past), _FREEDOM[1])
        self._sigmas, self._sigmas_of_latest = -stdtrit(freedom, [chance, chance / suspects])
        noise = _noise(np.diff(ratio)[past], self._scale.noise)
        errors = np.array([each.error for each in timings])

        # First as if only the ratios could be compared.
        self._values, self._weights = ratio, np.maximum(errors, noise) ** -2.0
        self._witness = self._own, _noise(np.diff(self._own)[past], self._scale.drift)
        """A second series, with its noise, that must bear a change out."""
        self._floor = self._least_change(noise)
        usual = _at_usual_clocks(timings)
        own_noise = _noise(np.diff(self._own[:-1][usual[:-1]]), _NOISE_AT_USUAL_CLOCKS)
        self._is_direct = usual & (own_noise < _PREFERENCE * noise)
        """The runs whose own time can be compared as it is: there the peer only adds noise."""
        self._unsure_before = 0
        """The first run under a new setting, if a slowdown might have come with it unseen."""
        for number in range(1, len(numbers)):
            self._join(number)
        if self._is_direct.any():
            peer = _median((self._own - ratio)[self._is_direct])
            self._values = np.where(self._is_direct, self._own, ratio + peer)
            self._weights[self._is_direct] = np.maximum(errors, own_noise)[self._is_direct] ** -2.0
        if self._is_direct[-1]:
            self._witness, self._floor = (ratio, noise), self._least_change(own_noise)

    def trend(self, accepted: int) -> Trend:
        runs = np.arange(accepted, len(self._values))
        if len(runs) == 1:
            return self._trend(State.NO_BASELINE, runs, 0, 0)
        levels = self._levels(runs)
        *earlier, latest = levels if len(levels) > 1 else [runs[:-1], runs[-1:]]
        held = [earlier[0], *(each for each in earlier[1:] if len(each) >= _HELD)]
        baseline = max(held, key=lambda it: self._change(it, latest) / self._limit(it, latest))
        change, limit = self._change(baseline, latest), self._limit(baseline, latest)
        now, error = self._change(baseline, runs[-1:]), self._error(baseline, runs[-1:])
        if abs(change) > limit and now / change > 1 / 2:
            since = latest
            for level in reversed(earlier):
                if self._change(baseline, level) * math.copysign(1, change) < self._floor:
                    break
                since = level
            state = State.SLOWER if change > 0 else State.FASTER
            return self._trend(state, baseline, change, limit, int(since[0]))
        if accepted < self._unsure_before:
            doubt = "the peer or the driver has changed, and its own time is too noisy to go by"
        elif now > max(self._floor, 3 * error):
            doubt = "it seems so, but not beyond what noise does to one of many cases"
        elif now + 2 * error > self._scale.resolution:
            doubt = f"the noise could hide a slowdown of {self._scale.resolution:.0%}"
        else:
            doubt = ""
        state = State.CANNOT_TELL if doubt else State.STEADY
        return self._trend(state, baseline, now, self._limit(baseline, runs[-1:]), doubt=doubt)

    def _join(self, setting: int) -> None:
        """Ratios under two settings cannot be compared, so the step between is the own time's."""
        runs = np.flatnonzero(self._setting == setting)
        before = np.flatnonzero(self._setting[: runs[0]] == self._setting[runs[0] - 1])
        old, new = (each[self._is_direct[each]] for each in (before, runs))
        if len(old) and len(new):
            self._values[runs] += _difference(self._own - self._values, old, new)
            self._unsure_before = 0
            return
        old, new = self._levels(before)[-1], self._levels(runs)[0]
        step, error = self._witnessed(old, new)
        is_real = abs(step) > max(self._sigmas * error, self._floor, 3 * self._witness[1])
        self._values[runs] += step * is_real - _difference(self._values, old, new)
        is_unsure = not is_real and step + 2 * error > self._scale.resolution
        self._unsure_before = int(runs[0]) * is_unsure

    def _levels(self, runs: Runs) -> list[Runs]:
        """Cut at the clearest step, and go on in both parts."""
        levels, pending = [], [runs]
        while pending:
            part = pending.pop()
            weights = self._weights[part].cumsum()
            sums = (self._weights[part] * self._values[part]).cumsum()
            left, right = weights[:-1], weights[-1] - weights[:-1]
            steps = np.abs((sums[-1] - sums[:-1]) / right - sums[:-1] / left)
            # A run that was fast by luck is not measured again, and must not become a baseline.
            steps[: _HELD - 1] *= steps[: _HELD - 1] > 2 / 3 * self._scale.resolution
            scores = steps / np.sqrt(1 / left + 1 / right)
            needed = np.full(len(scores), self._sigmas)
            needed[1 - _HELD :] = self._sigmas_of_latest
            if (scores > needed).any():
                cut = int((scores * (scores > needed)).argmax()) + 1
                pending += part[cut:], part[:cut]
            else:
                levels.append(part)
        return levels

    def _change(self, old: Runs, new: Runs) -> float:
        """No more than the witness bears out: the rest is the peer's doing, or the card's."""
        seen, error = self._witnessed(old, new)
        least, most = min(seen - 3 * error, 0), max(seen + 3 * error, 0)
        return min(max(_difference(self._values, old, new), least), most)

    def _witnessed(self, old: Runs, new: Runs) -> tuple[float, float]:
        values, noise = self._witness
        return _difference(values, old, new), noise * math.sqrt(1 / len(old) + 1 / len(new))

    def _least_change(self, noise: float) -> float:
        return max(self._scale.least, 3 * noise)  # noise also wanders, over weeks

    def _error(self, old: Runs, new: Runs) -> float:
        return math.sqrt(1 / self._weights[old].sum() + 1 / self._weights[new].sum())

    def _limit(self, old: Runs, new: Runs) -> float:
        return max(float(self._sigmas_of_latest) * self._error(old, new), self._floor)

    def _trend(
        self,
        state: State,
        baseline: Runs,
        change: float,
        limit: float,
        step: int | None = None,
        doubt: str = "",
    ) -> Trend:
        first = max(len(self._points) - MOST_POINTS, 0)
        points = np.expm1(self._values[first:] - _median(self._values[baseline]))
        return Trend(
            state,
            round(math.expm1(change), 4),
            round(math.expm1(min(limit, 10)), 4),
            tuple(points.round(4).tolist()),
            spell(self._points[first].when),
            since="" if step is None else spell(self._points[step].when),
            step=None if step is None or step < first else step - first,
            runs_since=0 if step is None else len(self._points) - step,
            doubt=doubt,
        )


def _at_usual_clocks(timings: Sequence[Timing]) -> NDArray[np.bool_]:
    """Whether each ran, with no throttling, at the clocks that most such runs had."""
    held = [
        (it.least_sm_mhz, it.memory_mhz)
        if it and it.least_sm_mhz == it.most_sm_mhz and not it.throttling
        else None
        for it in (each.clocks for each in timings)
    ]
    usual = statistics.multimode(filter(None, held))[:1]
    return np.array([each in usual for each in held])


def _noise(differences: Floats, guess: float) -> float:
    """A run's standard deviation, from the differences of neighbours. Steps are left out."""
    sizes = np.abs(differences) / math.sqrt(2)
    typical = _median(np.append(sizes, [guess * _NORMAL_MAD] * 3)) / _NORMAL_MAD
    kept = sizes[sizes < 5 * typical]
    share = _GUESSED_RUNS / (_GUESSED_RUNS + len(kept))
    return math.sqrt((share * guess) ** 2 + (kept**2).sum() / max(len(kept), 1))


def _difference(values: Floats, old: Runs, new: Runs) -> float:
    return _median(values[new]) - _median(values[old])


def _median(values: Floats) -> float:
    """Several times as fast as NumPy's on a short array."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2
