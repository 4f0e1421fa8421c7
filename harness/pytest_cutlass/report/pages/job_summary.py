"""`report.md`: short enough for a CI job's summary, whatever the report holds.

Text from users goes in code spans and fences. Backslashes would not do: GitHub finds mentions,
issue numbers and addresses in escaped text too, and leaves only code alone.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pytest_cutlass.report.pages.causes import Cause
from pytest_cutlass.report.pages.evidence import STAND_IN, Row
from pytest_cutlass.report.pages.speed import Slowdown, Timed, movement, since
from pytest_cutlass.report.pages.view import View
from pytest_cutlass.report.schema import Report
from pytest_cutlass.report.wording import change, duration, left_out, legible, times

_LONGEST_NAME, _LONGEST_DETAIL = 240, 1200
_SETUPS, _CAUSES, _LINES, _EVIDENCE_LINES = 4, 8, 20, 60
SIGNS = {"failed": "❌", "slower": "🔺", "unsure": "⚠️", "passed": "✅"}

Item = TypeVar("Item")


def markdown(report: Report) -> str:
    """Render GitHub's Markdown. Caps on every list and text keep it far below GitHub's 1 MiB."""
    return "\n\n".join(filter(None, _blocks(View(report)))) + "\n"


def _blocks(view: View) -> Iterator[str]:
    report = view.report
    yield f"## {SIGNS[view.headline.tone]} {view.headline.words}"
    yield " · ".join([view.date, *map(str, view.tally)])
    yield view.scope
    yield from _capped(view.setups, _SETUPS, _setup)
    yield from _list("Could not finish", report.errors)
    if view.failures:
        yield "### Failures by cause"
        yield from _capped(view.failures, _CAUSES, _failure)
    if view.slowdowns:
        yield "### Slower"
        yield from _table(["Case", "Time", "Since"], view.slowdowns, _LINES, _slowdown)
    if view.timed:
        yield "### Speed beside the peer"
        yield from _speed(view)
    if view.evidence:
        yield "### Evidence"
        if view.has_stand_ins:
            yield STAND_IN
        yield from _evidence(view)
    yield from _list("No longer timed", report.vanished)
    yield from _list("Notes", report.notes)


def _setup(facts: dict[str, str]) -> str:
    return " · ".join(f"{name} {_code(value)}" for name, value in facts.items())


def _slowdown(slowdown: Slowdown) -> list[str]:
    id, trend = _code(slowdown.entry.id), slowdown.entry.trend
    if not trend:
        return [id, _code(slowdown.detail), ""]
    return [id, f"**{change(trend.change)}** (limit {change(trend.limit)})", _code(since(trend))]


def _failure(cause: Cause) -> str:
    first = cause.examples[0]
    lines = [
        legible(first.id, _LONGEST_NAME),
        legible(first.finding.detail, _LONGEST_DETAIL),
        first.entry.rerun and f"rerun   {legible(first.entry.rerun, _LONGEST_DETAIL)}",
    ]
    example = "\n".join(filter(None, lines))
    fence = _fence(example, 3)
    title = f"**{cause.checks[0]}**, {cause.extent}{', such as' if cause.varies else ''}"
    return f"{title}: {_code(cause.words)}\n\n{fence}text\n{example}\n{fence}"


def _evidence(view: View) -> Iterator[str]:
    def line(row: Row) -> list[str]:
        words = f"**{row.coverage.words}**" if row.coverage.kind == "gpu" else row.coverage.words
        hardware = f"{words} {_code(', '.join(row.coverage.gpus))}".strip()
        counts = (", ".join(map(str, row.stages.get(stage, "-"))) for stage in view.stages)
        return ["+".join(row.families), row.target, hardware, *counts]

    heads = ["Family", "Target", "Hardware", *view.stages]
    yield from _table(heads, view.evidence, _EVIDENCE_LINES, line)


def _speed(view: View) -> Iterator[str]:
    def line(case: Timed) -> list[str]:
        timing = case.timing
        peer = f"{_code(timing.peer)} {duration(timing.peer_seconds)}"
        cells = [_code(case.id), duration(timing.seconds), case.rate, peer, times(case.speed)]
        return [*cells, movement(case.trend) if case.trend else ""] if view.histories else cells

    yield "The slowest beside its peer comes first. A speed above 1 is faster than the peer."
    heads = ["Case", "Time", "Rate", "Peer", "Speed"]
    yield from _table([*heads, "History"] if view.histories else heads, view.timed, _LINES, line)


def _list(title: str, texts: Sequence[str]) -> Iterator[str]:
    if texts:
        yield f"### {title}"
        yield "\n".join(f"- {_code(text, _LONGEST_DETAIL // 2)}" for text in texts[:_LINES])
        yield left_out(texts, _LINES)


def _capped(items: Sequence[Item], cap: int, block: Callable[[Item], str]) -> Iterator[str]:
    yield from map(block, items[:cap])
    yield left_out(items, cap)


def _table(
    heads: list[str], items: Sequence[Item], cap: int, line: Callable[[Item], list[str]]
) -> Iterator[str]:
    rows = [heads, ["---"] * len(heads), *map(line, items[:cap])]
    # A pipe ends a cell even inside a code span.
    cells = ((cell.replace("|", r"\|") for cell in row) for row in rows)
    yield "\n".join(f"| {' | '.join(row)} |" for row in cells)
    yield left_out(items, cap)


def _code(text: str, most: int = _LONGEST_NAME) -> str:
    text = " ".join(legible(text, most).split())
    fence, space = _fence(text, 1), " " if "`" in text else ""
    return text and f"{fence}{space}{text}{space}{fence}"


def _fence(text: str, least: int) -> str:
    """Return a fence that is longer than any run of backticks in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
