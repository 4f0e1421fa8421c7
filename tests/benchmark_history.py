"""False alarms, sensitivity and the speed of `pytest-cutlass history`, on a made-up year.

make bench
"""

import subprocess
import sys
import tempfile
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
from nights import USUAL, as_a_run_would, noisy, slowed, store

from pytest_cutlass.measurements import State

CASES, NIGHTS = 500, 365
SLOWDOWNS = 1.05, 1.03, 1.02
SEED = int(sys.argv[1]) if sys.argv[1:] else 0

states, planted, year = Counter(), Counter(), {}
for case, measurements in enumerate(noisy(CASES, NIGHTS, SEED)):
    series = year[f"gemm-sm90-f16-f16-f32-tnt-128x128x64-cooperative-{case}/2048x2048x4096"] = []
    for night, pair in enumerate(measurements):
        for factor in SLOWDOWNS if night >= 10 and (night + case) % 50 == 0 else ():
            point, trend = as_a_run_would(series, [slowed(each, factor) for each in pair], CASES)
            found = trend.state if trend.runs_since < 2 else "dated early"
            planted[factor, point.timing.clocks == USUAL, found] += 1
        point, trend = as_a_run_would(series, pair, CASES)
        series.append(point)
        states[trend.state] += 1

print(f"{CASES} unchanged cases, {NIGHTS} nights: {states[State.SLOWER]} false alarms", end=", ")
print(f"and {states[State.CANNOT_TELL] / states.total():.2%} cannot tell")
for key in dict.fromkeys(sorted((each[:2] for each in planted), reverse=True)):
    counts = Counter({each[2]: count for each, count in planted.items() if each[:2] == key})
    shares = ", ".join(f"{it} {count / counts.total():.1%}" for it, count in counts.most_common())
    clocks = "usual" if key[1] else "throttled"
    print(f"a step of {key[0] - 1:.0%} at {clocks} clocks, {counts.total():,} times: {shares}")

with tempfile.TemporaryDirectory() as folder:
    size = sum(each.stat().st_size for each in store(Path(folder), year).iterdir())
    command = [Path(sys.executable).with_name("pytest-cutlass"), "history", folder]
    seconds = timeit.repeat(
        lambda: subprocess.run(command, capture_output=True).stdout.index(b"steady"), number=1
    )
print(f"pytest-cutlass history, of {size / 1e6:.0f} MB: {np.median(seconds):.1f} s")
