"""What the driver reports of each page after a prefetch. One GPU plays each device in turn."""

import mmap
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pytest_cutlass import ops
from pytest_cutlass.core.cases import StandaloneCase
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.executors.cuda import managed
from pytest_cutlass.executors.cuda.device import synchronize
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.families.prefetch.images import ImageLayout, Images, Mask, Span
from pytest_cutlass.families.prefetch.plans import covered

_PAGE = mmap.PAGESIZE
_MARGIN = 2 * _PAGE + 16  # on each side, so that the tensor starts inside a page


def check_pages(layout: ImageLayout, devices: int, case: StandaloneCase) -> list[Verdict]:
    """Ragged edges, and shares that end inside a row of tiles; then more devices than tiles."""
    channels = (1500,) if layout is ImageLayout.PER_TILE else (3,)  # a tile is to fill a page
    several = Images(layout, 3, 135, 250, channels, 4, 16)
    few = replace(several, cameras=1, tile=100)
    return [
        check_spans(case, images, ops.split_tiles(images.tiles, count))
        for images, count in ((several, devices), (few, few.tiles + devices))
    ]


def check_spans(case: StandaloneCase, images: Images, spans: Sequence[Span]) -> Verdict:
    if reason := Cuda().why_unusable() or managed.skip_reason(0):
        return Verdict.skipped(case.id, reason)
    for first, count in spans:
        with watched(Check.PAGES):
            finding = ManagedImages(images, case.seed).examine((first, count))
        if finding:
            finding = finding.noting("for", f"first_tile={first}, tile_count={count}")
            return Verdict.of(case.id, Check.PAGES, finding.noting("of", str(images)))
    return Verdict(case.id, Check.PAGES, Outcome.PASSED)


class ManagedImages:
    """A tensor of random bytes inside a larger allocation. Each method waits for the GPU."""

    def __init__(self, images: Images, seed: int = 0) -> None:
        self._images, self._stream = images, torch.cuda.current_stream()
        size, dtype = images.size + 2 * _MARGIN, getattr(torch, f"int{8 * images.itemsize}")
        self._contents = torch.from_numpy(np.random.default_rng(seed).integers(0, 256, size, "u1"))
        self._memory = ops.managed_empty([size], dtype=torch.uint8).copy_(self._contents)
        self._tensor = self._memory[_MARGIN:-_MARGIN].view(dtype).view(images.shape)

    def evict(self) -> None:
        everything = [(0, len(self._memory))]
        managed.prefetch(self._memory.data_ptr(), everything, self._stream, to_host=True)
        synchronize()

    def fetch(self, span: Span) -> list[tuple[int, int]]:
        tile_size, channels_first = self._images.tile_size, self._images.channels_first
        ranges = ops.prefetch_tiles(self._tensor, tile_size, *span, channels_first=channels_first)
        synchronize()
        return ranges

    def examine(self, span: Span) -> Finding | None:
        """Prefetches the span from the host.

        Ask this first, and once: after overlapping prefetches, the driver's report can be stale.
        """
        self.evict()
        try:
            ranges = self.fetch(span)
        except (RuntimeError, ValueError) as error:
            return Finding(f"raised {error!r}")
        if finding := self._examine_pages(span, ranges):
            return finding
        is_intact = self._memory.cpu().equal(self._contents)
        return None if is_intact else Finding("the contents have changed")

    def _examine_pages(self, span: Span, ranges: list[tuple[int, int]]) -> Finding | None:
        masks = covered(ranges, self._images.size), *self._images.masks(span)
        planned, owned, allowed = map(self._pages, masks)
        base, gpu = self._memory.data_ptr(), self._stream.device.index
        addresses = (max(base, (base // _PAGE + page) * _PAGE) for page in range(len(planned)))
        reported = np.array([managed.last_prefetched_to(each) == gpu for each in addresses])
        for wrong, words in (
            (owned & ~reported, "hold owned pixels and were not prefetched"),
            (reported & ~allowed, "were prefetched and lie outside the share"),
            (reported != planned, "are not reported as the returned ranges say"),
        ):
            if wrong.any():
                count = f"{wrong.sum():,} of {len(wrong):,}"
                return Finding(f"{count} pages {words}", first=f"page {wrong.argmax():,}")
        return None

    def _pages(self, of_tensor: Mask) -> Mask:
        """Those of the allocation that hold any of these bytes."""
        before = self._memory.data_ptr() % _PAGE + _MARGIN
        after = _MARGIN + -(before + len(of_tensor) + _MARGIN) % _PAGE
        return np.asarray(np.pad(of_tensor, (before, after)).reshape(-1, _PAGE).any(axis=1))
