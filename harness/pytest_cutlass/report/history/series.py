"""One case's runs on one scale, and the levels that they form. docs/speed.md gives the method.

Times are logarithms throughout, so a difference is a relative change.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.deferred import scipy
from pytest_cutlass.core.measurements import Timing

Floats = NDArray[np.float64]
Runs = NDArray[np.intp]
"""Indices into a series, in order."""

HELD = 3
"""A level must last this many runs before it becomes a baseline."""

_GUESSED_RUNS = 2  # the guessed noise weighs as much as this many measured runs
_FREEDOM = 8, 14  # degrees of freedom of Student's t; the cap allows for heavy tails
_NORMAL_MAD = 0.6745
_NOISE_AT_USUAL_CLOCKS = 0.007  # the guess for a case's own time, until runs measure it
_PREFERENCE = 1.5  # the own time may be this much noisier than the ratio, and still be used
_ANOTHER_HOST = math.log(2)  # another host can double a time that includes waits for the host


@dataclass(frozen=True)
class Scale:
    noise: float
    """The guessed run-to-run noise of the ratio to the peer, until a case's runs measure it."""
    drift: float
    """The same guess for the case's own time."""
    least: float
    """No smaller change fails, however certain it is."""
    process_noise: float
    """How far a new process or another card can move the time of an otherwise quiet case."""
    resolution: float
    """A pass rules out a slowdown this large."""


GPU = Scale(noise=0.01, drift=0.02, least=0.015, process_noise=0.035, resolution=0.05)
CPU = Scale(noise=0.04, drift=0.08, least=0.1, process_noise=0.125, resolution=0.25)


