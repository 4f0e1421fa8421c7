"""The registry and users' candidates as test items: one for each kernel or case of a stage."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.terms import BadInput, Stage
from pytest_cutlass.plugin import state
from pytest_cutlass.plugin.benchmark import times_cases
from pytest_cutlass.plugin.options import given_paths, replaces_registry
from pytest_cutlass.plugin.state import session_key, session_of, task_key, task_of

if TYPE_CHECKING:
    from pytest_cutlass.runner.tasks import Task

_ADD_THE_SUITE = "add `--pyargs pytest_cutlass.cases`"

_collected_key = pytest.StashKey[bool]()


def may_run_ahead(item: pytest.Item, task: "Task") -> bool:
    """Not a user's function, which may not run twice at once, nor a test that a mark may skip."""
    return task.can_share and task_key not in item.stash and not _may_skip(item)


def _may_skip(item: pytest.Item) -> bool:
    return any(map(item.get_closest_marker, ("skip", "skipif", "xfail")))


def pytest_sessionstart(session: pytest.Session) -> None:
    # Raised during collection, a mistake in the user's files would come with a traceback.
    config = session.config
    if given_paths(config) or replaces_registry(config) or config.option.cutlass_sanitizer:
        session_of(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if state.FIXTURE not in metafunc.fixturenames:
        return
    metafunc.config.stash[_collected_key] = True
    (stage,) = (each for each in Stage if metafunc.definition.get_closest_marker(each))
    tasks = session_of(metafunc.config).tasks(stage)
    try:
        state.claim_ids(metafunc.config, {task.subject.id for task in tasks}, "the registry")
    except BadInput as error:
        raise pytest.Collector.CollectError(error) from None
    parameters = [
        pytest.param(task, id=task.id, marks=[getattr(pytest.mark, name) for name in task.markers])
        for task in tasks
    ]
    metafunc.parametrize(state.FIXTURE, parameters, indirect=True)


@pytest.hookimpl(tryfirst=True, specname="pytest_pycollect_makeitem")
def pytest_pycollect_makeitem_of_candidate(
    collector: pytest.Collector, name: str, obj: Any
) -> list[pytest.Item] | None:
    if not declarations(obj):
        return None
    from pytest_cutlass.plugin.candidates import collect

    return collect(collector, name, obj)


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem() -> Generator[None, object, object]:
    made = yield
    if not isinstance(made, list):
        return made
    kept = []
    for item in made:
        fixtures = getattr(item, "fixturenames", ())
        if state.STANDALONE_FIXTURE in fixtures:
            from pytest_cutlass.plugin.standalone import standalone_task

            if task := standalone_task(item):
                item.stash[task_key] = task
        # For a stage with no case, pytest has made a skipped placeholder.
        if task_of(item) or {state.FIXTURE, state.STANDALONE_FIXTURE}.isdisjoint(fixtures):
            kept.append(item)
    return kept


def pytest_report_collectionfinish(config: pytest.Config, items: list[pytest.Item]) -> list[str]:
    option, lines = config.option, _matches(config)
    if not items and Stage.SPEED in option.markexpr.split() and not times_cases(config):
        lines.append("the speed stage needs --cutlass-speed")
    if not items and option.cutlass_report and _collected_key not in config.stash:
        lines.append(f"for the suite's tests, {_ADD_THE_SUITE}")
    return lines


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    """An xdist controller collects nothing, and so never reports on it."""
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        for line in _matches(config):
            terminal.write_line(line)


def _matches(config: pytest.Config) -> list[str]:
    suite = config.stash.get(session_key, None)
    return [*map(str, suite.matches)] if suite else []


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if _collected_key in config.stash:
        items.sort(key=_place)
    elif (option := replaces_registry(config)) and not config.getoption("lf", False):
        raise pytest.UsageError(f"{option} needs the suite's tests: {_ADD_THE_SUITE}")


@pytest.hookimpl(trylast=True, specname="pytest_collection_modifyitems")
def pytest_collection_modifyitems_once_selected(
    config: pytest.Config, items: list[pytest.Item]
) -> None:
    """A candidate that several modules import runs once, unless a mark may skip it there."""
    seen, copies = set(), set()
    for item in sorted((each for each in items if task_key in each.stash), key=_may_skip):
        if (key := (item.stash[task_key].stage, item.stash[task_key].id)) in seen:
            copies.add(item)
        elif not _may_skip(item):
            seen.add(key)
    if copies:
        items[:] = (each for each in items if each not in copies)
        config.hook.pytest_deselected(items=list(copies))


def _place(item: pytest.Item) -> tuple[int, ...]:
    """Tests run by stage. Those that the pool cannot take go first, and its searches last.

    It works on the rest meanwhile.
    """
    if not (task := task_of(item)):
        return (-1,)
    is_ahead = may_run_ahead(item, task)
    return list(Stage).index(task.stage), is_ahead, is_ahead and task.searches
