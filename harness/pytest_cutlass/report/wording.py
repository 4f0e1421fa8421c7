"""Numbers, tables and users' text, as the terminal and the pages write them."""

from collections.abc import Sequence
from datetime import UTC, datetime

_FIRST_DAY, _LAST_DAY = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """Join words, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def left_out(items: Sequence[object], cap: int) -> str:
    """Say how many items follow the first `cap`; empty if none do."""
    return f"and {len(items) - cap:,} more; report.json has them all" if len(items) > cap else ""


def figure(value: float) -> str:
    """Format a number with three significant digits, or with every digit before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    for unit, size in ("s", 1.0), ("ms", 1e-3):
        if seconds >= 0.9995 * size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def times(factor: float) -> str:
    digits = f"{factor:,.2f}" if factor >= 0.1 else f"{factor:.2g}"
    return digits + "\N{MULTIPLICATION SIGN}"


def change(fraction: float) -> str:
    return f"{fraction:+z.1%}"


def in_utc(when: datetime) -> datetime:
    """Convert to UTC, staying a day inside the calendar's ends, where that would overflow."""
    return min(max(when, _FIRST_DAY), _LAST_DAY).astimezone(UTC)


def moment(when: datetime) -> str:
    return f"{in_utc(when):%Y-%m-%d %H:%M}"


def legible(text: str, most: int) -> str:
    """Cut the text to `most` characters, and replace control characters other than newlines.

    They could hide or reorder the text around them, and a lone surrogate cannot be saved.
    """
    lines = text[:most].replace("\t", " ").splitlines()
    shown = ("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines)
    return "\n".join(shown) + ("…" if len(text) > most else "")


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows]
