"""Build the selected kernels, and hand each test its task."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_cutlass.core.terms import BadInput, Stage
from pytest_cutlass.plugin.benchmark import times_cases
from pytest_cutlass.plugin.collection import may_run_ahead
from pytest_cutlass.plugin.evidence import RESULT, SETUP
from pytest_cutlass.plugin.state import session_of, task_key, task_of

if TYPE_CHECKING:
    from pytest_cutlass.plugin.outcome import RunningTask


def pytest_configure(config: pytest.Config) -> None:
    if config.option.cutlass_speed:
        _start_speed(config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """pytest-benchmark's options concern us only in a run that has tests of ours."""
    config, tasks = session.config, filter(None, map(task_of, session.items))
    if config.option.cutlass_speed or not times_cases(config) or config.option.collectonly:
        return
    if any(task.stage is Stage.SPEED or config.option.benchmark_compare_fail for task in tasks):
        _start_speed(config)


def _start_speed(config: pytest.Config) -> None:
    from pytest_cutlass.plugin.speed import Speed, speed_key

    config.stash[speed_key] = Speed(config)
    config.pluginmanager.register(config.stash[speed_key])


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    """Compile before the first test: kernels build far faster together."""
    items = (each for each in getattr(session, "items", ()) if not each.get_closest_marker("skip"))
    tasks = {item: task for item in items if (task := task_of(item))}
    ahead = [task for item, task in tasks.items() if may_run_ahead(item, task)]
    option = session.config.option
    will_stop = session.testsfailed and not option.continue_on_collection_errors
    if tasks and not (option.collectonly or option.setuponly or will_stop):
        from pytest_cutlass.toolchain.compiler import MissingTool

        try:
            session_of(session.config).prepare(tasks.values(), ahead)
        except MissingTool as missing:
            raise pytest.UsageError(
                f"cannot compile the selected kernels: {missing}\n"
                "Or give --cutlass-prebuilt=DIR, or leave those kernels out with -m."
            ) from None
        except BadInput as error:
            raise pytest.UsageError(error) from None
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (task := task_of(item)) and (report.when == "call" or report.skipped):
        import msgspec

        from pytest_cutlass.plugin.outcome import RunningTask

        running = RunningTask(item, task)
        setattr(report, RESULT, msgspec.json.encode(running.result(report)).decode())
        if item.config.option.cutlass_report:
            setattr(report, SETUP, msgspec.json.encode(running.session.setup).decode())
        if isinstance(report.longrepr, tuple):  # a skip, placed wherever pytest's search ended
            path, line, _ = item.reportinfo()
            report.longrepr = str(path), (line or 0) + 1, report.longrepr[2]
    return report


@pytest.fixture
def cutlass_task(request: pytest.FixtureRequest) -> "RunningTask":
    """The kernel or case behind one of pytest-cutlass's own tests."""
    from pytest_cutlass.plugin.outcome import RunningTask

    return RunningTask(request.node, request.param)


@pytest.fixture
def cutlass_standalone(request: pytest.FixtureRequest) -> "RunningTask":
    """Makes one of pytest-cutlass's own tests a case with no subject."""
    from pytest_cutlass.plugin.outcome import RunningTask

    return RunningTask(request.node, request.node.stash[task_key])
