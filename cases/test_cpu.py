"""Each case of a CPU subject passes every check that applies to it."""

import pytest

from pytest_cutlass.plugin.outcome import RunningTask


@pytest.mark.cpu
def test_conforms(cutlass_task: RunningTask) -> None:
    cutlass_task.check()
