"""Timed cases, compared with their peers, their data-parallel twins and their history."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.measurements import State, Timing, Trend
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.report.pages.evidence import is_slowdown
from pytest_cutlass.report.schema import Entry
from pytest_cutlass.report.wording import change, counted, figure

_STATES = State.SLOWER, State.CANNOT_TELL, State.FASTER, State.STEADY, State.NO_BASELINE
_DATA_PARALLEL = "-dataparallel"
_NOTABLE_CLOCK_SWING = 0.05


@dataclass(frozen=True)
class Timed:
    id: str
    timing: Timing
    trend: Trend | None

    @property
    def speed(self) -> float:
        """The speed relative to the peer: above 1 if the case is faster."""
        return 1 / self.timing.ratio

    @property
    def rate(self) -> str:
        if self.timing.tflops:
            return f"{figure(self.timing.tflops)} TFLOP/s"
        return f"{figure(self.timing.gigabytes_a_second)} GB/s"

    @property
    def caveats(self) -> tuple[str, ...]:
        """What a reader should know before trusting the time."""
        found = ["includes waits for the host"] if self.timing.waits_for_host else []
        if clocks := self.timing.clocks:
            least, most = clocks.least_sm_mhz, clocks.most_sm_mhz
            if clocks.throttling:
                found.append(f"throttled ({', '.join(clocks.throttling)}) at {clocks.celsius} °C")
            if clocks.throttling or least < most * (1 - _NOTABLE_CLOCK_SWING):
                span = f"{most:,}" if least == most else f"{least:,} to {most:,}"
                found.append(f"SM clock {span} MHz")
        return tuple(found)


def timed(entries: Iterable[Entry]) -> tuple[Timed, ...]:
    """Return the timed cases, with the slowest relative to its peer first."""
    speeds = (each for each in entries if each.stage is Stage.SPEED)
    found = (Timed(each.id, each.timing, each.trend) for each in speeds if each.timing)
    return tuple(sorted(found, key=lambda each: each.speed))


@dataclass(frozen=True)
class Pair:
    id: str
    stream_k: Timing
    data_parallel: Timing

    @property
    def speed_up(self) -> float:
        """Clocks drift between the two cases, so they are compared through a shared peer."""
        ours, other = self.stream_k, self.data_parallel
        if (ours.peer, ours.peer_version) == (other.peer, other.peer_version):
            return other.ratio / ours.ratio
        return other.seconds / ours.seconds


def pairs(cases: Sequence[Timed]) -> tuple[Pair, ...]:
    """Pair each Stream-K case with its data-parallel twin, with the largest speed-up first."""
    timings = {each.id: each.timing for each in cases}
    found = (
        Pair(id, timing, twin)
        for id, timing in timings.items()
        if (twin := timings.get(id + _DATA_PARALLEL)) and twin.device == timing.device
    )
    return tuple(sorted(found, key=lambda each: -each.speed_up))


@dataclass(frozen=True)
class Slowdown:
    entry: Entry
    detail: str


def slowdowns(entries: Iterable[Entry]) -> tuple[Slowdown, ...]:
    """Return the cases that slowed down, with the largest slowdown first."""
    found = (
        Slowdown(each, finding.detail)
        for each in entries
        if (finding := next(filter(is_slowdown, each.findings), None))
    )
    return tuple(sorted(found, key=lambda s: -s.entry.trend.change if s.entry.trend else 0))


def histories(entries: Iterable[Entry]) -> dict[State, tuple[Entry, ...]]:
    """Group the tests by their trend's state. The worst state and the largest change come first."""
    ordered = sorted(entries, key=lambda each: -abs(each.trend.change) if each.trend else 0)
    found = grouped(ordered, lambda each: each.trend and each.trend.state)
    return {state: tuple(found[state]) for state in _STATES if state in found}


def movement(trend: Trend) -> str:
    """Describe a trend, as in "slower, +5.0%"."""
    has_change = trend.state != State.NO_BASELINE
    return f"{trend.state}, {change(trend.change)}" if has_change else trend.state


def since(trend: Trend) -> str:
    """Say when a change began, as in "2026-12-22 03:10 UTC (4 runs)"; empty if there is none."""
    runs = f" ({counted(trend.runs_since, 'run')})" if trend.runs_since else ""
    return trend.since and f"{trend.since} UTC{runs}"
