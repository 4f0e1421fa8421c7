"""The GPU's clocks, and why they are held down. Nothing here sets one."""

import contextlib

from pytest_cutlass.core.deferred import nvml, torch
from pytest_cutlass.core.measurements import Clocks

_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}
"""By their bits in nvml.h."""


def card() -> str:
    """The GPU's UUID, as `nvidia-smi -L` gives it."""
    return f"GPU-{torch.cuda.get_device_properties(0).uuid}"


class Sensors:
    """Reads nothing where NVML will not answer, as in some containers."""

    def __init__(self) -> None:
        self._readings: list[tuple[int, int, int, int]] = []

    def read(self) -> None:
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlInit()
            gpu = nvml.nvmlDeviceGetHandleByUUID(card())  # NVML has its own order
            reading = (
                nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
                nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
                nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
                nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu),
            )
            self._readings.append(reading)

    @property
    def clocks(self) -> Clocks | None:
        if not self._readings:
            return None
        sm, memory, celsius, masks = zip(*self._readings, strict=True)
        reasons = {name for bit, name in _REASONS.items() if any(bit & each for each in masks)}
        return Clocks(min(sm), max(sm), min(memory), max(celsius), tuple(sorted(reasons)))
