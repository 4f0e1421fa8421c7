"""Answers a kernel's host code in place of the CUDA runtime. Mirrors `kernels/abi/runtime.h`."""

import ctypes
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_cutlass.executors.executor import Skipped
from pytest_cutlass.executors.simulator.device import Device, Launch, Schedules
from pytest_cutlass.executors.simulator.interpreter import Program
from pytest_cutlass.executors.simulator.ptx import read_entry
from pytest_cutlass.toolchain.binary import read_ptx

_SM_COUNT, _MOST_SHARED_BYTES = 16, 97  # CUDA's numbers for a device's attributes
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


@dataclass
class Host:
    """Serves one call of a kernel's host code. Its public methods are the `Runtime`'s functions."""

    device: Device
    library: Path
    schedules: Schedules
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

        gpu = self.device.gpu
        return Runtime(*map(guarded, _FUNCTIONS), gpu.capability << 16 | gpu.sm_count)

    def launch(self, pointer: Any) -> int:
        launch = pointer.contents
        if launch.unknown_attribute:
            raise Skipped(f"not simulated: the launch attribute {launch.unknown_attribute}")
        program = _program(self.device.interpreter, self.library, launch.name.decode())
        if self.errors:
            return 0
        sizes = (each.size for each in program.parameters.variables.values())
        arguments = [ctypes.string_at(launch.arguments[i], size) for i, size in enumerate(sizes)]
        return self.device.run(program, launch, arguments, self.schedules.take)

    def fill(self, address: int | None, byte: int, count: int) -> int:
        self.device.fill(address or 0, byte, count)
        return 0

    def driver_function(self, name: bytes) -> int:
        return self.device.driver_function(name)

    def attribute(self, value: Any, which: int) -> int:
        gpu = self.device.gpu
        known = {_SM_COUNT: gpu.sm_count, _MOST_SHARED_BYTES: gpu.shared_bytes}
        if which not in known:
            raise Skipped(f"not simulated: the device attribute {which}")
        value[0] = known[which]
        return 0

    def occupancy(self, threads: int, shared_bytes: int) -> int:
        return self.device.occupancy(threads, shared_bytes)


@lru_cache(maxsize=16)
def _program(interpreter: Path, library: Path, name: str) -> Program:
    return Program(interpreter, read_entry(read_ptx(library), name))
