"""What changed between two reports, and whether that is the kernels' doing."""

import enum
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.measurements import State
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import WRONG, Check, Kind, Outcome
from pytest_cutlass.report.history.steps import Point, judge
from pytest_cutlass.report.schema import Entry, Finding, Report
from pytest_cutlass.report.wording import counted

_ABSENT = "not in the new report"
_SPILLS = "resources.spill_bytes"


class Difference(enum.StrEnum):
    NEWLY_FAILING = "newly failing"
    NEWLY_REFUSED = "newly refused"
    SLOWER = "slower"
    UNTRIED = "failing, and not run before"
    MISSING = "missing"
    NEW_SPILLS = "new spills"
    BITS_CHANGED = "output bits changed within bounds"
    UNSURE = "speed: cannot tell"
    FIXED = "fixed"
    NEWLY_ACCEPTED = "newly accepted"
    FASTER = "faster"
    UNLAUNCHED = "changed, and never launched"
    STILL_FAILING = "still failing"
    ADDED = "only in the new report"
    CODE_CHANGED = "machine code changed"
    CODE_UNCHANGED = "machine code unchanged"
    BITS_UNCHANGED = "output bits unchanged"
    OTHER_DATA = "output bits not comparable: other inputs or another GPU"
    SPEED_UNCHANGED = "speed unchanged"


class Status(enum.IntEnum):
    """As `git bisect run` reads them."""

    GOOD = 0
    BAD = 1
    UNTESTABLE = 125


@dataclass(frozen=True)
class Change:
    kind: Difference
    id: str
    """The id of a case or of a kernel."""
    cause: str = ""
    """Shared by changes that belong together."""
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    old: Report
    new: Report
    changes: tuple[Change, ...]
    gaps: tuple[str, ...]
    """Why the two reports leave something open."""
    is_stale: bool = False
    """The new report is not of the run that was to be judged, so it can blame nothing either."""

    def status(self, strict: bool = False) -> Status:
        kinds = {each.kind for each in self.changes}
        bad = {Difference.NEWLY_FAILING, Difference.NEWLY_REFUSED, Difference.SLOWER}
        bad |= {Difference.NEW_SPILLS, Difference.BITS_CHANGED} if strict else set()
        if kinds & bad and not (self.is_stale or _nothing_compiles(self.old, self.new)):
            return Status.BAD
        is_open = self.gaps or (strict and Difference.UNSURE in kinds)
        return Status.UNTESTABLE if is_open else Status.GOOD


def compare(old: Report, new: Report, staleness: str = "") -> Comparison:
    """`staleness` says why the new report is not of the latest run, if it is not."""
    before, after = (_shown(report) for report in (old, new))
    skips = {each.key: it.cause for each in new.tests for it in each.findings[:1]}
    timed = sum(bool(each.timing) for each in new.tests)
    changes: list[Change] = []
    for key, entry in before.items():
        if key not in after:
            changes += _labelled(
                entry, Change(Difference.MISSING, entry.id, skips.get(key, _ABSENT))
            )
            continue
        changes += _labelled(entry, *_outcomes(entry, after[key]), *_products(entry, after[key]))
        if entry.timing and (timing := after[key].timing):
            points = Point(old.created, entry.timing), Point(new.created, timing)
            changes.append(_speed(entry.id, points, timed))
    for key, entry in after.items():
        if key not in before:
            failure = _failure(entry.findings, Outcome.FAILED)
            kind = Difference.UNTRIED if failure else Difference.ADDED
            changes += _labelled(entry, _about(kind, entry.id, failure))
    gaps = [staleness, *new.errors] if staleness else [*new.errors]
    if unlaunched := list(_unlaunched(old, new)):
        changes += unlaunched
        gaps.append(f"the new run has no results of {counted(len(unlaunched), 'changed kernel')}")
    if skipped := {each.subject for each in new.tests if _lacked_a_compiler(each)}:
        gaps.append(f"the new run had no compiler for {counted(len(skipped), 'kernel')}")
    if untried := sum(each.kind is Difference.UNTRIED for each in changes):
        gaps.append(f"the old report has no result for {counted(untried, 'failing test')}")
        gaps += (f"in the old run: {each}" for each in old.errors)
    if _nothing_compiles(old, new):
        gaps.append("no kernel compiles, which points to the tree or the compiler")
    if before.keys().isdisjoint(after):
        gaps.append("no test ran in both")
    elif missing := {each.id for each in changes if each.kind is Difference.MISSING}:
        gaps.append(f"the new report lacks {counted(len(missing), 'result')} of the old one")
    # A case in two stages has one change to tell of, and so has a kernel in many tests.
    distinct = {(each.kind, each.id): each for each in changes}
    return Comparison(old, new, tuple(distinct.values()), tuple(gaps), bool(staleness))


