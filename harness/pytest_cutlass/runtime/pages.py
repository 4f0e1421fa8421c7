"""GPU memory between stretches of unmapped addresses, so that an access past either end faults."""

import weakref
from typing import TYPE_CHECKING

from pytest_cutlass.numerics.storage import round_up
from pytest_cutlass.runtime.device import checked

if TYPE_CHECKING:
    from torch import Tensor

_FENCE_BYTES = 2**30  # addresses cost nothing


def fenced(size: int) -> "Tensor":
    """At least `size` bytes, in whole pages. They are unmapped when the last view of them goes."""
    import torch

    torch.cuda.synchronize()  # makes torch's context the current one
    return torch.as_tensor(_Pages(size), device="cuda")


class _Pages:
    def __init__(self, size: int) -> None:
        from cuda.bindings import driver

        place = driver.CUmemAllocationProp()
        place.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        place.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        place.location.id = int(checked(driver.cuCtxGetDevice()))
        access = driver.CUmemAccessDesc()
        access.location = place.location
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        size = round_up(size, checked(driver.cuMemGetAllocationGranularity(place, least)))

        handle = checked(driver.cuMemCreate(size, place, 0))
        reserved = size + 2 * _FENCE_BYTES
        base = int(checked(driver.cuMemAddressReserve(reserved, 0, 0, 0)))
        start = base + _FENCE_BYTES
        checked(driver.cuMemMap(start, size, 0, handle, 0))
        checked(driver.cuMemRelease(handle))  # the mapping holds the memory from here on
        checked(driver.cuMemSetAccess(start, size, [access], 1))

        def release() -> None:  # unchecked, since every call fails after a GPU fault
            driver.cuMemUnmap(start, size)
            driver.cuMemAddressFree(base, reserved)

        weakref.finalize(self, release)
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (start, False),
            "version": 3,
        }
