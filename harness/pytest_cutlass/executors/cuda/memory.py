"""Buffers as torch tensors. Importing torch takes seconds, so only workers that run cases do."""

from typing import TYPE_CHECKING

from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.executors.cuda.pages import fenced
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.toolchain import machine

if TYPE_CHECKING:
    from torch import Tensor

CANARY = 0xA5
"""Around an output. Poison would hide a stray write of a NaN that was itself read as poison."""

TMA_BYTES = 2**17
"""With some drivers, Blackwell's TMA faults on a tensor that is not dense unless this much is
mapped from its start, although it uses none of it. CUTLASS works round that from 4.3.4 on."""

_ALIGNMENT = 16  # what TMA and the widest loads need
_BAND_BYTES = 2**13
_MOST_PINNED_BYTES = 2**25


class Guarded:
    """Room for one buffer, with bands of known bytes around it.

    On a GPU the buffer lies against unmapped pages at one end, and has a band at the other. If it
    is smaller than `least_mapped`, a band at its end makes up the difference.
    """

    def __init__(self, size: int, device: str, least_mapped: int = 1) -> None:
        import torch

        self.size = size
        self._room = round_up(max(size, least_mapped), _ALIGNMENT)
        if device == "cuda":
            self._region = fenced(self._room + _BAND_BYTES)
        else:
            self._region = torch.empty(self._room + 2 * _BAND_BYTES, dtype=torch.uint8)
        self._place(at_end=True)

    def load(self, source: "Tensor", band: int, at_end: bool) -> None:
        self._place(at_end)
        self._region.fill_(band)
        self.tensor.copy_(source)
        self._loaded = self._region.clone()

    def poison(self) -> None:
        self._region.fill_(POISON)

    def restore(self) -> None:
        self._region.copy_(self._loaded)

    def has_changed(self, inside_too: bool) -> "Tensor":
        """Since the load, without waiting for the device. `restore` then needs a new load."""
        import torch

        if not inside_too:
            self._loaded[self._start : self._start + self.size] = self.tensor
        return (self._region.view(torch.int64) != self._loaded.view(torch.int64)).any()

    def first_change(self) -> int:
        """What `has_changed` has found, as an offset from the buffer's start."""
        return int((self._region != self._loaded).byte().argmax()) - self._start

    def _place(self, at_end: bool) -> None:
        last = len(self._region) - self._room
        self._start = (last if at_end else 0) if self._region.is_cuda else _BAND_BYTES
        self.tensor = self._region[self._start : self._start + self.size]


def poison_allocator(sizes: set[int], device: str) -> None:
    """Leave poison in the blocks that `torch.empty` is likely to hand out next."""
    import torch

    blocks = [torch.full((size,), POISON, dtype=torch.uint8, device=device) for size in sizes]
    blocks.clear()


def unusable(device: str) -> str:
    """Why torch cannot put tensors on `device`; empty if it can."""
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        return f"torch {torch.__version__} cannot use this GPU: install a CUDA build that can"
    return ""


def free_bytes(device: str) -> int:
    import torch

    if device == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]
    return machine.free_bytes()


def upload(memory: Bytes, device: str) -> "Tensor":
    """Without waiting for the device, unless it is large. On the CPU it is no copy."""
    import torch

    source, pins = torch.from_numpy(memory), device == "cuda" and len(memory) <= _MOST_PINNED_BYTES
    return (source.pin_memory() if pins else source).to(device, non_blocking=pins)


def start_download(tensor: "Tensor") -> "Tensor":
    """To be read only after a wait for the device."""
    return tensor.to("cpu", non_blocking=len(tensor) <= _MOST_PINNED_BYTES)


def download(tensor: "Tensor") -> Bytes:
    return tensor.to("cpu", copy=True).numpy()
