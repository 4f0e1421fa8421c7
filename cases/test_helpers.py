"""CUTLASS's number traits and index arithmetic agree with ours. Needs nvcc, and no GPU."""

from functools import partial

import pytest

from pytest_cutlass.families.helpers.index_arithmetic import SWEEPS, check_index
from pytest_cutlass.families.helpers.library import HELPERS
from pytest_cutlass.families.helpers.number_traits import TRAITS, check_trait
from pytest_cutlass.plugin.outcome import RunningTask

pytestmark = [pytest.mark.helpers, pytest.mark.host]
KERNEL = HELPERS


@pytest.mark.parametrize("trait", TRAITS)
def test_traits(cutlass_standalone: RunningTask, trait: str) -> None:
    cutlass_standalone.check(each_case=partial(check_trait, trait))


@pytest.mark.parametrize("helper", SWEEPS)
def test_index(cutlass_standalone: RunningTask, helper: str) -> None:
    cutlass_standalone.check(each_case=partial(check_index, helper))
