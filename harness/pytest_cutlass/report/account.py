"""A comparison of two reports in words."""

from collections.abc import Iterator

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.report.compare import Change, Comparison, Difference, Status
from pytest_cutlass.report.schema import Report, Setup
from pytest_cutlass.report.wording import counted, moment, table

_MOST_CAUSES, _MOST_NAMED = 20, 5
_ONLY_COUNTED = list(Difference)[list(Difference).index(Difference.STILL_FAILING) :]
_VERDICTS = {
    Status.GOOD: "no regression",
    Status.BAD: "REGRESSION",
    Status.UNTESTABLE: "none; the reports leave it open",
}


def account(comparison: Comparison, status: Status, in_full: bool) -> list[str]:
    lines = [*table(_setups(comparison.old, comparison.new)), ""]
    by_kind = grouped(comparison.changes, lambda each: each.kind)
    for kind in Difference:
        changes = by_kind.get(kind, [])
        if changes or kind not in _ONLY_COUNTED:
            lines.append(f"{kind}: {len(changes):,}")
        if in_full or kind not in _ONLY_COUNTED:
            lines += _listed(changes, in_full)
    lines += "", *(f"note: {each}" for each in _notes(comparison))
    lines += (f"left open: {each}" for each in comparison.gaps)
    unsure = len(by_kind.get(Difference.UNSURE, []))
    doubt = f"; cannot tell for the speed of {counted(unsure, 'case')}" if unsure else ""
    return [*lines, f"verdict: {_VERDICTS[status]}{doubt}"]


def _notes(comparison: Comparison) -> Iterator[str]:
    """What a reader should know before trusting the verdict."""
    old, new = comparison.old, comparison.new
    launched = {each.subject for each in new.tests if each.ran_on}
    if simulated := {it.subject for it in new.tests if it.ran and it.stage is Stage.SIM} - launched:
        kernels = counted(len(simulated), "kernel")
        yield f"the results of {kernels} are only simulated: no GPU ran their machine code"
    elif not launched:
        yield "nothing ran on a GPU, so no kernel's results or speed were compared"
    failed = {each.key for each in old.tests if each.outcome is Outcome.FAILED}
    if both := sum(each.key in failed and each.outcome is Outcome.FAILED for each in new.tests):
        yield f"{counted(both, 'test')} failed in both runs, and not as a known fault"


def _setups(old: Report, new: Report) -> list[list[str]]:
    times = (f"{moment(each.created)} UTC" for each in (old, new))
    rows = [["", "old", "new"], ["written", *times]]
    for name in Setup.__struct_fields__:
        before, after = (
            ", ".join(dict.fromkeys(str(getattr(setup, name)) for setup in report.setups))
            for report in (old, new)
        )
        if before or after:
            rows.append([name, before or "-", "same" if after == before else after or "-"])
    return rows


def _listed(changes: list[Change], in_full: bool) -> list[str]:
    by_cause = grouped(changes, lambda each: each.cause)
    groups = sorted(by_cause.items(), key=lambda group: -len(group[1]))
    lines = []
    for cause, alike in groups[: None if in_full else _MOST_CAUSES]:
        if cause:
            lines.append(f"  {cause} ({len(alike):,})")
        shown = alike[: None if in_full else _MOST_NAMED]
        lines += (f"    {each.id}: {each.detail}".removesuffix(": ") for each in shown)
        if hidden := len(alike) - len(shown):
            lines.append(f"    and {hidden:,} more; --all lists them")
    if not in_full and groups[_MOST_CAUSES:]:
        lines.append(f"  and {len(groups) - _MOST_CAUSES:,} more causes; --all lists them")
    return lines
