"""`--cutlass-report`: what the run showed, as three files."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Kind, Result, as_utf8
from pytest_cutlass.plugin.evidence import evidence_key, is_ours
from pytest_cutlass.plugin.state import session_of
from pytest_cutlass.report import folder, schema
from pytest_cutlass.report.schema import Report

_ENDINGS = {
    pytest.ExitCode.INTERRUPTED: "the run was cut short",
    pytest.ExitCode.INTERNAL_ERROR: "pytest ended with an internal error",
    pytest.ExitCode.USAGE_ERROR: "pytest ended with a usage error",
    pytest.ExitCode.NO_TESTS_COLLECTED: "no test was selected",
}

finished_key = pytest.StashKey[bool]()


class Reports:
    """Registered only with the option, and not in xdist's workers."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder: Path = config.option.cutlass_report
        self._errors: list[str] = []
        self._notes: list[str] = []
        self._started = datetime.now(UTC)
        self._closing_line = ""
        try:
            headers = [session_of(config).setup.headers] if config.option.cutlass_append else []
            folder.prepare(self._folder, headers)
        except BadInput as error:
            raise pytest.UsageError(error) from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(f"cannot collect {report.nodeid}: {_reason(report)}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.failed or self._config.stash[evidence_key].explains(report):
            return
        if report.when == "call" and not is_ours(report):
            self._notes.append(f"another test failed, {report.nodeid}: {_reason(report)}")
        else:
            self._errors.append(f"{report.nodeid} ended in an error: {_reason(report)}")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: pytest.ExitCode) -> None:
        self._config.stash[finished_key] = True
        evidence = self._config.stash[evidence_key]
        errors = [*self._errors, *evidence.errors]
        if ending := _ENDINGS.get(exitstatus) or session.shouldfail:
            errors.append(str(ending))
        entries = []
        for result in evidence.results:
            if cause := _harness_error(result):
                errors.append(cause)
            elif result.verdicts:
                entries.append(schema.entry(result))
        report = Report(
            schema.FORMAT_VERSION,
            datetime.now(UTC),
            tuple(evidence.setups),
            tuple(sorted(entries, key=lambda entry: entry.order)),
            tuple(dict.fromkeys(map(as_utf8, errors))),
            tuple(evidence.vanished),
            tuple(map(as_utf8, (*self._notes, *evidence.notes))),
            self._started,
        )
        try:
            if folder.publish(self._folder, report, self._config.option.cutlass_append):
                self._closing_line = f"report: {self._folder / 'report.html'}"
            else:
                self._closing_line = f"no results, so {self._folder} keeps its last report"
        except OSError as error:
            evidence.fail(session, f"cannot write to {self._folder}: {error.strerror}")
        except BadInput as error:
            evidence.fail(session, str(error))

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._closing_line:
            terminalreporter.write_sep("-", self._closing_line)


def _harness_error(result: Result) -> str:
    return next((x.detail for x in result.verdicts if x.finding.kind is Kind.HARNESS_ERROR), "")


def _reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = (crash.message if crash else report.longreprtext).strip().splitlines() or [""]
    return lines[0 if crash else -1].removeprefix("E ").strip()
