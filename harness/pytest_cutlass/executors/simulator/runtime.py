"""Answers a kernel's host code in place of the CUDA runtime. Mirrors `kernels/abi/runtime.h`."""

import ctypes
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.structures import fields
from pytest_cutlass.core.verdicts import Finding
from pytest_cutlass.executors.executor import DeviceFault, Gpu, Skipped
from pytest_cutlass.executors.simulator.interpreter import Buffer, Job, Pace, Program, Triple, load
from pytest_cutlass.executors.simulator.ptx import SHARED_START, read_entry
from pytest_cutlass.toolchain.binary import Binary, read_ptx

# CUDA's numbers for its errors and for a device's attributes.
_INVALID_VALUE, _INVALID_CONFIGURATION, _INVALID_CLUSTER_SIZE = 1, 9, 912
_SM_COUNT, _MOST_SHARED_BYTES = 16, 97
# Limits that all these GPUs share.
_MOST_GRID, _MOST_THREADS = (2**31 - 1, 65535, 65535), 1024
_USUAL_SHARED_BYTES, _USUAL_CLUSTER = 48 * 1024, 8
_SM_THREADS, _SM_REGISTERS, _SM_BLOCKS = 2048, 65536, 32
_WARP, _WARP_SCHEDULERS = 32, 4


class Launch(ctypes.Structure):
    _fields_ = (
        *fields(char_p="name"),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        *((name, Triple) for name in ("grid", "block", "cluster", "preferred_cluster")),
        *fields(int="shared_bytes shared_limit large_clusters unknown_attribute"),
    )


_INT, _POINTER, _SIZE = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
_FUNCTIONS = {
    "launch": ctypes.CFUNCTYPE(_INT, ctypes.POINTER(Launch)),
    "fill": ctypes.CFUNCTYPE(_INT, _POINTER, _INT, _SIZE),
    "driver_function": ctypes.CFUNCTYPE(_POINTER, ctypes.c_char_p),
    "attribute": ctypes.CFUNCTYPE(_INT, ctypes.POINTER(_INT), _INT),
    "occupancy": ctypes.CFUNCTYPE(_INT, _INT, _SIZE),
}


class Runtime(ctypes.Structure):
    _fields_ = (*_FUNCTIONS.items(), ("ordinal", _INT))


class Schedules:
    """One for each launch in turn. Any three in a row have the three paces."""

    def __init__(self, seed: int) -> None:
        self._random, self._count = random.Random(seed), 0

    def take(self) -> tuple[Pace, int]:
        self._count += 1
        return Pace((self._count - 1) % len(Pace)), self._random.getrandbits(64)


@dataclass
class Host:
    """Serves one call of a kernel's host code. Its public methods are the `Runtime`'s functions."""

    interpreter: Path
    gpu: Gpu
    binary: Binary
    buffers: Mapping[str, range]
    """The addresses of each."""
    schedules: Schedules
    budget: int
    errors: list[BaseException] = field(default_factory=list)
    """They cannot pass through the host code, so its caller raises the first."""

    def runtime(self) -> Runtime:
        def guarded(name: str) -> Any:
            def call(*arguments: Any) -> Any:
                try:
                    return getattr(self, name)(*arguments)
                except BaseException as error:
                    self.errors.append(error)
                    return 0  # an error would only make CUTLASS print a misleading line

            return _FUNCTIONS[name](call)

        return Runtime(*map(guarded, _FUNCTIONS), self.gpu.capability << 16 | self.gpu.sm_count)

    def launch(self, pointer: Any) -> int:
        launch = pointer.contents
        if launch.unknown_attribute:
            raise Skipped(f"not simulated: the launch attribute {launch.unknown_attribute}")
        program = _program(self.interpreter, self.binary.library, launch.name.decode())
        if program.cluster:
            launch.cluster = Triple(*program.cluster)
        shared_bytes = program.shared.end - SHARED_START + launch.shared_bytes
        if (error := self._refusal(launch, shared_bytes)) or self.errors:
            return error
        parameters = bytearray(program.parameters.end)
        for index, (offset, size) in enumerate(program.parameters.variables.values()):
            parameters[offset : offset + size] = ctypes.string_at(launch.arguments[index], size)
        buffers = [Buffer(name.encode(), it.start, len(it)) for name, it in self.buffers.items()]
        blocks = self.gpu.sm_count * self.occupancy(math.prod(launch.block), shared_bytes)
        pace, seed = self.schedules.take()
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
        program.run(job)
        return 0

    def _refusal(self, launch: Launch, shared_bytes: int) -> int:
        """The error that CUDA would answer; 0 for none."""
        fits = all(0 < size <= most for size, most in zip(launch.grid, _MOST_GRID, strict=True))
        if not (fits and 0 < math.prod(launch.block) <= _MOST_THREADS):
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

    def fill(self, address: int | None, byte: int, count: int) -> int:
        start, buffers = address or 0, self.buffers.values()
        if count and not any(each.start <= start <= each.stop - count for each in buffers):
            what = f"illegal address: the host code fills {count:,} bytes that no buffer holds"
            raise DeviceFault(Finding(f"simulated fault: {what}"))
        ctypes.memset(start, byte, count)
        return 0

    def driver_function(self, name: bytes) -> int:
        if found := load(self.interpreter).simulator_driver_function(name, self.gpu.capability):
            return int(found)
        raise Skipped(f"not simulated: the driver's {name.decode()}")

    def attribute(self, value: Any, which: int) -> int:
        known = {_SM_COUNT: self.gpu.sm_count, _MOST_SHARED_BYTES: self.gpu.shared_bytes}
        if which not in known:
            raise Skipped(f"not simulated: the device attribute {which}")
        value[0] = known[which]
        return 0

    def occupancy(self, threads: int, shared_bytes: int) -> int:
        """The blocks that an SM holds. A warp's registers come in 256s, from its scheduler's."""
        warps = round_up(threads, _WARP) // _WARP
        warp_registers = round_up(max(self.binary.code.registers, 1) * _WARP, 256)
        most_warps = _SM_REGISTERS // _WARP_SCHEDULERS // warp_registers * _WARP_SCHEDULERS
        room = (self.gpu.shared_bytes + SHARED_START) // (shared_bytes + SHARED_START)
        return max(min(min(most_warps, _SM_THREADS // _WARP) // warps, room, _SM_BLOCKS), 1)


@lru_cache(maxsize=16)
def _program(interpreter: Path, library: Path, name: str) -> Program:
    return Program(interpreter, read_entry(read_ptx(library), name))
