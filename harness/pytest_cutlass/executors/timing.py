"""Time two calls in turn, so that the device's drift reaches both alike."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_cutlass.core.measurements import Clocks

Call = Callable[[], object]
Guard = Callable[[], contextlib.AbstractContextManager[None]]

_SETTLED = 0.001  # the relative standard error that is enough
_MOST_SECONDS = 1.0
_WARM_UP_SECONDS = 0.03
_LEAST_BATCHES = 6
_LEAST_SECONDS = 0.3  # neighbouring batches can agree while all are off
_PAIRS_A_BATCH = 4


class Stopwatch:
    """Times a call by the host's clock."""

    waits_for_host = False

    def __init__(self, typical: Call) -> None:
        self.time(typical)  # a first call may load or compile

    def time(self, call: Call) -> float:
        return time_on_host(call)


@dataclass(frozen=True)
class Samples:
    own: list[float]
    peer: list[float]
    ratio: float
    error: float
    """The ratio's relative error. It is from whole batches, since a batch's samples are alike."""
    waits_for_host: bool
    clocks: Clocks | None = None


def interleave(
    placements: Iterator[tuple[Call, Call]],
    guard: Guard,
    stopwatch: Callable[[Call], Stopwatch] = Stopwatch,
    after_batch: Call = lambda: None,
) -> Samples:
    """Our call and the peer's, each pair on data of its own. Ours are made inside a `guard`.

    Where data lies in memory moves a kernel's time by percents, so each batch takes a new pair.
    """
    first = next(placements)
    with guard():
        ours = stopwatch(first[0])
    theirs = stopwatch(first[1])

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
        after_batch()
        pairs += batch
        batches.append(_middle([math.log(own / peer) for own, peer in batch]))
        if len(batches) > 1:
            error = statistics.stdev(batches) / math.sqrt(len(batches))
        enough = _MOST_SECONDS if error > _SETTLED else _LEAST_SECONDS
    own_times, peer_times = map(list, zip(*pairs, strict=True))
    ratio = math.exp(_middle(batches))
    return Samples(own_times, peer_times, ratio, error, ours.waits_for_host)


def time_on_host(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _middle(values: list[float]) -> float:
    """The mean of the middle half. A median could only be a whole number of the timer's ticks."""
    quarter = len(values) // 4
    return statistics.fmean(sorted(values)[quarter : len(values) - quarter])
