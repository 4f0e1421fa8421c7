"""Each case of a compiled kernel passes every check that applies to it, on the simulator."""

import pytest

from pytest_cutlass.plugin.outcome import RunningTask


@pytest.mark.sim
def test_conforms(cutlass_task: RunningTask) -> None:
    cutlass_task.check()
