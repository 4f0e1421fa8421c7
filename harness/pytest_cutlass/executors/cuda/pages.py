"""GPU memory between stretches of unmapped addresses, so that an access past either end faults."""

from typing import Any

from pytest_cutlass.core.deferred import Tensor, driver, torch
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.executors.cuda.device import Allocation, checked

_FENCE_BYTES = 2**30  # addresses cost nothing
_MOST_KEPT_BYTES = 2**28

_kept: list[tuple[int, int]] = []
"""The start and the size of mappings that are free again. Mapping holds up other processes."""


def fenced(size: int) -> Tensor:
    """At least `size` bytes, in whole pages. They are given up when the last view of them goes."""
    torch.cuda.synchronize()  # makes torch's context the current one, and ends all use of `_kept`
    place = driver.CUmemAllocationProp()
    place.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    place.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    place.location.id = int(checked(driver.cuCtxGetDevice()))
    least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    size = round_up(size, checked(driver.cuMemGetAllocationGranularity(place, least)))
    if mapping := next((each for each in _kept if each[1] == size), None):
        _kept.remove(mapping)
    start = mapping[0] if mapping else _map(size, place)
    return torch.as_tensor(Allocation(start, size, lambda: _give_up(start, size)), device="cuda")


def _map(size: int, place: Any) -> int:
    access = driver.CUmemAccessDesc()
    access.location = place.location
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    handle = checked(driver.cuMemCreate(size, place, 0))
    reserved = checked(driver.cuMemAddressReserve(size + 2 * _FENCE_BYTES, 0, 0, 0))
    start = int(reserved) + _FENCE_BYTES
    checked(driver.cuMemMap(start, size, 0, handle, 0))
    checked(driver.cuMemRelease(handle))  # the mapping holds the memory from here on
    checked(driver.cuMemSetAccess(start, size, [access], 1))
    return start


def _give_up(start: int, size: int) -> None:
    _kept.append((start, size))
    while sum(size for _, size in _kept) > _MOST_KEPT_BYTES:
        start, size = _kept.pop(0)
        driver.cuMemUnmap(start, size)  # unchecked, since every call fails after a GPU fault
        driver.cuMemAddressFree(start - _FENCE_BYTES, size + 2 * _FENCE_BYTES)
