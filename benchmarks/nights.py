"""Made-up timings, night after night, with noise of the sizes measured on an H100."""

from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np

from pytest_cutlass.core.measurements import Clocks, Timing
from pytest_cutlass.report.history.steps import Point, judge, to_keep
from pytest_cutlass.report.history.store import DeviceHistory, device_folder

DEVICE = "NVIDIA H100 80GB HBM3"
USUAL = Clocks(1980, 1980, 2619, 40)
THROTTLED = Clocks(1650, 1980, 2619, 75, ("power cap",))


def night(number):
    return datetime(2026, 1, 1, 3, 10, tzinfo=UTC) + timedelta(days=number)


def timing(
    own=1.0, peer=1.0, peer_version="13.0", driver="580", clocks=USUAL, error=0.001, card=""
):
    """Make a `Timing` from times in units of 50 µs."""
    own, peer = float(own) * 5e-5, float(peer) * 5e-5
    times = own, "cuBLAS f16", peer_version, peer, own / peer, error
    return Timing(DEVICE, *times, driver=driver, clocks=clocks, card=card)


def points(timings):
    return [Point(night(number), each) for number, each in enumerate(timings)]


def slowed(point, factor):
    seconds, ratio = point.timing.seconds * factor, point.timing.ratio * factor
    return Point(point.when, msgspec.structs.replace(point.timing, seconds=seconds, ratio=ratio))


def noisy(cases, nights, seed=0, throttled_share=0.1):
    """Yield each case's nights, with three measurements a night. No case really changes.

    The noise has heavy tails and wanders over weeks. One case in ten has a second mode, 1.4%
    slower. On one night in a hundred, all of a case's measurements are 2.4% slower.
    A throttled night costs both sides up to 15%, unequally. Every 90 nights a new peer is up to 10%
    faster or slower, and every 120 there is a new driver.
    """
    rng = np.random.default_rng(seed)
    drift = rng.uniform(0, 0.15, nights) * (rng.random(nights) < throttled_share)

    def noise(typical, most):
        size = min(typical * rng.lognormal(0, 0.6), most)
        weeks = np.convolve(rng.normal(size=nights + 20), np.ones(21) / 21**0.5, "valid")
        return size * (0.8 * rng.standard_t(6, (3, nights)) + 0.2 * weeks)

    for _ in range(cases):
        own = noise(0.004, 0.011) + drift * rng.uniform(0.95, 1.05)
        mode = np.where((rng.random() < 0.1) & (rng.random((3, nights)) < 0.3), 0.014, 0)
        own += np.where(rng.random(nights) < 0.01, 0.024, mode)
        peer = noise(0.0055, 0.02) + drift + rng.uniform(-0.1, 0.1, nights)[np.arange(nights) // 90]
        setups = [
            (f"13.{n // 90}", f"58{n // 120}", THROTTLED if drift[n] else USUAL)
            for n in range(nights)
        ]
        tries = (
            points(timing(a, b, *setup) for a, b, setup in zip(*times, setups, strict=True))
            for times in zip(np.exp(own), np.exp(peer), strict=True)
        )
        yield list(zip(*tries, strict=True))


def as_a_run_would(series, measurements, cases):
    """Measure again as a real run would, and return the point that it keeps and its trend."""
    trends = []
    while not trends or (kept := to_keep(trends)) is None:
        trends.append(judge([*series, measurements[len(trends)]], cases))
    return measurements[kept], trends[kept]


def store(root, series):
    """Write a history from the points of each case, and return the device's folder."""
    history = DeviceHistory(device_folder(root, DEVICE))
    history.folder.mkdir(parents=True, exist_ok=True)
    runs = {}
    for case, each in series.items():
        for point in each:
            runs.setdefault(point.when, []).append(_benchmark(case, point.timing))
    for number, (when, benchmarks) in enumerate(sorted(runs.items())):
        run = {"machine_info": {"cutlass": "4.2.0"}, "commit_info": {"id": f"{number:07}"}}
        vanished = [case for case, each in series.items() if each[-1].when < when]
        history.add({**run, "benchmarks": benchmarks, "datetime": when, "version": "5"}, vanished)
    return history.folder


def _benchmark(case, timing):
    """Make a pytest-benchmark record that is as large as a real one."""
    figures = "min max mean stddev median iqr q1 q3 ld15iqr hd15iqr ops total"
    stats = dict.fromkeys(figures.split(), timing.seconds) | {"rounds": 400, "iterations": 1}
    options = {"disable_gc": False, "timer": "device_time", "min_rounds": 5, "max_time": 1.0}
    names = dict.fromkeys(("group", "name", "fullname", "param"), case)
    return {**names, "params": None, "extra_info": timing, "options": options, "stats": stats}
