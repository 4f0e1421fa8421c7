import gc
from functools import partial

import prefetch_mutants as mutants
import pytest
import torch
from managed_mock import HOST, MockDriver

from pytest_cutlass.core.cases import Case, Standalone
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Check, Outcome, overall
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.families.prefetch import speed as prefetch_speed
from pytest_cutlass.families.prefetch.images import ImageLayout, Images
from pytest_cutlass.families.prefetch.pages import ManagedImages, check_pages
from pytest_cutlass.families.prefetch.plans import check_ranges, check_refusals, check_split
from pytest_cutlass.subjects.subject import Component

CASE = Case(
    Component(id="prefetch", target=Target.CPU, families=(), executor=Cpu()), Standalone("mutant")
)
LAST, FIRST, PER_TILE = ImageLayout


def name(value):
    return getattr(value, "__name__", "")


@pytest.fixture(params=["mock", "gpu"])
def _driver(request, monkeypatch):
    if request.param == "mock":
        MockDriver(monkeypatch)
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    yield
    gc.collect()  # a traceback may hold memory that only this driver can free


def failure(verdicts, check):
    assert overall(verdicts) is Outcome.FAILED
    first = next(each for each in verdicts if each.outcome is Outcome.FAILED)
    assert first.check is check
    return first.detail


def test_the_masks_of_a_span_that_wraps_around_a_row():
    masks = Images(LAST, 1, 3, 5, (), 1, 2).masks((2, 2))
    owned, allowed = ("".join("01"[int(each)] for each in mask) for mask in masks)
    assert owned == "00001" + "00001" + "11000"
    assert allowed == "00001" + "11111" + "11000"


@pytest.mark.parametrize(
    ("mutant", "check", "words"),
    [
        (mutants.channels_last_offsets, partial(check_ranges, FIRST), "left out"),
        (mutants.unclipped_edge, partial(check_ranges, LAST), "leaves the tensor"),
        (mutants.whole_cameras, partial(check_ranges, LAST), "looser"),
        (mutants.one_interval_for_all_channels, partial(check_ranges, FIRST), "looser"),
        (mutants.unmerged, partial(check_ranges, LAST), "not sorted and merged"),
        (mutants.unsorted, partial(check_ranges, FIRST), "not sorted and merged"),
        (mutants.inclusive_stop, partial(check_ranges, LAST), "left out"),
        (mutants.counts_elements, partial(check_ranges, PER_TILE), "left out"),
        (mutants.empty_range, partial(check_ranges, LAST), "a range is empty"),
        (mutants.clamps_the_span, check_refusals, "a bad span is not refused"),
        (mutants.copies_a_view, check_refusals, "not refused as non-contiguous"),
        (mutants.loses_the_remainder, check_split, "each tile once"),
        (mutants.last_takes_the_remainder, check_split, "could be smaller"),
        (mutants.idle_devices_start_past_the_end, check_split, "no valid span"),
    ],
    ids=name,
)
def test_a_faulty_plan_fails_for_its_own_reason(monkeypatch, mutant, check, words):
    mutants.plant(monkeypatch, mutant)
    assert words in failure(check(CASE), Check.PLAN)


@pytest.mark.usefixtures("_driver")
@pytest.mark.parametrize("layout", ImageLayout)
def test_the_right_prefetch_passes(layout):
    assert overall(check_pages(layout, 4, CASE)) is Outcome.PASSED


@pytest.mark.usefixtures("_driver")
@pytest.mark.parametrize(
    ("mutant", "layout", "words"),
    [
        (mutants.channels_last_offsets, FIRST, "were not prefetched"),
        (mutants.whole_cameras, LAST, "outside the share"),
        (mutants.empty_range, PER_TILE, "CUDA_ERROR_INVALID_VALUE"),
        (mutants.ignores_the_storage_offset, LAST, "were not prefetched"),
        (mutants.issues_only_the_first, FIRST, "were not prefetched"),
        (mutants.issues_to_the_host, LAST, "were not prefetched"),
        (mutants.reports_no_ranges, LAST, "as the returned ranges say"),
        (mutants.clears_the_tensor, LAST, "contents have changed"),
    ],
    ids=name,
)
def test_a_faulty_prefetch_fails_by_the_drivers_report(monkeypatch, mutant, layout, words):
    mutants.plant(monkeypatch, mutant)
    assert words in failure(check_pages(layout, 4, CASE), Check.PAGES)


def test_a_gpu_without_concurrent_managed_access_skips(monkeypatch):
    MockDriver(monkeypatch).is_concurrent = False
    for verdict in *check_pages(LAST, 2, CASE), *prefetch_speed.time_4k_share(2, CASE):
        assert verdict.outcome is Outcome.SKIPPED
        assert "concurrent managed access" in verdict.detail


def test_every_timed_prefetch_starts_from_the_host(monkeypatch):
    mock, images = MockDriver(monkeypatch), Images(LAST, 3, 8, 4, (), 1, 2)
    spans = prefetch_speed.rivals(images, 4)
    assert spans == ((6, 6), (0, 16))
    samples, *sizes = prefetch_speed.race(ManagedImages(images), *spans)
    assert sizes == [24, 64]
    destinations = [to for _, _, to, _ in mock.prefetches][:-2]  # the last two give the sizes
    assert destinations == [HOST, 0] * (len(destinations) // 2)
    assert destinations.count(0) > 2 * len(samples.own) > 0
