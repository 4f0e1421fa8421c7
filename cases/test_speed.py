"""Each timed case gives right answers, and is no slower than its history says."""

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from pytest_cutlass.plugin.outcome import RunningTask


@pytest.mark.speed
def test_keeps_pace(cutlass_task: RunningTask, benchmark: BenchmarkFixture) -> None:
    cutlass_task.time(benchmark)
