"""Buffers with known bytes around them. Only workers import torch, which takes seconds."""

from collections.abc import Callable
from functools import cached_property

from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import POISON

CANARY = 0xA5
"""Around an output. Poison would hide a stray write of a NaN that was itself read as poison."""

_ALIGNMENT = 16  # what TMA and the widest loads need
_BAND_BYTES = 2**13
MOST_PINNED_BYTES = 2**25


class Guarded:
    """Room for one buffer, with bands of known bytes around it.

    In fenced memory it lies against unmapped pages at one end, and has a band at the other. If it
    is smaller than `least_mapped`, a band at its end makes up the difference.
    """

    def __init__(
        self, size: int, allocate: Callable[[int], Tensor], is_fenced: bool, least_mapped: int = 1
    ) -> None:
        self.size = size
        self._room = round_up(max(size, least_mapped), _ALIGNMENT)
        self._margin = 0 if is_fenced else _BAND_BYTES
        self._region = allocate(self._room + self._margin + _BAND_BYTES)
        self._words = self._region.view(torch.int64)
        self._bands: tuple[int, bool] | None = None
        """Their byte and the buffer's end, as they are in `_loaded`."""
        self._place(at_end=True)

    def load(self, source: Tensor, band: int, at_end: bool) -> None:
        """`source` may be the buffer itself."""
        if self._bands != (band, at_end):
            self._bands = band, at_end
            self._place(at_end)
            self._loaded.view(torch.uint8).fill_(band)
            self._inside = self._loaded.view(torch.uint8)[self._start : self._start + self.size]
        self._inside.copy_(source)
        self.restore()

    @cached_property
    def _loaded(self) -> Tensor:
        return torch.empty_like(self._words)

    def poison(self) -> None:
        self._region.fill_(POISON)

    def restore(self) -> None:
        self._words.copy_(self._loaded)

    def changes(self, inside_too: bool) -> Tensor:
        """Flags for what differs since the load, with no wait. `restore` then needs a new load."""
        if not inside_too:
            self._inside.copy_(self.tensor)
        return self._words != self._loaded

    def first_change(self) -> int | None:
        """Of the last `changes`, as an offset from the buffer's start."""
        differs = self._region != self._loaded.view(torch.uint8)
        return int(differs.byte().argmax()) - self._start if differs.any() else None

    def _place(self, at_end: bool) -> None:
        self._start = len(self._region) - self._room - self._margin if at_end else self._margin
        self.tensor = self._region[self._start : self._start + self.size]


def poison_allocator(sizes: set[int], device: str) -> None:
    """Leave poison in the blocks that `torch.empty` is likely to hand out next."""
    blocks = [torch.full((size,), POISON, dtype=torch.uint8, device=device) for size in sizes]
    blocks.clear()


def start_download(tensor: Tensor) -> Tensor:
    """To be read only after a wait for the device."""
    return tensor.to("cpu", non_blocking=len(tensor) <= MOST_PINNED_BYTES)


def download(tensor: Tensor) -> Bytes:
    return tensor.to("cpu", copy=True).numpy()
