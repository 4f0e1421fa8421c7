"""Each kernel's host code agrees with us on problems, layouts and partitions. Needs no GPU."""

import pytest

from pytest_cutlass.plugin.outcome import RunningTask


@pytest.mark.host
def test_agrees(cutlass_task: RunningTask) -> None:
    cutlass_task.check()
