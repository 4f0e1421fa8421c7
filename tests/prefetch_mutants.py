"""Faulty planners, splits and issuers, each made from the right one."""

import math

import pytest

from pytest_cutlass import ops
from pytest_cutlass.executors.cuda import managed
from pytest_cutlass.executors.cuda.managed import prefetch
from pytest_cutlass.families.prefetch.plans import check_ranges
from pytest_cutlass.ops import managed as issuer
from pytest_cutlass.ops import prefetch_ranges, prefetch_tiles, split_tiles

PLACES = {
    "tiles": [(ops, "split_tiles")],
    "tensor": [(ops, "prefetch_tiles")],
    "address": [(managed, "prefetch")],
    "shape": [(ops, "prefetch_ranges"), (issuer, "prefetch_ranges")],
}


def plant(monkeypatch, mutant):
    """In the place of the function whose first parameter it has."""
    for module, name in PLACES[mutant.__code__.co_varnames[0]]:
        monkeypatch.setattr(module, name, mutant)


def check_ranges_of_whole_cameras(layout, case):
    """For a worker, which no patch of pytest's process reaches."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant(monkeypatch, whole_cameras)
        return check_ranges(layout, case)


def channels_last_offsets(shape, *arguments, channels_first):
    moved = (shape[0], *shape[-2:], *shape[1:-2]) if channels_first else shape
    return prefetch_ranges(moved, *arguments)


def unclipped_edge(shape, itemsize, tile, first, count, channels_first):
    padded = shape[0], math.ceil(shape[1] / tile) * tile, *shape[2:]
    if shape[0] > 1:  # so that only the end moves, and no camera's base
        padded = shape
    return prefetch_ranges(padded, itemsize, tile, first, count)


def whole_cameras(shape, itemsize, tile, first, count, channels_first):
    camera = math.prod(shape[1:]) * itemsize
    ranges = prefetch_ranges(shape, itemsize, tile, first, count, channels_first=channels_first)
    if not ranges:
        return []
    return [(ranges[0][0] // camera * camera, math.ceil(ranges[-1][1] / camera) * camera)]


def one_interval_for_all_channels(shape, *arguments, channels_first):
    ranges = prefetch_ranges(shape, *arguments, channels_first=channels_first)
    return ranges and [(ranges[0][0], ranges[-1][1])]


def unmerged(shape, itemsize, *arguments, channels_first):
    camera = math.prod(shape[1:]) * itemsize
    return [
        (max(start, base), min(stop, base + camera))
        for start, stop in prefetch_ranges(shape, itemsize, *arguments)
        for base in range(start - start % camera, stop, camera)
    ]


def unsorted(shape, *arguments, channels_first):
    return prefetch_ranges(shape, *arguments, channels_first=channels_first)[::-1]


def inclusive_stop(shape, *arguments, channels_first):
    return [(start, max(stop - 1, start + 1)) for start, stop in prefetch_ranges(shape, *arguments)]


def counts_elements(shape, itemsize, *arguments, channels_first):
    return prefetch_ranges(shape, 1, *arguments)


def empty_range(shape, *arguments, channels_first):
    return prefetch_ranges(shape, *arguments, channels_first=channels_first) or [(0, 0)]


def clamps_the_span(shape, itemsize, tile, first, count, channels_first):
    try:
        return prefetch_ranges(shape, itemsize, tile, first, count, channels_first=channels_first)
    except ValueError:
        if min(first, count) < 0:
            raise
        return []


def loses_the_remainder(tiles, devices):
    return [(device * (tiles // devices), tiles // devices) for device in range(devices)]


def last_takes_the_remainder(tiles, devices):
    *others, (first, _) = loses_the_remainder(tiles, devices)
    return [*others, (first, tiles - first)]


def idle_devices_start_past_the_end(tiles, devices):
    share = math.ceil(tiles / devices)
    return [(index * share, count) for index, (_, count) in enumerate(split_tiles(tiles, devices))]


def copies_a_view(tensor, *arguments, **options):
    return prefetch_tiles(tensor.contiguous(), *arguments, **options)


def ignores_the_storage_offset(tensor, *arguments, **options):
    return prefetch_tiles(
        tensor.as_strided(tensor.shape, tensor.stride(), 0), *arguments, **options
    )


def clears_the_tensor(tensor, *arguments, **options):
    return prefetch_tiles(tensor.zero_(), *arguments, **options)


def reports_no_ranges(tensor, *arguments, **options):
    return prefetch_tiles(tensor, *arguments, **options)[:0]


def issues_only_the_first(address, ranges, stream, to_host=False):
    prefetch(address, ranges[:1], stream, to_host)


def issues_to_the_host(address, ranges, stream, to_host=False):
    prefetch(address, ranges, stream, to_host=True)
