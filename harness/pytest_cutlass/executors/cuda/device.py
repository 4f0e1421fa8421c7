"""The GPU, through the driver API."""

import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from pytest_cutlass.core.child import Fatal
from pytest_cutlass.executors.gpu import Gpu


class DriverError(Exception):
    """The message is the driver's name for the error."""


@dataclass(frozen=True)
class NoGpu:
    reason: str


@cache
def find_gpu(rank: int = 0) -> Gpu | NoGpu:
    """Processes of one host take the visible GPUs in turn, by their ranks. Creates no context."""
    from cuda.bindings import driver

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
    import pynvml

    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:  # some containers have the driver without it
        return "unknown"


def synchronize(asleep: bool = False) -> None:
    """Wait for the GPU. An error in a kernel ruins the context for good, so it is `Fatal`.

    The driver spins. To be `asleep` while the default stream works leaves the core to others.
    """
    from cuda.bindings import driver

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
    from cuda.bindings import driver

    flags = driver.CUevent_flags
    return checked(
        driver.cuEventCreate(flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING)
    )


def checked(answer: tuple[Any, ...]) -> Any:
    status, *values = answer
    if status != 0:
        raise DriverError(status.name)
    return values[0] if values else None
