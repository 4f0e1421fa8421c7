"""The speed stage's part of the closing table."""

from collections import Counter
from collections.abc import Sequence

from pytest_cutlass.core.measurements import State, Timing
from pytest_cutlass.core.verdicts import Result
from pytest_cutlass.report.wording import counted, duration, figure, table, times

_MOST_NAMED = 10


def summarise_speed(results: Sequence[Result], vanished: Sequence[str]) -> list[str]:
    verdicts = [each for result in results for each in result.verdicts]
    timings = {each.id: each.timing for each in verdicts if each.timing}
    lines = []
    if timings:
        rows = [[id, *_figures(timing)] for id, timing in timings.items()]
        lines += ["", *table([["case", "time", "rate", "peer", "its time", "speed"], *rows]), ""]
    clocks = [each.clocks for each in timings.values() if each.clocks]
    if clocks:
        least, most = min(c.least_sm_mhz for c in clocks), max(c.most_sm_mhz for c in clocks)
        reasons = Counter(reason for each in clocks for reason in each.throttling)
        held = ", ".join(f"{reason} in {counted(n, 'case')}" for reason, n in reasons.items())
        lines.append(f"speed: SM clock {least} to {most} MHz; throttling: {held or 'none'}")
    if waiting := sum(each.waits_for_host for each in timings.values()):
        lines.append(f"speed: includes the host's time in {counted(waiting, 'case')} that waited")
    if states := Counter(each.trend.state for each in verdicts if each.trend):
        counts = ", ".join(f"{state}: {states[state]}" for state in State if states[state])
        if set(states) == {State.NO_BASELINE}:
            counts += "; later runs are judged against this one"
        lines.append(f"history: {counts}")
    if vanished:
        lines.append(f"history: vanished: {len(vanished):,}; timed before, and not in this run")
        lines += (f"  {case}" for case in vanished[:_MOST_NAMED])
        if len(vanished) > _MOST_NAMED:
            lines.append("  and more; `pytest-cutlass history` lists them")
    return lines


def _figures(timing: Timing) -> list[str]:
    rate = f"{figure(timing.gigabytes_a_second)} GB/s"
    rate = f"{figure(timing.tflops)} TFLOP/s, {rate}" if timing.tflops else rate
    relative = times(1 / timing.ratio)
    return [duration(timing.seconds), rate, timing.peer, duration(timing.peer_seconds), relative]
