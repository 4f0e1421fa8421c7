"""Two GPUs' worth of managed memory on the host, behaving as the driver's manual says."""

import ctypes
import mmap
from types import SimpleNamespace

import torch
from cuda.bindings import driver

from pytest_cutlass.executors.cuda import managed

OK, INVALID = driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_INVALID_VALUE
HOST, NOWHERE = -1, -2


class MockDriver:
    def __init__(self, monkeypatch):
        self.is_concurrent = True
        self.allocations, self.pages, self.contexts = {}, {}, []
        self.prefetches = []
        """The context, the stream, the destination and the size of each."""
        for name in vars(MockDriver):
            if name.startswith("cu"):
                monkeypatch.setattr(driver, name, getattr(self, name))
        monkeypatch.delattr(driver, "cuMemPrefetchAsync_v2", raising=False)
        monkeypatch.setattr(managed, "_primary_context", managed._primary_context.__wrapped__)
        monkeypatch.setattr(torch, "as_tensor", as_tensor)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "current_stream", current_stream)

    def holds(self, address, size):
        spans = self.allocations.items()
        return any(at <= address < address + size <= at + len(each) for at, each in spans)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, self.is_concurrent

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, f"context {device}"

    def cuCtxPushCurrent(self, context):
        return OK, self.contexts.append(context)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuCtxSynchronize(self):
        return (OK,)

    def cuMemAllocManaged(self, size, flags):
        if size == 0:
            return INVALID, None
        memory = mmap.mmap(-1, size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self.allocations[address] = memory
        return OK, address

    def cuMemFree(self, address):
        del self.allocations[address]
        return (OK,)

    def cuPointerGetAttributes(self, count, attributes, address):
        return OK, [self.holds(address, 1)]

    def cuMemPrefetchAsync(self, address, size, place, flags, stream):
        if not self.holds(address, size):  # nor does it hold an empty range
            return (INVALID,)
        to = HOST if place.type == driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST else place.id
        first, last = address // mmap.PAGESIZE, (address + size - 1) // mmap.PAGESIZE
        self.pages |= dict.fromkeys(range(first, last + 1), to)
        self.prefetches.append((self.contexts[-1], stream, to, size))
        return (OK,)

    def cuMemRangeGetAttribute(self, width, attribute, address, size):
        if not self.holds(address, size):
            return INVALID, None
        return OK, self.pages.get(address // mmap.PAGESIZE, NOWHERE)


def as_tensor(owner, device):
    interface = owner.__cuda_array_interface__
    memory = (ctypes.c_char * interface["shape"][0]).from_address(interface["data"][0])
    memory.owner = owner
    return torch.frombuffer(memory, dtype=torch.uint8)


def current_stream(device=None):
    device = torch.device("cuda", device or 0)
    return SimpleNamespace(device=device, cuda_stream=f"stream {device.index}")
