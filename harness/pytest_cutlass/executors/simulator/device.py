"""The simulated GPU as a host sees it: which launches it takes, and how it runs them."""

import ctypes
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.structures import fields
from pytest_cutlass.core.verdicts import Finding
from pytest_cutlass.executors.executor import DeviceFault, Gpu, Skipped
from pytest_cutlass.executors.simulator.interpreter import Buffer, Job, Pace, Program, Triple, load
from pytest_cutlass.executors.simulator.ptx import SHARED_START
from pytest_cutlass.executors.simulator.races import Call

_INVALID_VALUE, _INVALID_CONFIGURATION, _INVALID_CLUSTER_SIZE = 1, 9, 912  # CUDA's errors
# Limits that all these GPUs share.
_MOST_GRID, MOST_THREADS = (2**31 - 1, 65535, 65535), 1024
_USUAL_SHARED_BYTES, _USUAL_CLUSTER = 48 * 1024, 8
_SM_THREADS, _SM_REGISTERS, _SM_BLOCKS = 2048, 65536, 32
WARP, _WARP_SCHEDULERS = 32, 4
WORKSPACE = "workspace"


class Launch(ctypes.Structure):
    """Mirrors `kernels/abi/runtime.h`."""

    _fields_ = (
        *fields(char_p="name"),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        *((name, Triple) for name in ("grid", "block", "cluster", "preferred_cluster")),
        *fields(int="shared_bytes shared_limit large_clusters unknown_attribute"),
    )


class Schedules:
    """One for each launch in turn. Any three in a row have the three paces."""

    def __init__(self, seed: int) -> None:
        self._random, self._count = random.Random(seed), 0

    def take(self) -> tuple[Pace, int]:
        self._count += 1
        return Pace((self._count - 1) % len(Pace)), self._random.getrandbits(64)


@dataclass(frozen=True)
class Device:
    interpreter: Path
    gpu: Gpu
    buffers: Mapping[str, range]
    """The addresses of each."""
    budget: int
    registers: int
    """Those of a thread, which limit the blocks that an SM holds."""
    tracked: Call | None = None

    def run(
        self,
        program: Program,
        launch: Launch,
        arguments: Sequence[bytes],
        schedule: Callable[[], tuple[Pace, int]],
    ) -> int:
        """Returns CUDA's error, or 0. Raises `DeviceFault` or `Skipped`."""
        if program.cluster:
            launch.cluster = Triple(*program.cluster)
        shared_bytes = program.shared.end - SHARED_START + launch.shared_bytes
        if error := self._refusal(launch, shared_bytes):
            return error
        parameters, places = bytearray(program.parameters.end), program.parameters.variables
        for (offset, size), argument in zip(places.values(), arguments, strict=True):
            parameters[offset : offset + size] = argument[:size]
        buffers = [self._buffer(name) for name in self.buffers]
        blocks = self.gpu.sm_count * self.occupancy(math.prod(launch.block), shared_bytes)
        pace, seed = schedule()
        job = Job(
            parameters=bytes(parameters),
            buffers=(Buffer * len(buffers))(*buffers),
            seed=seed,
            budget=self.budget,
            grid=launch.grid,
            block=launch.block,
            cluster=launch.cluster,
            preferred_cluster=launch.preferred_cluster,
            parameter_bytes=len(parameters),
            local_bytes=program.local.end,
            shared_start=SHARED_START,
            shared_end=SHARED_START + shared_bytes,
            buffer_count=len(buffers),
            resident_clusters=max(blocks // math.prod(launch.cluster), 1),
            sm_count=self.gpu.sm_count,
            capability=self.gpu.capability,
            pace=pace,
        )
        program.run(job, self.tracked.launching() if self.tracked else None)
        return 0

    def fill(self, start: int, byte: int, count: int) -> None:
        """Raises `DeviceFault`."""
        holds = (name for name, it in self.buffers.items() if it.start <= start <= it.stop - count)
        if not (name := next(holds, "")) and count:
            what = f"illegal address: the host code fills {count:,} bytes that no buffer holds"
            raise DeviceFault(Finding(f"simulated fault: {what}"))
        ctypes.memset(start, byte, count)
        if name and (buffer := self._buffer(name)).is_written:
            ctypes.memset(buffer.is_written + start - buffer.start, True, count)

    def _buffer(self, name: str) -> Buffer:
        place = self.buffers[name]
        is_written = self.tracked.is_written if self.tracked and name == WORKSPACE else None
        address = None if is_written is None else is_written.ctypes.data
        return Buffer(name.encode(), place.start, len(place), address)

    def _refusal(self, launch: Launch, shared_bytes: int) -> int:
        """The error that CUDA would answer; 0 for none."""
        fits = all(0 < size <= most for size, most in zip(launch.grid, _MOST_GRID, strict=True))
        if not (fits and 0 < math.prod(launch.block) <= MOST_THREADS):
            return _INVALID_CONFIGURATION
        is_allowed = launch.shared_bytes <= (launch.shared_limit or _USUAL_SHARED_BYTES)
        if not is_allowed or shared_bytes > self.gpu.shared_bytes:
            return _INVALID_VALUE
        largest = launch.preferred_cluster if any(launch.preferred_cluster) else launch.cluster
        most = _USUAL_CLUSTER * (2 if launch.large_clusters else 1)
        if not 0 < math.prod(launch.cluster) <= math.prod(largest) <= most:
            return _INVALID_CLUSTER_SIZE
        sides = zip(launch.grid, largest, launch.cluster, strict=True)
        is_whole = not any(grid % large or large % small for grid, large, small in sides)
        return 0 if is_whole else _INVALID_CLUSTER_SIZE

    def driver_function(self, name: bytes) -> int:
        """The address of our stand-in for it."""
        if found := load(self.interpreter).simulator_driver_function(name, self.gpu.capability):
            return int(found)
        raise Skipped(f"not simulated: the driver's {name.decode()}")

    def occupancy(self, threads: int, shared_bytes: int) -> int:
        """The blocks that an SM holds. A warp's registers come in 256s, from its scheduler's."""
        warps = round_up(threads, WARP) // WARP
        warp_registers = round_up(max(self.registers, 1) * WARP, 256)
        most_warps = _SM_REGISTERS // _WARP_SCHEDULERS // warp_registers * _WARP_SCHEDULERS
        room = (self.gpu.shared_bytes + SHARED_START) // (shared_bytes + SHARED_START)
        return max(min(min(most_warps, _SM_THREADS // WARP) // warps, room, _SM_BLOCKS), 1)
