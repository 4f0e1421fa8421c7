"""How the GPU benchmarks time several calls against each other."""

import statistics
import time

import numpy as np
import torch

from pytest_cutlass.executors.cuda import streams

LEAST_ROUNDS, LEAST_SECONDS = 21, 0.3
LOOP = 5


def milliseconds(calls, hide_host=True):
    """Medians, of the calls in turn. Each starts on a cold L2.

    With the host's time, a turn is a loop of calls, as in training. One alone would mostly wait for
    the host's cores to wake.
    """
    repeats = 1 if hide_host else LOOP
    times = {name: [] for name in calls}
    evictor = torch.zeros(torch.cuda.get_device_properties().L2_cache_size, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    order, began, rounds = np.random.default_rng(0), time.perf_counter(), 0
    while (rounds := rounds + 1) <= LEAST_ROUNDS or time.perf_counter() - began < LEAST_SECONDS:
        for name in order.permutation(list(calls)):
            if hide_host:
                streams.stall(2e-3)  # the host queues what it can behind this
            evictor.max()
            start.record()
            for _ in range(repeats):
                calls[name]()
            end.record()
            end.synchronize()
            times[name].append(start.elapsed_time(end) / repeats)
    return {name: statistics.median(each) for name, each in times.items()}
