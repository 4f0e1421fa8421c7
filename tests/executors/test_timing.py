import contextlib
import itertools
import types

import numpy as np
import pytest

from pytest_cutlass.executors import timing
from pytest_cutlass.executors.cuda.timer import DeviceStopwatch


class Machine:
    """Its clock advances only by the calls that it makes."""

    def __init__(self, monkeypatch):
        self.now, self.rng = 0.0, np.random.default_rng(0)
        monkeypatch.setattr(timing, "time", types.SimpleNamespace(perf_counter=lambda: self.now))

    def call(self, seconds, noise=0.0, drift=0.0, first=0.0):
        extras = itertools.chain([first], itertools.repeat(0))

        def run():
            slowness = (1 + drift * self.now) * self.rng.lognormal(0, noise)
            self.now += seconds * slowness + next(extras)

        return run


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


def interleave(placements):
    return timing.interleave(placements, contextlib.nullcontext)


def test_drift_reaches_both_sides_and_not_their_ratio(machine):
    calls = machine.call(2e-4, drift=0.5), machine.call(1e-4, drift=0.5)
    samples = interleave(itertools.repeat(calls))
    assert samples.own[-1] / samples.own[0] > 1.1
    assert samples.ratio == pytest.approx(2, rel=1e-3)


def test_no_first_call_on_new_data_is_a_sample(machine):
    placements = ((machine.call(1e-4, first=1e-3), machine.call(1e-4)) for _ in itertools.count())
    assert max(interleave(placements).own) == pytest.approx(1e-4)


def test_sampling_goes_on_while_there_is_noise_and_then_states_it(machine):
    quiet, loud = (
        interleave(itertools.repeat((machine.call(1e-3, noise), machine.call(1e-3))))
        for noise in (0.001, 0.1)
    )
    assert len(loud.own) > 3 * len(quiet.own)
    assert quiet.error < 0.001
    assert loud.error == pytest.approx(0.1 / len(loud.own) ** 0.5, rel=0.4)


def test_a_slow_call_is_made_only_a_few_times(machine):
    assert len(interleave(itertools.repeat((machine.call(5), machine.call(1)))).own) == 6


class IdealTimer:
    """A call gives its times on the host and on the device. The GPU idles until it is queued."""

    def sample(self, call, stall):
        on_host, seconds = call()
        return seconds + max(on_host - stall, 0), on_host, on_host < stall


def on_the_device(*host_times):
    calls = ((each, 5e-5) for each in itertools.chain([1e-5] * 4, *host_times))
    return DeviceStopwatch(itertools.repeat(IdealTimer()), calls.__next__), calls.__next__


def test_a_host_that_slows_down_after_the_first_calls_stays_out_of_the_time():
    stopwatch, call = on_the_device(itertools.cycle([4e-4, 3e-3, 1e-5]))
    assert {stopwatch.time(call) for _ in range(20)} == {5e-5}
    assert not stopwatch.waits_for_host


def test_a_call_that_begins_to_wait_for_the_host_is_marked():
    stopwatch, call = on_the_device(itertools.repeat(1.0))
    assert stopwatch.time(call) > 0.9
    assert stopwatch.waits_for_host
