"""Time two calls in turn, so that the device's drift reaches both alike."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_cutlass.measurements import Clocks
from pytest_cutlass.runtime import streams
from pytest_cutlass.runtime.device import synchronize
from pytest_cutlass.runtime.sensors import Sensors

Call = Callable[[], object]
Guard = Callable[[], contextlib.AbstractContextManager[None]]

SETTLED = 0.001
"""The relative standard error at which sampling ends, if `_MOST_SECONDS` have not passed first."""
_MOST_SECONDS = 1.0
_WARM_UP_SECONDS = 0.03
_LEAST_BATCHES = 6
_MOST_PAIRS_A_BATCH = 10
_LEAST_STALL, _MOST_STALL = 100e-6, 20e-3


class Stopwatch:
    """The host's clock."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.waits_for_host = False

    def time(self) -> float:
        start = time.perf_counter()
        self.call()
        return time.perf_counter() - start


class DeviceStopwatch(Stopwatch):
    """Events around the call. All three are queued while the GPU is kept busy, so that the time
    holds none of the host's work. The wait also lets the card cool, which steadies its clock."""

    def __init__(self, call: Call) -> None:
        import torch

        super().__init__(call)
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._evictor = torch.zeros(2 * cache_bytes // 4, dtype=torch.int32, device="cuda")
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        self._stall = _LEAST_STALL
        self.time()  # the first call may load or compile
        self._stall = _MOST_STALL
        trials = [self._sample() for _ in range(3)]
        self.waits_for_host = not any(is_hidden for _, _, is_hidden in trials)
        seconds, on_host, _ = map(min, zip(*trials, strict=True))
        needed = seconds if self.waits_for_host else max(seconds, 2 * on_host)
        self._stall = min(_LEAST_STALL + needed, _MOST_STALL)

    def time(self) -> float:
        return self._sample()[0]

    def _sample(self) -> tuple[float, float, bool]:
        """The device's time, the host's, and whether the stall outlasted the latter."""
        streams.stall(self._stall)
        self._evictor.max()  # a write would leave L2 full of lines for the call to write back
        self._start.record()
        on_host = super().time()
        self._end.record()
        is_hidden = not self._start.query()  # type: ignore[no-untyped-call]
        synchronize()
        return self._start.elapsed_time(self._end) / 1000, on_host, is_hidden


@dataclass(frozen=True)
class Samples:
    own: list[float]
    peer: list[float]
    ratio: float
    error: float
    """Of the ratio: relative, and from whole batches, since neighbouring samples are alike."""
    clocks: Clocks | None
    waits_for_host: bool


def interleave(own: Call, peer: Call, device: str, guard: Guard) -> Samples:
    """Each call of `own` is inside a `guard`."""
    kind = DeviceStopwatch if device == "cuda" else Stopwatch
    with guard():
        ours = kind(own)
    theirs, sensors = kind(peer), Sensors(device)

    def pair() -> tuple[float, float]:
        with guard():
            seconds = ours.time()
        return seconds, theirs.time()

    start, warm_ups = time.perf_counter(), 0
    while (warming := time.perf_counter() - start) < _WARM_UP_SECONDS or warm_ups < 2:
        pair()
        warm_ups += 1
    fitting = int(_MOST_SECONDS / _LEAST_BATCHES / (warming / warm_ups))
    size = min(max(fitting, 1), _MOST_PAIRS_A_BATCH)

    pairs: list[tuple[float, float]] = []
    batches: list[float] = []
    start, error = time.perf_counter(), math.inf
    while len(batches) < _LEAST_BATCHES or (
        error > SETTLED and time.perf_counter() - start < _MOST_SECONDS
    ):
        pairs += (pair() for _ in range(size))
        sensors.read()
        batches.append(_log_ratio(pairs[-size:]))
        if len(batches) > 1:
            error = statistics.stdev(batches) / math.sqrt(len(batches))
    own_times, peer_times = map(list, zip(*pairs, strict=True))
    ratio = math.exp(_log_ratio(pairs))
    return Samples(own_times, peer_times, ratio, error, sensors.clocks, ours.waits_for_host)


def _log_ratio(pairs: list[tuple[float, float]]) -> float:
    """The mean of the middle half. A median could only be a whole number of the timer's ticks."""
    ordered = np.sort(np.log([own / peer for own, peer in pairs]))
    quarter = len(ordered) // 4
    return float(ordered[quarter : len(ordered) - quarter].mean())
