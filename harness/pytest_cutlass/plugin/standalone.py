"""The suite's plain tests, which have no subject: each is one case, placed by its markers."""

from typing import Any

import pytest

from pytest_cutlass.core.cases import Case, Question, Topic
from pytest_cutlass.core.terms import Family, Level, Stage, Target
from pytest_cutlass.emit.helpers import Helpers
from pytest_cutlass.plugin.benchmark import times_cases
from pytest_cutlass.plugin.options import replaces_registry
from pytest_cutlass.plugin.xdist import rank_of
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.subjects.compiled import CompiledKernel


def standalone_task(item: pytest.Item) -> Task | None:
    """None if this run leaves the test out. `test_b[c]` in test_a.py has the id "a/b-c"."""
    option = item.config.option
    (stage,) = filter(item.get_closest_marker, Stage)
    if replaces_registry(item.config) or (stage is Stage.SPEED and not times_cases(item.config)):
        return None
    families = tuple(filter(item.get_closest_marker, Family))
    target = Target.CUDA if stage in (Stage.GPU, Stage.SPEED) else Target.CPU
    topic: Any = Topic(item.path.stem.removeprefix("test_"), target, families)
    if Family.HELPERS in families:  # their library is compiled and carried like a kernel
        if option.cutlass_level is Level.SMOKE:
            return None
        topic = CompiledKernel(Helpers())
    name = item.name.removeprefix("test_").removesuffix("]").replace("[", "-", 1)
    case = Case(topic, Question(name), run_seed=option.cutlass_seed)
    return Task(case.id, stage, topic, [case], rank_of(item.config).number)
