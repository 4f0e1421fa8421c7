"""The folder of `--cutlass-report`.

The last report.json stays until a run has results to put in its place, so a baseline is not lost.
Meanwhile report.stale lies beside it and its pages are renamed, so it cannot pass for new.
"""

import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import filelock
import msgspec

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.report import pages, schema
from pytest_cutlass.report.pages.job_summary import SIGNS
from pytest_cutlass.report.schema import FILE, PAGES, Report, load_report
from pytest_cutlass.toolchain.store import writable_folder, write_whole

STALE = "report.stale"
_LOCK = ".report.lock"
_OPENINGS = {
    ".md": re.compile(rf"## ({'|'.join(SIGNS.values())}) .+\s+[-\d]+ \d\d:\d\d UTC".encode()),
    ".html": re.compile(rb"(?s)<!doctype html>.{0,1000}pytest-cutlass</title>"),
}


def is_stale(path: Path) -> bool:
    """`path` is a report's folder, or one of that report's files."""
    return (folder := schema.folder_of(path)) is not None and (folder / STALE).exists()


def mark_stale(folder: Path) -> None:
    """Before a run that is to replace the report. Only our own files are touched."""
    with contextlib.suppress(OSError):  # `prepare` says that the folder cannot be written
        if (folder / FILE).exists() and not _why_foreign(folder, FILE):
            (folder / STALE).write_text(f"{FILE} is of an earlier run than the last that began.\n")
        for name in PAGES:
            if (folder / name).exists() and not _why_foreign(folder, name):
                (folder / name).replace(_old(folder / name))


def note_failed_start(folder: Path) -> None:
    """Record in the report that a run which was to add to it did not start."""
    cause = "a run that was to add to this report did not start"
    with contextlib.suppress(OSError, BadInput):  # that run has said what is wrong
        if (folder / FILE).exists() and not any(_why_foreign(folder, it) for it in (FILE, *PAGES)):
            report = Report(schema.FORMAT_VERSION, datetime.now(UTC), (), (), (cause,))
            publish(folder, report, append=True)


def prepare(folder: Path, appended_headers: Iterable[str] = ()) -> None:
    """Refuse now what `publish` would refuse or destroy later. Raises `BadInput`."""
    writable_folder("--cutlass-report", folder)
    for name in FILE, *PAGES:
        if cause := _why_foreign(folder, name):
            raise BadInput(f"{cause}; move it, or name another folder")
    _earlier(folder, appended_headers)


def publish(folder: Path, report: Report, append: bool) -> bool:
    """Whether it was written. Raises `BadInput` or `OSError`."""
    if not report.tests and is_stale(folder):
        return False
    if not append:
        _write(folder, report)
        for name in FILE, *PAGES:
            _old(folder / name).unlink(missing_ok=True)
        return True
    with filelock.FileLock(folder / _LOCK):
        if earlier := _earlier(folder, (each.headers for each in report.setups)):
            report = schema.merged(earlier, report)
        elif (folder / FILE).exists():
            (folder / FILE).replace(_old(folder / FILE))
            errors = "the run that this one adds to left no results", *report.errors
            report = msgspec.structs.replace(report, errors=errors)
        _write(folder, report)
    return True


def _write(folder: Path, report: Report) -> None:
    texts = pages.markdown(report).encode(), pages.html(report).encode()
    for name, content in zip((FILE, *PAGES), (schema.encode(report), *texts), strict=True):
        write_whole(folder / name, content)
    (folder / STALE).unlink(missing_ok=True)


def _earlier(folder: Path, headers: Iterable[str]) -> Report | None:
    """The report to add to. `compare` would take the results of one CUTLASS for another's."""
    if is_stale(folder) or not (folder / FILE).exists():
        return None
    earlier, ours = load_report(folder), set(headers)
    if other := next((each for each in earlier.setups if ours - {each.headers}), None):
        raise BadInput(
            f"--cutlass-append: the report in {folder} is of other CUTLASS headers"
            f" ({other.cutlass}, {other.headers}); give this run a folder of its own"
        )
    return earlier


def _why_foreign(folder: Path, name: str) -> str:
    """Why that file, or its older copy, may be a user's own; empty if neither is."""
    for path in folder / name, _old(folder / name):
        if cause := _why_not_ours(path, Path(name).suffix):
            return f"--cutlass-report would replace {path}, and {cause}"
    return ""


def _why_not_ours(path: Path, suffix: str) -> str:
    try:
        with path.open("rb") as file:
            opening = file.read(2048)
        if opening and suffix not in _OPENINGS:
            load_report(path)
        elif opening and not _OPENINGS[suffix].match(opening):
            return "pytest-cutlass did not write it"
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, BadInput) as error:
        return f"cannot read it as a report ({error})"
    return ""


def _old(path: Path) -> Path:
    return path.with_name(f"{path.name}.old")