def out_of_order(old: Report, new: Report) -> str:
    """Why `new` seems left over from before `old`; empty if it does not."""
    if new == old:
        return "the two reports are of one run"
    return "the new report was written before the old run began" if new.created < old.start else ""


def _labelled(entry: Entry, *changes: Change) -> Iterator[Change]:
    """A compile error is the kernel's in every stage, and is not simulated."""
    for each in changes:
        is_simulated = entry.stage is Stage.SIM and "/" in each.id
        yield replace(each, id=f"{each.id} (simulated)") if is_simulated else each


def _lacked_a_compiler(entry: Entry) -> bool:
    return entry.outcome is Outcome.SKIPPED and not _compiled(entry)


def _unlaunched(old: Report, new: Report) -> Iterator[Change]:
    """Kernels whose code has changed, or may have, and that were neither run nor simulated."""
    before, after = ({it.id: it.code for it in each.tests if it.code} for each in (old, new))
    tools = ({(it.headers, it.nvcc, it.harness) for it in each.setups} for each in (old, new))
    has_same_tools = operator.eq(*tools)
    compiled_before = {each.subject for each in old.tests if _compiled(each)}
    of_kernels = (each for each in new.tests if each.target.is_architecture)
    for id, tests in grouped(of_kernels, lambda each: each.subject).items():
        if id not in compiled_before or _was_tried(tests):
            continue
        if id in before and id in after:
            if before[id] != after[id]:
                yield Change(Difference.UNLAUNCHED, id)
        elif not has_same_tools:
            cause = "other headers or tools, and no code to compare"
            yield Change(Difference.UNLAUNCHED, id, cause)


def _was_tried(tests: Sequence[Entry]) -> bool:
    """Also if it cannot be: it does not compile, or it refuses or crashes on every case."""
    if any(each.ran or not _compiled(each) for each in tests):
        return True
    by_stage = grouped(tests, lambda each: each.stage)
    if launches := [by_stage[stage] for stage in (Stage.SIM, Stage.GPU) if stage in by_stage]:
        return any(all(it.outcome is not Outcome.SKIPPED for it in each) for each in launches)
    return any(each.stage is Stage.HOST and not each.accepted for each in tests)


def _shown(report: Report) -> dict[tuple[Stage, str], Entry]:
    return {each.key: each for each in report.tests if each.outcome is not Outcome.SKIPPED}


def _nothing_compiles(old: Report, new: Report) -> bool:
    """Whether several kernels compiled before, and none does now. One alone takes the blame."""

    def compiles(report: Report) -> dict[str, bool]:
        entries = _shown(report).values()
        return {each.subject: _compiled(each) for each in entries if each.target.is_architecture}

    before, after = compiles(old), compiles(new)
    return not any(after.values()) and sum(before.get(each, False) for each in after) > 1


def _outcomes(old: Entry, new: Entry) -> Iterator[Change]:
    before, after = _by_case(old), _by_case(new)
    was_built, is_built = _compiled(old), _compiled(new)
    for id in before | after:
        earlier, later = before.get(id, []), after.get(id, [])
        was, now = _failure(earlier), _failure(later)
        was_refused, refusal = _refusal(earlier), _refusal(later)
        if now and was:
            fresh = _failure([each for each in later if _is_fresh(each, earlier, old.passed)])
            kind = Difference.NEWLY_FAILING if fresh else Difference.STILL_FAILING
            yield _about(kind, id, fresh or now)
        elif not (was or was_built):
            if now and now.outcome is Outcome.FAILED:
                yield _about(Difference.UNTRIED, id, now)
        elif refusal and not was_refused and not was and id in before:
            yield _about(Difference.NEWLY_REFUSED, id, refusal)
        elif now and (id in before or now.outcome is Outcome.FAILED or not is_built):
            yield _about(Difference.NEWLY_FAILING, id, now)
        elif not is_built:
            continue
        elif id not in after and _was_offered(earlier):
            yield Change(Difference.MISSING, id, _ABSENT)
        elif was:
            cause = f"{was.cause} (now refused)" if refusal else was.cause
            yield Change(Difference.FIXED, id, cause)
        elif was_refused and not refusal:
            yield Change(Difference.NEWLY_ACCEPTED, id)


