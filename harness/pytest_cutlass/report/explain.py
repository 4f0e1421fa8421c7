"""One test's verdicts in words."""

import textwrap
from collections.abc import Sequence

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict, overall


def failure(verdicts: Sequence[Verdict], rerun: str) -> str:
    """Where many cases fail one check, show the first two and the last, which is any search."""
    failed = (each for each in verdicts if each.outcome is Outcome.FAILED)
    lines: list[str] = []
    seen = set()
    for check, failures in grouped(failed, lambda each: each.check).items():
        for verdict in failures[:2] + failures[2:][-1:]:
            headline, _, more = verdict.detail.partition("\n")
            if verdict.id in seen and check == Check.BOUND:  # after exact data, it adds little
                lines.append(f"  also    {check}: {headline}")
                continue
            seen.add(verdict.id)
            lines += [f"{check}: {headline}", f"  in      {verdict.id}"]
            lines += textwrap.indent(more, "  ").splitlines()
        if hidden := failures[2:-1]:
            lines.append(f"  also    {len(hidden):,} more of its cases fail {check}")
    return "\n".join([*lines, f"  rerun   {rerun}"])


def reason(verdicts: Sequence[Verdict]) -> str:
    """Why a test that did not fail did not pass."""
    outcome = overall(verdicts)
    return "; ".join(dict.fromkeys(each.detail for each in verdicts if each.outcome is outcome))


def properties(verdicts: Sequence[Verdict]) -> list[tuple[str, object]]:
    """For JUnit, which has no outcome for a refusal or an inconclusive check."""
    measures = [(f"{v.check}.{key}", value) for v in verdicts for key, value in v.measures.items()]
    return [("outcome", overall(verdicts).value), *measures]
