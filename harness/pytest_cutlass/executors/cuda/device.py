"""The GPU, through the driver API."""

import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from pytest_cutlass.core.child import Fatal
from pytest_cutlass.core.deferred import driver, nvml
from pytest_cutlass.executors.executor import Gpu


class DriverError(Exception):
    """The message is the driver's name for the error."""


@dataclass(frozen=True)
class NoGpu:
    reason: str


@cache
def find_gpu(rank: int = 0) -> Gpu | NoGpu:
    """Processes of one host take the visible GPUs in turn, by their ranks. Creates no context."""
    try:
        checked(driver.cuInit(0))
        count = checked(driver.cuDeviceGetCount())
        device = checked(driver.cuDeviceGet(rank % count))
    except RuntimeError:  # libcuda does not load
        return NoGpu("no NVIDIA driver is installed")
    except DriverError as error:
        return NoGpu(f"the driver finds no usable GPU ({error})")

    def attribute(name: str) -> int:
        member = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(member, device)))

    version = checked(driver.cuDriverGetVersion())
    visible = os.getenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    return Gpu(
        name=checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR")
        + attribute("COMPUTE_CAPABILITY_MINOR"),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        cuda=(version // 1000, version % 1000 // 10),
        address=visible[rank % count],
        memory_bytes=checked(driver.cuDeviceTotalMem(device)),
        is_shared=attribute("COMPUTE_MODE") == 0,
    )


@cache
def driver_release() -> str:
    """Such as "580.65.06"."""
    try:
        nvml.nvmlInit()
        return str(nvml.nvmlSystemGetDriverVersion())
    except nvml.NVMLError:  # some containers have the driver without it
        return "unknown"


def synchronize(asleep: bool = False) -> None:
    """Wait for the GPU. An error in a kernel ruins the context for good, so it is `Fatal`.

    The driver spins. To be `asleep` while the default stream works leaves the core to others.
    """
    try:
        if asleep:
            checked(driver.cuEventRecord(_sleeping_event(), driver.CUstream(0)))
            checked(driver.cuEventSynchronize(_sleeping_event()))
        checked(driver.cuCtxSynchronize())
    except DriverError as error:
        text = str(error).removeprefix("CUDA_ERROR_").replace("_", " ").lower()
        likely = ""
        if text == "illegal address":
            likely = "an access outside a buffer: each lies against unmapped pages"
        raise Fatal(f"GPU fault: {text} ({error})", likely=likely) from None


@cache
def _sleeping_event() -> Any:
    flags = driver.CUevent_flags
    event = driver.cuEventCreate(flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING)
    return checked(event)


def checked(answer: tuple[Any, ...]) -> Any:
    status, *values = answer
    if status != 0:
        raise DriverError(status.name)
    return values[0] if values else None


class Allocation:
    """Memory from the driver, for `torch.as_tensor`. It is released when its last view goes."""

    def __init__(self, address: int, size: int, release: Callable[[], None]) -> None:
        weakref.finalize(self, release).atexit = False
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 3,
        }
