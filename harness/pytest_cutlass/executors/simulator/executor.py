"""A simulated GPU as an executor."""

import contextlib
import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pytest_cutlass.arch.record import Architecture
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.executor import Gpu, Identity
from pytest_cutlass.executors.simulator.device import WORKSPACE, Device, Schedules
from pytest_cutlass.executors.simulator.interpreter import Pace
from pytest_cutlass.executors.simulator.races import Races
from pytest_cutlass.executors.simulator.runtime import Host
from pytest_cutlass.toolchain.binary import Binary

_ANY_CUDA = 1000, 0  # it has no driver that could be too old


@dataclass(frozen=True, kw_only=True)
class Simulator(Cpu):
    """Its memory is the host's. The last four fields are set for each case."""

    stage = Stage.SIM
    most_repeats = len(Pace)

    capability: int
    shared_bytes: int
    """The most that one thread block can have."""
    interpreter: Path = Path()
    """Set once that is built, after collection."""
    sm_count: int = 1
    schedules: Schedules = field(default_factory=lambda: Schedules(0), compare=False)
    races: Races = field(default_factory=lambda: Races(most_calls=0), compare=False)
    budget: int = 2**24
    """The instructions after which a launch is a runaway loop."""

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        return cls(capability=architecture.built_for, shared_bytes=architecture.shared_bytes)

    @property
    def gpu(self) -> Gpu:
        name = f"simulated sm{self.capability}"
        return Gpu(name, self.capability, self.sm_count, self.shared_bytes, _ANY_CUDA)

    @property
    def identity(self) -> Identity:
        return Identity(self.gpu.name)

    @contextlib.contextmanager
    def runtime(self, binary: Binary, tensors: Tensors) -> Iterator[int | None]:
        host = Host(self._device(tensors, binary.code.registers), binary.library, self.schedules)
        runtime = host.runtime()
        yield ctypes.addressof(runtime)
        if host.errors:
            raise host.errors[0]

    def _device(self, tensors: Tensors, registers: int) -> Device:
        buffers = {name: range(x.data_ptr(), x.data_ptr() + len(x)) for name, x in tensors.items()}
        tracked = self.races.track(len(buffers.get(WORKSPACE, ())))
        return Device(self.interpreter, self.gpu, buffers, self.budget, registers, tracked)
