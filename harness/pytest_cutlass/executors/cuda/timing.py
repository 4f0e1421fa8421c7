"""Time two calls in turn, so that the device's drift reaches both alike."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from pytest_cutlass.core.measurements import Clocks
from pytest_cutlass.executors.cuda import streams
from pytest_cutlass.executors.cuda.device import synchronize
from pytest_cutlass.executors.cuda.sensors import Sensors

Call = Callable[[], object]
Guard = Callable[[], contextlib.AbstractContextManager[None]]

_SETTLED = 0.001  # the relative standard error that is enough
_MOST_SECONDS = 1.0
_WARM_UP_SECONDS = 0.03
_LEAST_BATCHES = 6
_LEAST_SECONDS = 0.3  # neighbouring batches can agree while all are off
_PAIRS_A_BATCH = 4
_LEAST_STALL, _MOST_STALL = 100e-6, 20e-3
_TIMERS = 7  # odd, so that each of two calls in turn meets them all


class Stopwatch:
    """The host's clock."""

    waits_for_host = False

    def __init__(self, typical: Call) -> None:
        self.time(typical)  # a first call may load or compile

    def time(self, call: Call) -> float:
        return _on_host(call)


class Timer:
    """Events around a call. All three are queued while the GPU is kept busy, so that the time holds
    none of the host's work. The wait also lets the card cool, which steadies its clock."""

    def __init__(self) -> None:
        import torch

        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._evictor = torch.zeros(2 * cache_bytes // 4, dtype=torch.int32, device="cuda")
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]

    def sample(self, call: Call, stall: float) -> tuple[float, float, bool]:
        """The device's time, the host's, and whether the stall outlasted the latter."""
        streams.stall(stall)
        self._evictor.max()  # a write would leave L2 full of lines for the call to write back
        self._start.record()
        on_host = _on_host(call)
        self._end.record()
        is_hidden = not self._start.query()  # type: ignore[no-untyped-call]
        synchronize()
        return self._start.elapsed_time(self._end) / 1000, on_host, is_hidden


class DeviceStopwatch(Stopwatch):
    """Takes the timers in turn, so that no time depends on where one of them lies in memory."""

    def __init__(self, timers: Iterator[Timer], typical: Call) -> None:
        self._timers = timers
        next(timers).sample(typical, _LEAST_STALL)  # a first call may load or compile
        samples = [next(timers).sample(typical, _MOST_STALL) for _ in range(3)]
        self.waits_for_host = not any(is_hidden for _, _, is_hidden in samples)
        seconds, on_host, _ = map(min, zip(*samples, strict=True))
        needed = seconds if self.waits_for_host else max(seconds, 2 * on_host)
        self._stall = min(_LEAST_STALL + needed, _MOST_STALL)

    def time(self, call: Call) -> float:
        """The host can be several times slower after other work, so a late call is made again."""
        timer, stall = next(self._timers), self._stall
        while True:
            seconds, _, is_hidden = timer.sample(call, stall)
            self.waits_for_host |= not is_hidden and stall > _MOST_STALL
            if is_hidden or self.waits_for_host:
                return seconds
            stall *= 2


@dataclass(frozen=True)
class Samples:
    own: list[float]
    peer: list[float]
    ratio: float
    error: float
    """Of the ratio: relative, and from whole batches, since the samples of one are alike."""
    clocks: Clocks | None
    waits_for_host: bool


def interleave(placements: Iterator[tuple[Call, Call]], device: str, guard: Guard) -> Samples:
    """Our call and the peer's, each pair on data of its own. Ours are made inside a `guard`.

    Where data lies in memory moves a kernel's time by percents, so each batch takes a new pair.
    """
    timers = itertools.cycle(Timer() for _ in range(_TIMERS))
    kind: Callable[[Call], Stopwatch]
    kind = partial(DeviceStopwatch, timers) if device == "cuda" else Stopwatch
    first, sensors = next(placements), Sensors(device)
    with guard():
        ours = kind(first[0])
    theirs = kind(first[1])

    def pair(own: Call, peer: Call) -> tuple[float, float]:
        with guard():
            seconds = ours.time(own)
        return seconds, theirs.time(peer)

    start = time.perf_counter()
    is_slow = sum(pair(*first)) > _MOST_SECONDS / _LEAST_BATCHES
    while time.perf_counter() - start < _WARM_UP_SECONDS:
        pair(*first)
    pairs: list[tuple[float, float]] = []
    batches: list[float] = []
    start, error, enough = time.perf_counter(), math.inf, _MOST_SECONDS
    while len(batches) < _LEAST_BATCHES or time.perf_counter() - start < enough:
        calls = next(placements)
        # The first call on new data also fills the address translation caches.
        batch = [pair(*calls) for _ in range(1 if is_slow else 1 + _PAIRS_A_BATCH)]
        batch = batch[-_PAIRS_A_BATCH:]
        sensors.read()
        pairs += batch
        batches.append(_middle([math.log(own / peer) for own, peer in batch]))
        if len(batches) > 1:
            error = statistics.stdev(batches) / math.sqrt(len(batches))
        enough = _MOST_SECONDS if error > _SETTLED else _LEAST_SECONDS
    own_times, peer_times = map(list, zip(*pairs, strict=True))
    ratio = math.exp(_middle(batches))
    return Samples(own_times, peer_times, ratio, error, sensors.clocks, ours.waits_for_host)


def _on_host(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _middle(values: list[float]) -> float:
    """The mean of the middle half. A median could only be a whole number of the timer's ticks."""
    quarter = len(values) // 4
    return statistics.fmean(sorted(values)[quarter : len(values) - quarter])
