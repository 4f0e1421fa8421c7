"""Managed memory, through the driver API. A GPU is named by its ordinal, as in torch."""

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

from pytest_cutlass.core.deferred import Tensor, driver, torch
from pytest_cutlass.executors.cuda.device import Allocation, DriverError, checked


def skip_reason(gpu: int) -> str:
    """Why nothing can be prefetched to that GPU; empty if it can."""
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
    if checked(driver.cuDeviceGetAttribute(attribute, checked(driver.cuDeviceGet(gpu)))):
        return ""
    return f"a prefetch needs concurrent managed access, which GPU {gpu} lacks"


def allocate(size: int) -> Tensor:
    """`size` bytes, as a tensor of torch's current GPU."""
    gpu, for_all = torch.cuda.current_device(), driver.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL.value
    with _current(gpu):
        address = int(checked(driver.cuMemAllocManaged(size, for_all)))

    def release() -> None:  # every call fails after a GPU fault
        with contextlib.suppress(DriverError), _current(gpu):
            driver.cuCtxSynchronize()  # torch lets go of a tensor that kernels still use
            driver.cuMemFree(address)

    return torch.as_tensor(Allocation(address, size, release), device=f"cuda:{gpu}")


def is_managed(address: int) -> bool:
    # The call for one attribute fails for an address that the driver does not know.
    attributes = [driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED]
    return bool(checked(driver.cuPointerGetAttributes(1, attributes, address))[0])


def prefetch(
    address: int, ranges: list[tuple[int, int]], stream: "torch.cuda.Stream", to_host: bool = False
) -> None:
    """Queue a move of each range of bytes to the stream's GPU. The driver refuses an empty one."""
    kinds, place = driver.CUmemLocationType, driver.CUmemLocation()
    place.type = kinds.CU_MEM_LOCATION_TYPE_HOST if to_host else kinds.CU_MEM_LOCATION_TYPE_DEVICE
    place.id = stream.device.index
    # CUDA 13 gave this form the plain name. Its batched one cannot take torch's default stream.
    queue = getattr(driver, "cuMemPrefetchAsync_v2", driver.cuMemPrefetchAsync)
    with _current(stream.device.index):
        for start, stop in ranges:
            checked(queue(address + start, stop - start, place, 0, stream.cuda_stream))


def last_prefetched_to(address: int) -> int:
    """The GPU that the page was last asked to move to; negative for the host, or for nowhere."""
    attribute = driver.CUmem_range_attribute.CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION
    return int(checked(driver.cuMemRangeGetAttribute(4, attribute, address, 1)))


@contextlib.contextmanager
def _current(gpu: int) -> Iterator[None]:
    """The default stream means that of the thread's context, which may be another's, or absent."""
    checked(driver.cuCtxPushCurrent(_primary_context(gpu)))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


@cache
def _primary_context(gpu: int) -> Any:
    """The one that torch uses. Like torch, we keep it for good."""
    return checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(gpu))))
