"""The closing table of what was shown, and `--cutlass-require`.

Results travel on pytest's reports, so an xdist controller sees all that its workers did.
"""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_cutlass.plugin.collection import task_of
from pytest_cutlass.plugin.running import verdicts_key
from pytest_cutlass.terms import Target

if TYPE_CHECKING:
    from pytest_cutlass.records import Result

_ATTRIBUTE = "cutlass_result"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (task := task_of(item)) and report.when == "call":
        import msgspec

        result = task.result(item.stash.get(verdicts_key, []))
        setattr(report, _ATTRIBUTE, msgspec.json.encode(result).decode())
        if isinstance(report.longrepr, tuple):  # a skip, placed wherever pytest's search ended
            path, line, _ = item.reportinfo()
            report.longrepr = str(path), (line or 0) + 1, report.longrepr[2]
    return report


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput") and not config.option.collectonly:
        config.pluginmanager.register(Evidence(config.option.cutlass_require))


class Evidence:
    def __init__(self, required: list[Target]) -> None:
        self._required = required
        self._results: list[Result] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if encoded := getattr(report, _ATTRIBUTE, None):
            import msgspec

            from pytest_cutlass.records import Result

            result = msgspec.json.decode(encoded, type=Result)
            if report.skipped and hasattr(report, "wasxfail"):  # a candidate's own mark, perhaps
                result = result.expected_to_fail(report.wasxfail or "marked xfail")
            self._results.append(result)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        harmless = pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED
        if self._unmet() and session.exitstatus in harmless:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._results:
            from pytest_cutlass.reporting.summary import summarise

            terminalreporter.section("what was shown")
            for line in summarise(self._results):
                terminalreporter.line(line)
        for target in self._unmet():
            message = f"FAILED --cutlass-require {target}: no {target} case ran"
            terminalreporter.line(message, red=True, bold=True)

    def _unmet(self) -> list[Target]:
        ran = {result.target for result in self._results if result.ran}
        return [target for target in dict.fromkeys(self._required) if target not in ran]
