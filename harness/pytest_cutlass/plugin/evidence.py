"""The closing table of what was shown, and `--cutlass-require`.

Results travel on pytest's reports, so an xdist controller sees all that its workers did.
"""

from typing import TYPE_CHECKING

import pytest

from pytest_cutlass.core.terms import Stage, Target

if TYPE_CHECKING:
    from pytest_cutlass.core.verdicts import Result
    from pytest_cutlass.report.schema import Setup

RESULT, SETUP = "cutlass_result", "cutlass_setup"
_RUN_NO_TEST = (
    *("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test"),
    *("help", "version", "markers", "cacheshow"),
)

evidence_key = pytest.StashKey["Evidence"]()


def is_ours(report: pytest.TestReport) -> bool:
    return hasattr(report, RESULT)


def reports_on_tests(config: pytest.Config) -> bool:
    """Not an xdist worker, nor a call that only shows something."""
    only_shows = any(config.getoption(name, False) for name in _RUN_NO_TEST)
    return not (only_shows or hasattr(config, "workerinput"))


def pytest_configure(config: pytest.Config) -> None:
    if not reports_on_tests(config):
        return
    config.stash[evidence_key] = Evidence(config.option.cutlass_require)
    config.pluginmanager.register(config.stash[evidence_key])


class Evidence:
    def __init__(self, required: list[Target]) -> None:
        self._required = required
        self.results: list[Result] = []
        self.setups: dict[Setup, None] = {}
        self.errors: list[str] = []
        """Each has failed the run, and is no test's failure."""
        self.vanished: list[str] = []
        self.notes: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if encoded := getattr(report, RESULT, None):
            import msgspec

            from pytest_cutlass.core.verdicts import Result
            from pytest_cutlass.report.schema import Setup

            result = msgspec.json.decode(encoded, type=Result)
            if report.skipped and hasattr(report, "wasxfail"):  # a candidate's own mark, perhaps
                result = result.expected_to_fail(report.wasxfail or "marked xfail")
            self.results.append(result)
            if setup := getattr(report, SETUP, None):
                self.setups[msgspec.json.decode(setup, type=Setup)] = None

    def explains(self, report: pytest.TestReport) -> bool:
        """Whether the failure that was last logged is that of a check."""
        return is_ours(report) and self.results[-1].has_failed

    def fail(self, session: pytest.Session, error: str) -> None:
        self.errors.append(error)
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        ran = {each.target for each in self.results if each.ran and each.stage is not Stage.SIM}
        for target in dict.fromkeys(self._required):
            if target not in ran:
                self.fail(session, f"--cutlass-require {target}: no {target} case ran")

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self.results or self.vanished or self.notes:
            from pytest_cutlass.report.speed import summarise_speed
            from pytest_cutlass.report.summary import summarise

            terminalreporter.section("what was shown")
            speed = summarise_speed(self.results, self.vanished)
            for line in *(self.results and summarise(self.results)), *speed, *self.notes:
                terminalreporter.line(line)
        for error in self.errors:
            terminalreporter.line(f"FAILED {error}", red=True, bold=True)
