"""A GPU as an executor."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_cutlass.arch.record import Architecture
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.executors.cuda import sensors, streams
from pytest_cutlass.executors.cuda.device import NoGpu, driver_release, find_gpu, synchronize
from pytest_cutlass.executors.cuda.pages import fenced
from pytest_cutlass.executors.cuda.timer import TIMERS, DeviceStopwatch, Timer
from pytest_cutlass.executors.executor import Executor, Gpu, Identity
from pytest_cutlass.executors.guards import MOST_PINNED_BYTES, Guarded
from pytest_cutlass.executors.timing import Call, Guard, Samples, interleave
from pytest_cutlass.numerics.formats import Bytes

_TMA_BYTES = 2**17
"""With some drivers, Blackwell's TMA faults on a tensor that is not dense unless this much is
mapped from its start, although it uses none of it. CUTLASS works round that from 4.3.4 on."""
_BLACKWELL = 100


class Cuda(Executor):
    device = "cuda"
    stage = Stage.GPU
    is_gpu = True
    headroom = 1.1  # a GPU that runs out says so

    @property
    def gpu(self) -> Gpu | None:
        return gpu if isinstance(gpu := find_gpu(self.rank), Gpu) else None

    @property
    def identity(self) -> Identity:
        return Identity(gpu.name, driver_release()) if (gpu := self.gpu) else Identity("")

    @property
    def card(self) -> str:
        return sensors.card()

    @property
    def stream(self) -> int:
        return streams.current_stream()

    def why_absent(self, architecture: Architecture | None) -> str:
        gpu, needs = find_gpu(self.rank), "needs a GPU"
        if architecture:
            needs += f" that runs sm{architecture.built_for} code"
        if isinstance(gpu, NoGpu):
            return f"{needs}: {gpu.reason}"
        if architecture and not architecture.runs_on(gpu.capability):
            return f"{needs}: the {gpu.name} is sm{gpu.capability}"
        return ""

    def why_unusable(self) -> str:
        if torch.cuda.is_available():
            return ""
        return f"torch {torch.__version__} cannot use this GPU: install a CUDA build that can"

    def connect(self) -> None:
        torch.cuda.synchronize()  # makes the context, which takes seconds on a busy GPU

    def guarded(self, size: int, tma_may_stray: bool = False) -> Guarded:
        may_fault = tma_may_stray and (gpu := self.gpu) and gpu.capability >= _BLACKWELL
        return Guarded(size, fenced, is_fenced=True, least_mapped=_TMA_BYTES if may_fault else 1)

    def free_bytes(self) -> int:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]

    def upload(self, memory: Bytes) -> Tensor:
        source = super().upload(memory)
        if len(memory) > MOST_PINNED_BYTES:
            return source.to(self.device)
        return source.pin_memory().to(self.device, non_blocking=True)

    def synchronize(self, asleep: bool = False) -> None:
        synchronize(asleep)

    def time(self, placements: Iterator[tuple[Call, Call]], guard: Guard) -> Samples:
        timers, readings = itertools.cycle(Timer() for _ in range(TIMERS)), sensors.Sensors()
        samples = interleave(placements, guard, partial(DeviceStopwatch, timers), readings.read)
        return replace(samples, clocks=readings.clocks)
