"""`report.json`: one run, as the pages and `compare` see it. docs/reports.md gives the format."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_cutlass.core.measurements import Stored, Timing, Trend, WrongTiles
from pytest_cutlass.core.terms import Family, Stage, Target
from pytest_cutlass.core.verdicts import WRONG, Check, Kind, Outcome, Result, Verdict
from pytest_cutlass.report.files import FileKind, Moment, read_versioned

FORMAT_VERSION = 2
FILE = "report.json"
PAGES = "report.md", "report.html"
_NUMBER = re.compile(r"(?<!\w)(?<!\w\.)\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?\b")


class Setup(Stored, frozen=True):
    """What ran the tests. A part that is absent is empty."""

    cutlass: str
    headers: str
    """A digest of CUTLASS's, which tells two commits of one version apart."""
    harness: str
    torch: str
    level: str
    seed: int
    nvcc: str = ""
    gpu: str = ""
    driver: str = ""
    cuda: str = ""
    """The latest that the driver supports."""


class Finding(Stored, frozen=True):
    """A verdict that is not a pass."""

    check: str
    outcome: Outcome
    detail: str
    """All of the finding, as the terminal shows it."""
    case: str = ""
    """The id of its case or kernel, where that is not the test's."""
    tiles: WrongTiles | None = None
    stale_fault: bool = False
    """It passed, and fails only for being listed as a known fault."""
    kind: Kind = Kind.OTHER
    first: str = ""
    where: str = ""
    likely: str = ""

    @property
    def words(self) -> str:
        """The likely cause, or else the headline."""
        return self.likely or self.detail.partition("\n")[0].strip() or "no reason was given"

    @property
    def cause(self) -> str:
        """The same for failures that differ only in their numbers and places."""
        return _NUMBER.sub("#", self.words) if self.outcome is Outcome.FAILED else self.words


class Entry(Stored, frozen=True):
    """One test."""

    id: str
    """A kernel's id for `build` and `host`. Otherwise a case's: its subject's, a slash and more."""
    stage: Stage
    target: Target
    families: tuple[Family, ...]
    outcome: Outcome
    ran: bool = False
    """The subject computed an output, or failed in the attempt."""
    ran_on: str = ""
    """The GPU's name."""
    passed: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    accepted: tuple[str, ...] = ()
    """For `host`: the problems that the kernel accepted, as the ends of their cases' ids."""
    measures: dict[str, float] = {}
    """Such as "bound.share" and "resources.spill_bytes"."""
    code: str = ""
    """A digest of the kernel's machine code."""
    bits: tuple[str, ...] = ()
    """Digests of the random inputs and of their output."""
    timing: Timing | None = None
    trend: Trend | None = None
    rerun: str = ""
    """The command, for a failure."""

    @property
    def key(self) -> tuple[Stage, str]:
        return self.stage, self.id

    @property
    def order(self) -> tuple[int, str]:
        return list(Stage).index(self.stage), self.id

    @property
    def subject(self) -> str:
        return self.id.partition("/")[0]

    @property
    def is_standalone(self) -> bool:
        """It tests no kernel. Its id has its family's name in the subject's place."""
        return self.subject in self.families


class Report(Stored, frozen=True):
    version: int
    created: Moment
    setups: tuple[Setup, ...]
    """More than one if the hosts differed."""
    tests: tuple[Entry, ...]
    errors: tuple[str, ...] = msgspec.field(default=(), name="troubles")
    """What went wrong that is no kernel's fault: the run was cut short, say."""
    vanished: tuple[str, ...] = ()
    """Cases that the history holds and that were not timed."""
    notes: tuple[str, ...] = ()
    started: Moment | None = None
    """When its first run began."""

    @property
    def start(self) -> datetime:
        return self.started or self.created


