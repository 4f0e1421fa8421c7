"""False alarms, sensitivity and the speed of `pytest-cutlass history`, on a made-up year.

make bench
"""

import subprocess
import sys
import tempfile
import timeit
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from nights import as_a_run_would, noisy, slowed, store

from pytest_cutlass.core.measurements import State

CASES, NIGHTS = 500, 365
SLOWDOWNS = 1.05, 1.03, 1.02
WEEK = 7
SEED = int(sys.argv[1]) if sys.argv[1:] else 0


def after_a_step(series, nights, factor):
    """Yield the trend of each of those nights, with every time multiplied by `factor`."""
    for tries in nights:
        point, trend = as_a_run_would(series, [slowed(each, factor) for each in tries], CASES)
        series = [*series, point]
        yield trend


def share(flags):
    return f"{np.mean(list(flags)):.1%}"


states, planted, year = Counter(), defaultdict(list), {}
for case, measurements in enumerate(noisy(CASES, NIGHTS, SEED)):
    series = year[f"gemm-sm90-f16-f16-f32-tnt-128x128x64-cooperative-{case}/2048x2048x4096"] = []
    for night, tries in enumerate(measurements):
        if 10 <= night <= NIGHTS - WEEK and (night + case) % 100 == 0:
            for factor in SLOWDOWNS:
                planted[factor].append([*after_a_step(series, measurements[night:][:WEEK], factor)])
        point, trend = as_a_run_would(series, tries, CASES)
        series.append(point)
        states[trend.state] += 1

print(f"{CASES} unchanged cases, {NIGHTS} nights: {states[State.SLOWER]} false alarms", end=", ")
print(f"and {states[State.CANNOT_TELL] / states.total():.2%} cannot tell")
for factor, weeks in planted.items():
    print(f"a step of {factor - 1:.0%}, {len(weeks):,} times")
    for night, trends in enumerate(zip(*weeks, strict=True), 1):
        failed = [each for each in trends if each.state is State.SLOWER]
        print(
            f"  night {night}: fails {share(each.state is State.SLOWER for each in trends)},",
            f"cannot tell {share(each.state is State.CANNOT_TELL for each in trends)};",
            f"{share(each.runs_since == night for each in failed)} of failures name its night",
        )

with tempfile.TemporaryDirectory() as folder:
    size = sum(each.stat().st_size for each in store(Path(folder), year).iterdir())
    command = [Path(sys.executable).with_name("pytest-cutlass"), "history", folder]
    seconds = timeit.repeat(
        lambda: subprocess.run(command, capture_output=True).stdout.index(b"steady"), number=1
    )
print(f"pytest-cutlass history, of {size / 1e6:.0f} MB: {np.median(seconds):.1f} s")
