"""Each kernel compiles for its target, and its machine code holds the intended MMA instruction."""

import pytest

from pytest_cutlass.plugin.outcome import RunningTask


@pytest.mark.build
def test_compiles(cutlass_task: RunningTask) -> None:
    cutlass_task.check()