class Series:
    """`chance` is the false alarm rate. The share `confirmed` of alarms survives remeasuring."""

    def __init__(self, timings: Sequence[Timing], chance: float, confirmed: float) -> None:
        self.scale = GPU if timings[-1].driver else CPU
        self._own, ratio = np.log([(each.seconds, each.ratio) for each in timings]).T
        self._cards = [each.card for each in timings]
        self._waits = np.array([each.waits_for_host for each in timings])
        self._setup = _numbered((it.peer, it.peer_version, it.driver) for it in timings)
        past = np.flatnonzero(np.diff(self._setup[:-1]) == 0)
        freedom = min(_FREEDOM[0] + len(past), _FREEDOM[1])
        chances = chance, chance / confirmed
        self._sigmas, self._sigmas_of_latest = -scipy.special.stdtrit(freedom, chances)
        noise = _noise(np.diff(ratio)[past], self.scale.noise)
        errors = np.array([each.error for each in timings])

        # Start from the ratios to the peer. Own times replace them below, where clocks allow.
        self.values, self._weights = ratio, np.maximum(errors, noise) ** -2.0
        self._control = self._own, _noise(np.diff(self._own)[past], self.scale.drift)
        """The control series and its noise. A change counts only if the control shows it too."""
        self.floor = self._least_change(noise)
        self._clocks = _numbered(map(_held_clocks, timings), None)
        counts = np.bincount(self._clocks, minlength=2)
        usual = self._clocks == 1 + counts[1:].argmax()
        own_noise = _noise(np.diff(self._own[:-1][usual[:-1]]), _NOISE_AT_USUAL_CLOCKS)
        self.is_direct = usual & (own_noise < _PREFERENCE * noise)
        """Marks the runs whose own times compare directly, where the peer would only add noise."""
        self.unsure_before = 0
        """The first run with a new peer or driver, if that change may hide a slowdown; else 0."""
        for setup in range(1, self._setup.max() + 1):
            self._join(setup)

        if self.is_direct.any():
            peer = median((self._own - ratio)[self.is_direct])
            self.values = np.where(self.is_direct, self._own, ratio + peer)
            self._weights[self.is_direct] = np.maximum(errors, own_noise)[self.is_direct] ** -2.0
        if self.is_direct[-1]:
            self._control, self.floor = (ratio, noise), self._least_change(own_noise)

    def levels(self, runs: Runs) -> list[Runs]:
        """Split the runs into levels: cut at the clearest step, and repeat in both parts."""
        levels, pending = [], [runs]
        while pending:
            part = pending.pop()
            weights = self._weights[part].cumsum()
            sums = (self._weights[part] * self.values[part]).cumsum()
            left, right = weights[:-1], weights[-1] - weights[:-1]
            steps = np.abs((sums[-1] - sums[:-1]) / right - sums[:-1] / left)
            early = steps[: HELD - 1]  # a view, of the steps with too few runs before them
            early[early <= self.scale.process_noise] = 0
            scores = steps / np.sqrt(1 / left + 1 / right)
            needed = np.full(len(scores), self._sigmas)
            needed[1 - HELD :] = self._sigmas_of_latest
            if (scores > needed).any():
                cut = int(np.where(scores > needed, scores, 0).argmax()) + 1
                pending += part[cut:], part[:cut]
            else:
                levels.append(part)
        return levels

    def change(self, old: Runs, new: Runs) -> float:
        """Return the change as far as the control confirms it. The peer or card caused the rest."""
        whole, start = self._control_change(old, new), self._control_change(old, new[:HELD])
        # A change that the control confirmed at first still counts if the peer slows down later.
        least, most = whole[0] - 3 * whole[1], max(it[0] + 3 * it[1] for it in (whole, start))
        return min(max(self.difference(old, new), min(least, 0)), max(most, 0))

    def difference(self, old: Runs, new: Runs) -> float:
        return _difference(self.values, old, new)

    def error(self, old: Runs, new: Runs) -> float:
        return math.sqrt(1 / self._weights[old].sum() + 1 / self._weights[new].sum())

    def limit(self, old: Runs, new: Runs) -> float:
        """Return the largest change that noise explains."""
        apart = (np.abs(self.values[new] - median(self.values[old])) > self.floor).sum()
        may_be_process = min(len(old), apart) < HELD or not self.share_a_card(old, new)
        floor = max(self.floor, self.scale.process_noise if may_be_process else 0)
        floor = max(floor, _ANOTHER_HOST * self.wait_for_other_hosts(old, new))
        return max(float(self._sigmas_of_latest) * self.error(old, new), floor)

    def share_a_card(self, old: Runs, new: Runs) -> bool:
        return not {self._cards[it] for it in old}.isdisjoint(self._cards[it] for it in new)

    def wait_for_other_hosts(self, old: Runs, new: Runs) -> bool:
        """Machines are told apart by their cards, since a host's name says little in a cloud."""
        both_wait = self._waits[old].any() and self._waits[new].any()
        return bool(both_wait) and not self.share_a_card(old, new)

    def _join(self, setup: int) -> None:
        """Ratios under two peers or drivers do not compare, so own times give the step between."""
        runs = np.flatnonzero(self._setup == setup)
        before = np.flatnonzero(self._setup[: runs[0]] == self._setup[runs[0] - 1])
        old, new = (each[self.is_direct[each]] for each in (before, runs))
        if len(old) and len(new):
            self.values[runs] += _difference(self._own - self.values, old, new)
            self.unsure_before = 0
            return
        old, new = self.levels(before)[-1], self.levels(runs)[0]
        shared = np.intersect1d(self._clocks[old], self._clocks[new])
        alike = (each[np.isin(self._clocks[each], shared)] for each in (old, new))
        step, error = self._control_change(*alike) if len(shared) else (0, math.inf)
        is_real = abs(step) > max(self._sigmas * error, self.floor, 3 * self._control[1])
        self.values[runs] += (step if is_real else 0) - self.difference(old, new)
        is_unsure = not is_real and step + 2 * error > self.scale.resolution
        self.unsure_before = int(runs[0]) if is_unsure else 0

    def _control_change(self, old: Runs, new: Runs) -> tuple[float, float]:
        values, noise = self._control
        return _difference(values, old, new), noise * math.sqrt(1 / len(old) + 1 / len(new))

    def _least_change(self, noise: float) -> float:
        return max(self.scale.least, 3 * noise)  # times also drift over weeks


def median(values: Floats) -> float:
    """This is several times as fast as NumPy's median on a short array."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2


def _numbered(keys: Iterable[Hashable], *first: Hashable) -> NDArray[np.intp]:
    """Number the distinct keys from 0 in order of appearance, starting with those in `first`."""
    numbers = {key: number for number, key in enumerate(first)}
    return np.array([numbers.setdefault(each, len(numbers)) for each in keys])


def _held_clocks(timing: Timing) -> tuple[int, int] | None:
    """Return the SM and memory clocks, or None if they moved, were throttled or are unknown."""
    clocks = timing.clocks
    if clocks and clocks.least_sm_mhz == clocks.most_sm_mhz and not clocks.throttling:
        return clocks.least_sm_mhz, clocks.memory_mhz
    return None


def _noise(differences: Floats, guess: float) -> float:
    """Estimate a run's standard deviation from neighbours' differences, ignoring large steps."""
    sizes = np.abs(differences) / math.sqrt(2)
    typical = median(np.append(sizes, [guess * _NORMAL_MAD] * 3)) / _NORMAL_MAD
    largest_fall = sizes[differences < 0].max(initial=0)  # noise that goes up also comes down
    kept = sizes[sizes < max(min(5 * typical, 1.5 * largest_fall), 2.5 * guess)]
    share = _GUESSED_RUNS / (_GUESSED_RUNS + len(kept))
    return math.sqrt((share * guess) ** 2 + (kept**2).sum() / max(len(kept), 1))


def _difference(values: Floats, old: Runs, new: Runs) -> float:
    return median(values[new]) - median(values[old])
