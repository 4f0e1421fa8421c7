"""Each case of a GPU subject passes every check that applies to it."""

import pytest

from pytest_cutlass.plugin.outcome import RunningTask


@pytest.mark.gpu
def test_conforms(cutlass_task: RunningTask) -> None:
    cutlass_task.check()
