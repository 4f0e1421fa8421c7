"""`--cutlass-report`: what the run showed, as three files."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path

import pytest

from pytest_cutlass.plugin.collection import suite_of
from pytest_cutlass.plugin.evidence import evidence_key, is_ours
from pytest_cutlass.records import Result
from pytest_cutlass.reporting import report as schema
from pytest_cutlass.reporting.report import Report
from pytest_cutlass.terms import BadInput
from pytest_cutlass.toolchain.store import writable_folder, write_whole

_FILES = schema.FILE, *schema.PAGES
_ENDINGS = {
    pytest.ExitCode.INTERRUPTED: "the run was cut short",
    pytest.ExitCode.INTERNAL_ERROR: "pytest ended with an internal error",
    pytest.ExitCode.USAGE_ERROR: "pytest ended with a usage error",
    pytest.ExitCode.NO_TESTS_COLLECTED: "no test was selected",
}


class Reports:
    """Registered only with the option, and not in xdist's workers."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder: Path = config.option.cutlass_report
        self._troubles: list[str] = []
        self._notes: list[str] = []
        self._earlier: Report | None = None
        self._is_written = False
        try:
            writable_folder("--cutlass-report", self._folder)
            if config.option.cutlass_append and (self._folder / schema.FILE).exists():
                self._earlier = schema.load_report(self._folder)
                self._check_same_cutlass(self._earlier)
        except BadInput as error:
            raise pytest.UsageError(error) from None

    def _check_same_cutlass(self, earlier: Report) -> None:
        """`compare` would take the results of one CUTLASS for the other's."""
        headers = suite_of(self._config).setup.headers
        if other := next((each for each in earlier.setups if each.headers != headers), None):
            raise BadInput(
                f"--cutlass-append: the report in {self._folder} is of other CUTLASS headers"
                f" ({other.cutlass}, {other.headers}); give this run a folder of its own"
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Should this run die, the last one's report is not lost, and cannot pass for its own."""
        for name in _FILES * (not self._config.option.cutlass_append):
            with contextlib.suppress(FileNotFoundError):
                (self._folder / name).replace(self._folder / f"{name}.old")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._troubles.append(f"cannot collect {report.nodeid}: {_reason(report)}")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.failed or self._config.stash[evidence_key].explains(report):
            return
        if report.when == "call" and not is_ours(report):
            self._notes.append(f"another test failed, {report.nodeid}: {_reason(report)}")
        else:
            self._troubles.append(f"{report.nodeid} ended in an error: {_reason(report)}")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: pytest.ExitCode) -> None:
        from pytest_cutlass.reporting import pages

        evidence = self._config.stash[evidence_key]
        troubles = [*self._troubles, *evidence.troubles]
        if ending := _ENDINGS.get(exitstatus) or session.shouldfail:
            troubles.append(str(ending))
        entries = []
        for result in evidence.results:
            if trouble := _trouble(result):
                troubles.append(trouble)
            elif result.verdicts:
                entries.append(schema.entry(result))
        report = Report(
            schema.FORMAT_VERSION,
            datetime.now(UTC).replace(microsecond=0),
            tuple(evidence.setups),
            tuple(sorted(entries, key=lambda entry: entry.order)),
            tuple(dict.fromkeys(troubles)),
            tuple(evidence.vanished),
            (*self._notes, *evidence.notes),
        )
        report = schema.merged(self._earlier, report) if self._earlier else report
        try:
            texts = pages.markdown(report).encode(), pages.html(report).encode()
            for name, content in zip(_FILES, (schema.encode(report), *texts), strict=True):
                write_whole(self._folder / name, content)
                (self._folder / f"{name}.old").unlink(missing_ok=True)
            self._is_written = True
        except OSError as error:
            evidence.fail(session, f"cannot write to {self._folder}: {error.strerror}")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._is_written:
            terminalreporter.write_sep("-", f"report: {self._folder / 'report.html'}")


def _trouble(result: Result) -> str:
    return next((each.detail for each in result.verdicts if each.setup_fault), "")


def _reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = (crash.message if crash else report.longreprtext).strip().splitlines() or [""]
    return lines[0 if crash else -1].removeprefix("E ").strip()
