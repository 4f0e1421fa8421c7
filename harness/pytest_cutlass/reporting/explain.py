"""One test's verdicts in words."""

import textwrap
from collections.abc import Sequence

from pytest_cutlass.records import Check, Outcome, Verdict, overall


def failure(verdicts: Sequence[Verdict], rerun: str) -> str:
    """Where exact data has failed, random data adds little: it gets one line."""
    lines: list[str] = []
    seen = set()
    for verdict in verdicts:
        if verdict.outcome is Outcome.FAILED:
            headline, _, more = verdict.detail.partition("\n")
            if verdict.id in seen and verdict.check is Check.BOUND:
                lines.append(f"  also    {verdict.check}: {headline}")
                continue
            seen.add(verdict.id)
            lines += [f"{verdict.check}: {headline}", f"  in      {verdict.id}"]
            lines += textwrap.indent(more, "  ").splitlines()
    return "\n".join([*lines, f"  rerun   {rerun}"])


def reason(verdicts: Sequence[Verdict]) -> str:
    """Why a test that did not fail did not pass."""
    outcome = overall(verdicts)
    return "; ".join(dict.fromkeys(each.detail for each in verdicts if each.outcome is outcome))


def properties(verdicts: Sequence[Verdict]) -> list[tuple[str, object]]:
    """For JUnit, which has no outcome for a refusal or an inconclusive check."""
    measures = [
        (f"{v.check}.{name}", value) for v in verdicts for name, value in v.measures.items()
    ]
    return [("outcome", overall(verdicts).value), *measures]
