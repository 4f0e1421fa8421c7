"""Each device's prefetch holds its own tiles and little else, as planned and as reported."""

from functools import partial

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from pytest_cutlass.families.prefetch.images import ImageLayout
from pytest_cutlass.families.prefetch.pages import check_pages
from pytest_cutlass.families.prefetch.plans import check_ranges, check_refusals, check_split
from pytest_cutlass.families.prefetch.speed import time_4k_share
from pytest_cutlass.plugin.outcome import RunningTask

pytestmark = pytest.mark.prefetch
each_split = pytest.mark.parametrize("devices", [2, 4, 8], ids="{}shares".format)


@pytest.mark.cpu
@pytest.mark.parametrize("layout", ImageLayout)
def test_ranges(cutlass_standalone: RunningTask, layout: ImageLayout) -> None:
    cutlass_standalone.check(each_case=partial(check_ranges, layout))


@pytest.mark.cpu
def test_split(cutlass_standalone: RunningTask) -> None:
    cutlass_standalone.check(each_case=check_split)


@pytest.mark.cpu
def test_refusals(cutlass_standalone: RunningTask) -> None:
    cutlass_standalone.check(each_case=check_refusals)


@pytest.mark.gpu
@each_split
@pytest.mark.parametrize("layout", ImageLayout)
def test_pages(cutlass_standalone: RunningTask, layout: ImageLayout, devices: int) -> None:
    cutlass_standalone.check(each_case=partial(check_pages, layout, devices))


@pytest.mark.speed
@each_split
def test_4k(cutlass_standalone: RunningTask, benchmark: BenchmarkFixture, devices: int) -> None:
    cutlass_standalone.time(benchmark, partial(time_4k_share, devices))
