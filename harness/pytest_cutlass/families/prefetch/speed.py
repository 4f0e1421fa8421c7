"""The time of one device's prefetch from the host, beside that of every camera that it touches."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytest_cutlass import ops
from pytest_cutlass.checks.speed import timing_verdict
from pytest_cutlass.core.cases import StandaloneCase
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.executors.cuda.device import driver_release
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.timing import Samples, interleave
from pytest_cutlass.families.prefetch.images import ImageLayout, Images, Span
from pytest_cutlass.families.prefetch.pages import ManagedImages, check_spans


def time_4k_share(devices: int, case: StandaloneCase) -> list[Verdict]:
    images = Images(ImageLayout.CHANNELS_LAST, 1, 2160, 3840, (3,), 4, 16)
    spans = rivals(images, devices)
    if (verdict := check_spans(case, images, spans[:1])).outcome is not Outcome.PASSED:
        return [verdict]
    samples, moved, _ = race(ManagedImages(images, case.seed), *spans)
    peer = "whole cameras", f"driver {driver_release()}"
    return [verdict, timing_verdict(case.id, Cuda(), samples, peer, 0, moved)]


def rivals(images: Images, devices: int) -> tuple[Span, Span]:
    """The second device's tiles, which may start inside a row; and all those of its cameras."""
    first, count = ops.split_tiles(images.tiles, devices)[1]
    a_camera = images.tiles // images.cameras
    start = first - first % a_camera
    return (first, count), (start, round_up(first + count, a_camera) - start)


def race(memory: ManagedImages, own: Span, peer: Span) -> tuple[Samples, int, int]:
    """The samples, and the bytes of each span."""

    @contextlib.contextmanager
    def from_the_host() -> Iterator[None]:
        with watched(Check.SPEED):
            memory.evict()
            yield
            memory.evict()  # for the peer, which comes next

    calls = partial(memory.fetch, own), partial(memory.fetch, peer)
    # By the host's clock: the GPU's stopwatch may repeat a call, which would then move nothing.
    samples = interleave(itertools.repeat(calls), from_the_host)
    ours, theirs = (sum(stop - start for start, stop in call()) for call in calls)
    return replace(samples, waits_for_host=True), ours, theirs