def _is_fresh(finding: Finding, earlier: Sequence[Finding], passed: Sequence[str]) -> bool:
    """Whether the failure is a new one, in a case that failed before.

    A known fault may show in another check from run to run, or come out once another is fixed.
    """
    alike = [each for each in earlier if each.check == finding.check]
    if finding.outcome is Outcome.KNOWN_FAULT:
        alike += (each for each in earlier if each.detail == finding.detail)
        return finding.check in passed and not _failure(alike)
    return not _failure(alike, Outcome.FAILED)


def _was_offered(findings: Sequence[Finding]) -> bool:
    """Whether they are a `host` case's. A search that passes leaves no trace of its id."""
    return all(each.check == Check.ACCEPTS for each in findings)


def _compiled(entry: Entry) -> bool:
    return all(each.check != Check.COMPILES or each.stale_fault for each in entry.findings)


def _by_case(entry: Entry) -> dict[str, list[Finding]]:
    """A `host` test covers many cases, and a compile error is the kernel's in any test."""
    ids = entry.id, *(f"{entry.id}/{each}" for each in entry.accepted)
    cases: dict[str, list[Finding]] = {id: [] for id in ids}
    for each in entry.findings:
        cases.setdefault(each.case or entry.id, []).append(each)
    return cases


def _failure(findings: Sequence[Finding], *outcomes: Outcome) -> Finding | None:
    """The history's opinion is left out, since speed is compared here from the times."""
    wrong = (each for outcome in outcomes or WRONG for each in findings if each.outcome is outcome)
    return next((it for it in wrong if not it.stale_fault and it.check != Check.HISTORY), None)


def _refusal(findings: list[Finding]) -> Finding | None:
    """Whether or not the case allows one."""
    return next((each for each in findings if each.kind is Kind.REFUSAL), None)


def _about(kind: Difference, id: str, finding: Finding | None) -> Change:
    if finding is None:
        return Change(kind, id)
    if finding.outcome is Outcome.KNOWN_FAULT:
        return Change(kind, id, f"known fault: {finding.cause}")
    return Change(kind, id, f"{finding.check}: {finding.cause}", finding.detail.partition("\n")[0])


def _products(old: Entry, new: Entry) -> Iterator[Change]:
    """The machine code and the output."""
    if old.code and new.code:
        is_same = old.code == new.code
        yield Change(Difference.CODE_UNCHANGED if is_same else Difference.CODE_CHANGED, new.id)
    before, after = (each.measures.get(_SPILLS) for each in (old, new))
    if before is not None and after is not None and after > before:
        detail = f"from {before:,.0f} to {after:,.0f} bytes"
        yield Change(Difference.NEW_SPILLS, new.id, detail=detail)
    if old.bits and new.bits:
        is_comparable = (old.bits[0], old.ran_on) == (new.bits[0], new.ran_on)
        kind = Difference.BITS_UNCHANGED if old.bits == new.bits else Difference.BITS_CHANGED
        yield Change(kind if is_comparable else Difference.OTHER_DATA, new.id)


def _speed(id: str, points: tuple[Point, Point], comparisons: int) -> Change:
    old, new = (each.timing for each in points)
    if old.device != new.device:
        return Change(Difference.UNSURE, id, "it was timed on another device")
    trend = judge(points, comparisons, measured_again=False)
    kinds = {
        State.SLOWER: Difference.SLOWER,
        State.FASTER: Difference.FASTER,
        State.CANNOT_TELL: Difference.UNSURE,
    }
    detail = (
        f"{new.seconds / old.seconds - 1:+.1%} in time, {new.ratio / old.ratio - 1:+.1%} beside"
        f" its peer; noise explains up to {trend.limit:.1%}"
    )
    return Change(kinds.get(trend.state, Difference.SPEED_UNCHANGED), id, trend.doubt, detail)
