"""Each kernel's host code accepts and refuses what its cases expect. Needs no GPU."""

import pytest

from pytest_cutlass.checks.host import check_acceptance, check_pipeline
from pytest_cutlass.plugin.outcome import RunningTask


@pytest.mark.host
def test_agrees(cutlass_task: RunningTask) -> None:
    cutlass_task.check(kernel=check_pipeline, each_case=check_acceptance)
