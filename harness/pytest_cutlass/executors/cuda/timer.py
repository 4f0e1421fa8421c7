"""The time of a call on the GPU, without the host's share."""

from collections.abc import Iterator

from pytest_cutlass.core.deferred import torch
from pytest_cutlass.executors.cuda import streams
from pytest_cutlass.executors.cuda.device import synchronize
from pytest_cutlass.executors.timing import Call, Stopwatch, time_on_host

_LEAST_STALL, _MOST_STALL = 100e-6, 20e-3
TIMERS = 7  # odd, so that each of two calls in turn meets them all


class Timer:
    """Events around a call. All three are queued while the GPU is kept busy, so that the time holds
    none of the host's work. The wait also lets the card cool, which steadies its clock."""

    def __init__(self) -> None:
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        self._evictor = torch.zeros(2 * cache_bytes // 4, dtype=torch.int32, device="cuda")
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]

    def sample(self, call: Call, stall: float) -> tuple[float, float, bool]:
        """The device's time, the host's, and whether the stall outlasted the latter."""
        streams.stall(stall)
        self._evictor.max()  # a write would leave L2 full of lines for the call to write back
        self._start.record()
        on_host = time_on_host(call)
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
