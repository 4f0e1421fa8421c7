"""Prefetch plans against a mask of pixels, on drawn images. Needs no GPU."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pytest_cutlass import ops
from pytest_cutlass.checks.search import find
from pytest_cutlass.core.cases import StandaloneCase
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.families.prefetch.images import ImageLayout, Images, Mask, Span
from pytest_cutlass.oracle.problem import Choose, one_of

T = TypeVar("T")

_DRAWS = 200


def check_ranges(layout: ImageLayout, case: StandaloneCase) -> list[Verdict]:
    def draw(choose: Choose) -> tuple[Images, Span]:
        images = Images.drawn(layout, choose)
        first, stop = sorted(choose(images.tiles + 1) for _ in range(2))
        return images, (first, stop - first)

    def fault(images: Images, span: Span) -> str:
        return _fault_of_ranges(_plan(ops.prefetch_ranges, images, span)(), images, span)

    return _search(case, draw, fault)


def check_split(case: StandaloneCase) -> list[Verdict]:
    def fault(tiles: int, devices: int) -> str:
        spans = ops.split_tiles(tiles, devices)
        dealt = [tile for first, count in spans for tile in range(first, first + count)]
        if len(spans) != devices or dealt != list(range(tiles)):
            return f"the shares do not hold each tile once, in the devices' order: {spans}"
        if any(not 0 <= first <= first + count <= tiles for first, count in spans):
            return f"an empty share is no valid span: {spans}"
        if (max(count for _, count in spans) - 1) * devices >= tiles:
            return f"the largest share could be smaller: {spans}"
        return ""

    return _search(case, lambda choose: (choose(40), 1 + choose(16)), fault)


def check_refusals(case: StandaloneCase) -> list[Verdict]:
    def draw(choose: Choose) -> tuple[Images, Span]:
        images = Images.drawn(one_of(list(ImageLayout), choose), choose)
        inside, by = choose(images.tiles + 1), 1 + choose(3)
        overlong, beyond = (inside, images.tiles - inside + by), (images.tiles + by, 0)
        return images, one_of((overlong, beyond, (-by, inside), (inside, -by)), choose)

    def fault(images: Images, span: Span) -> str:
        if not _refuses(_plan(ops.prefetch_ranges, images, span), "tile"):
            return "a bad span is not refused"
        wide = torch.empty(2, images.height + 1, 2 * images.width + 2, device="cpu")
        for view in wide[..., ::2], wide[:, 1:], wide.mT, wide[:1].expand_as(wide):
            if not _refuses(partial(ops.prefetch_tiles, view, images.tile, 0, 1), "contiguous"):
                return f"a tensor with strides {view.stride()} is not refused as non-contiguous"
        return ""

    return _search(case, draw, fault)


def covered(ranges: list[tuple[int, int]], size: int) -> Mask:
    mask = np.zeros(size, bool)
    for start, stop in ranges:
        mask[start:stop] = True
    return mask


def _fault_of_ranges(ranges: list[tuple[int, int]], images: Images, span: Span) -> str:
    ends = [end for pair in ranges for end in pair]
    if any(not 0 <= end <= images.size for end in ends):
        return f"a range leaves the tensor's {images.size:,} bytes: {ranges}"
    if any(start >= stop for start, stop in ranges):
        return f"a range is empty: {ranges}"
    if ends != sorted(set(ends)):
        return f"the ranges are not sorted and merged: {ranges}"
    planned, (owned, allowed) = covered(ranges, images.size), images.masks(span)
    if (missed := owned & ~planned).any():
        return f"owned bytes are left out, first byte {missed.argmax():,}: {ranges}"
    if (extra := planned & ~allowed).any():
        return f"looser than one interval a plane, first at byte {extra.argmax():,}: {ranges}"
    return ""


def _plan(planner: Callable[..., T], images: Images, span: Span) -> Callable[[], T]:
    arguments = images.shape, images.itemsize, images.tile_size, *span
    return partial(planner, *arguments, channels_first=images.channels_first)


def _refuses(call: Callable[[], object], cause: str) -> bool:
    try:
        call()
    except ValueError as error:
        return cause in str(error)
    return False


def _search(
    case: StandaloneCase, draw: Callable[[Choose], tuple[Any, ...]], fault: Callable[..., str]
) -> list[Verdict]:
    """`fault` says what is wrong for one draw's arguments, or nothing."""
    faults: dict[tuple[Any, ...], str] = {}

    def fails(arguments: tuple[Any, ...]) -> bool:
        try:
            with watched(Check.PLAN):
                faults[arguments] = fault(*arguments)
        except Exception as error:
            faults[arguments] = f"raised {error!r}"
        return bool(faults[arguments])

    if smallest := find(draw, fails, _DRAWS, case.seed):
        named = map("{}={}".format, inspect.signature(fault).parameters, smallest)
        finding = Finding(faults[smallest]).noting("shrunk", f"to {', '.join(named)}")
        return [Verdict.of(case.id, Check.PLAN, finding)]
    return [Verdict(case.id, Check.PLAN, Outcome.PASSED, measures={"problems": len(faults)})]