def entry(result: Result) -> Entry:
    verdicts = result.verdicts
    passes = [each for each in verdicts if each.outcome is Outcome.PASSED]
    digests = {each.check: each.digests for each in verdicts if each.outcome not in WRONG}
    return Entry(
        result.id,
        result.stage,
        result.target,
        result.families,
        result.outcome,
        result.ran,
        result.ran_on if result.ran else "",
        passed=tuple(dict.fromkeys(each.check for each in passes)),
        findings=tuple(_findings(result.id, verdicts)),
        accepted=tuple(each.id.partition("/")[2] for each in passes if each.check == Check.ACCEPTS),
        measures={
            f"{each.check}.{name}": float(f"{value:.7g}")
            for each in verdicts
            if each.id == result.id
            for name, value in each.measures.items()
        },
        code="".join(digests.get(Check.COMPILES, ())),
        bits=digests.get(Check.BOUND, ()),
        timing=next((each.timing for each in verdicts if each.timing), None),
        trend=next((each.trend for each in verdicts if each.trend), None),
        rerun=result.rerun,
    )


def _findings(id: str, verdicts: Iterable[Verdict]) -> Iterable[Finding]:
    for each in verdicts:
        if each.outcome not in (Outcome.PASSED, Outcome.REPORTED):
            case, found = "" if each.id == id else each.id, each.finding
            is_stale = found.kind is Kind.STALE_FAULT
            fields = found.tiles, is_stale, found.kind, found.first, found.where, found.likely
            yield Finding(each.check, each.outcome, each.detail, case, *fields)


def merged(earlier: Report, later: Report) -> Report:
    """A test that is in both counts as it last ran, but a skip does not replace a result.

    A failure gives way only to a rerun: one that began after it, with the same seed and GPU.
    """
    seeds = {each.seed for each in earlier.setups + later.setups}
    is_rerun = later.start >= earlier.created and len(seeds) <= 1

    def replaces(new: Entry, old: Entry) -> bool:
        if old.outcome is Outcome.FAILED and not (is_rerun and old.ran_on in ("", new.ran_on)):
            return False
        return new.outcome is not Outcome.SKIPPED

    tests = {each.key: each for each in earlier.tests}
    tests |= {x.key: x for x in later.tests if x.key not in tests or replaces(x, tests[x.key])}
    lists = {
        name: tuple(dict.fromkeys(getattr(earlier, name) + getattr(later, name)))
        for name in ("setups", "errors", "vanished", "notes")
    }
    timed = {each.id for each in tests.values() if each.timing}
    lists["vanished"] = tuple(each for each in lists["vanished"] if each not in timed)
    ordered = sorted(tests.values(), key=lambda entry: entry.order)
    started = min(earlier.start, later.start)
    return replace(later, tests=tuple(ordered), started=started, **lists)


def folder_of(path: Path) -> Path | None:
    """Given that folder or one of its three files. None for a report under another name."""
    return path if path.is_dir() else path.parent if path.name in (FILE, *PAGES) else None


def load_report(path: Path) -> Report:
    """From the file, a page beside it or its folder. Raises `BadInput`."""
    if folder := folder_of(path):
        path = folder / FILE
        numbered = (each for glob in ("[0-9]*.json", "*/[0-9]*.json") for each in folder.glob(glob))
        if not path.exists() and (other := next(numbered, None)):
            read_versioned(other, FileKind.REPORT, Report, FORMAT_VERSION)  # to say what that is
    report = read_versioned(path, FileKind.REPORT, Report, FORMAT_VERSION)
    if report.version == 1:
        tests = (replace(it, findings=(*map(_from_version_1, it.findings),)) for it in report.tests)
        return replace(report, version=FORMAT_VERSION, tests=tuple(tests))
    return report


def _from_version_1(finding: Finding) -> Finding:
    """Version 1 has a finding's fields only as the labelled lines of its detail."""
    lines = re.findall(r"\n(first|where|likely) +(.+)", finding.detail)
    kind = Kind.STALE_FAULT if finding.stale_fault else Kind.OTHER
    if finding.check == Check.ACCEPTS and finding.detail.startswith("refused"):
        kind = Kind.REFUSAL
    return replace(finding, kind=kind, **dict(reversed(lines)))


def encode(report: Report) -> bytes:
    """A test a line, so that two reports can be read with diff and grep."""
    return msgspec.json.encode(report).replace(b'{"id":', b'\n{"id":') + b"\n"
