"""The suite's standalone tests, which have no subject: each is one case, placed by its markers.

A test module that needs compiled code names it as its `KERNEL`, and is left out of the smoke level.
"""

import pytest

from pytest_cutlass.core.cases import Case, Standalone
from pytest_cutlass.core.terms import Family, Level, Stage, Target
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.plugin.benchmark import times_cases
from pytest_cutlass.plugin.options import replaces_registry
from pytest_cutlass.plugin.xdist import rank_of
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.subjects.subject import Component


def standalone_task(item: pytest.Function) -> Task | None:
    """None if this run leaves the test out. `test_b[c]` in test_a.py has the id "a/b-c"."""
    option = item.config.option
    (stage,) = filter(item.get_closest_marker, Stage)
    if replaces_registry(item.config) or (stage is Stage.SPEED and not times_cases(item.config)):
        return None
    families = tuple(filter(item.get_closest_marker, Family))
    executor = Cuda() if stage in (Stage.GPU, Stage.SPEED) else Cpu()
    id = item.path.stem.removeprefix("test_")
    kernel = getattr(item.module, "KERNEL", None)
    if kernel and option.cutlass_level is Level.SMOKE:
        return None
    target = Target(executor.device)
    about = Component(id=id, target=target, families=families, executor=executor, kernel=kernel)
    name = item.name.removeprefix("test_").removesuffix("]").replace("[", "-", 1)
    case = Case(about, Standalone(name), run_seed=option.cutlass_seed)
    return Task(case.id, stage, about, [case], rank_of(item.config).number)
