"""The GPU, through the driver API. The first visible one is used."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pytest_cutlass.runtime.child import Fatal


class DriverError(Exception):
    """The message is the driver's name for the error."""


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int
    """90 for compute capability 9.0."""
    sm_count: int
    shared_bytes: int
    """The most that one thread block can have."""
    cuda: tuple[int, int]
    """The latest version that the driver supports."""


@dataclass(frozen=True)
class NoGpu:
    reason: str


@cache
def find_gpu() -> Gpu | NoGpu:
    """Creates no context."""
    from cuda.bindings import driver

    try:
        checked(driver.cuInit(0))
        device = checked(driver.cuDeviceGet(0))
    except RuntimeError:  # libcuda does not load
        return NoGpu("no NVIDIA driver is installed")
    except DriverError as error:
        return NoGpu(f"the driver finds no usable GPU ({error})")

    def attribute(name: str) -> int:
        member = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute(member, device)))

    version = checked(driver.cuDriverGetVersion())
    return Gpu(
        name=checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR")
        + attribute("COMPUTE_CAPABILITY_MINOR"),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        cuda=(version // 1000, version % 1000 // 10),
    )


def driver_release() -> str:
    """Such as "580.65.06"."""
    import pynvml

    pynvml.nvmlInit()
    return str(pynvml.nvmlSystemGetDriverVersion())


def synchronize() -> None:
    """Wait for the GPU. An error in a kernel spoils the context for good, so it is `Fatal`."""
    from cuda.bindings import driver

    try:
        checked(driver.cuCtxSynchronize())
    except DriverError as error:
        text = str(error).removeprefix("CUDA_ERROR_").replace("_", " ").lower()
        hint = "\nlikely  an access outside a buffer: each lies against unmapped pages"
        raise Fatal(f"GPU fault: {text} ({error})" + hint * (text == "illegal address")) from None


def checked(answer: tuple[Any, ...]) -> Any:
    status, *values = answer
    if status != 0:
        raise DriverError(status.name)
    return values[0] if values else None
