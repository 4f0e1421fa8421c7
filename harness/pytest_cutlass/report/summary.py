"""The closing table: family, architecture and stage, with the reason for all that did not pass."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import Family, Stage, Target
from pytest_cutlass.core.verdicts import Check, Outcome, Result, Verdict, urgency
from pytest_cutlass.executors.simulator.triton.tuning import AUTOTUNE, TAKEN, UNFIT, UNTRIED
from pytest_cutlass.report import explain
from pytest_cutlass.report.wording import counted, table

_ORDER = sorted(Outcome, key=lambda outcome: outcome is not Outcome.PASSED)
_CONDITIONAL = Check.SCALARS, Check.MODEL, Check.REPEAT, Check.WORKSPACE, Check.STREAM, Check.GRAPH

Row = tuple[tuple[Family, ...], Target]


def row_order(row: Row) -> tuple[list[int], int]:
    families, target = row
    return [list(Family).index(family) for family in families], list(Target).index(target)


def summarise(results: Sequence[Result]) -> list[str]:
    cells: dict[Row, dict[Stage, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        cells[result.families, result.target][result.stage].append(result)
    stages = [stage for stage in Stage if any(stage in row for row in cells.values())]
    known = (each for each in results if each.outcome is Outcome.KNOWN_FAULT)
    reasons = dict.fromkeys(explain.reason(it.verdicts) for it in sorted(known, key=_urgency))
    notes = {reason: number for number, reason in enumerate(reasons, start=1)}
    rows = [
        ["+".join(row[0]), row[1], *(_cell(cells[row][stage], notes) for stage in stages)]
        for row in sorted(cells, key=row_order)
    ]
    footnotes = [f"[{number}] {note}" for note, number in notes.items()]
    return [*table([["family", "target", *stages], *rows]), "", *footnotes, *_remarks(results)]


def _urgency(result: Result) -> int:
    return urgency([each.check for each in result.verdicts if each.outcome is result.outcome])


def _cell(results: Sequence[Result], notes: dict[str, int]) -> str:
    """Count the results by outcome, and add the reasons that the cell cites to `notes`."""
    parts = []
    for outcome in _ORDER:
        if alike := [result for result in results if result.outcome is outcome]:
            parts.append(f"{len(alike)} {outcome}")
            if outcome not in (Outcome.PASSED, Outcome.FAILED):
                reasons = (explain.reason(result.verdicts) for result in alike)
                numbers = {notes.setdefault(reason, len(notes) + 1) for reason in reasons}
                parts[-1] += f" [{_ranges(sorted(numbers))}]"
    return ", ".join(parts) or "-"


def _ranges(numbers: Sequence[int]) -> str:
    """Format sorted numbers, as in 1,2,4-6."""
    neighbours = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    runs = ([str(number) for _, number in run] for _, run in neighbours)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)


def _remarks(results: Sequence[Result]) -> list[str]:
    simulated = [result for result in results if result.stage is Stage.SIM]
    verdicts = [v for result in results if result.stage is not Stage.SIM for v in result.verdicts]
    in_simulation = [verdict for result in simulated for verdict in result.verdicts]
    on_host = [v for result in results if result.stage is Stage.HOST for v in result.verdicts]
    variants = {(x.target, v.measures.get("variant")) for x in results for v in x.verdicts}
    remarks = sorted(f"build: {x}'s kernels were compiled for sm{n:.0f}" for x, n in variants if n)
    if answers := Counter(each.outcome for each in on_host if each.check == Check.ACCEPTS):
        accepted, refused = answers[Outcome.PASSED], answers[Outcome.REFUSED]
        counts = f"{accepted} problems were accepted and {refused} refused"
        remarks.append(f"host: as expected, {counts}")
    if agreed := len(_passes(verdicts, Check.REFERENCE)):
        remarks.append(f"host: CUTLASS's reference agreed with ours in {agreed} block-scaled cases")
    if kernels := {each.id.partition("/")[0] for each in simulated if each.ran}:
        counts = f"{counted(len(kernels), 'kernel')} in {_launches(in_simulation):,} launches"
        remarks.append(f"sim: simulated {counts}, which is no evidence from hardware")
        remarks += _autotune_remarks(simulated)
    if any(result.target is not Target.CPU for result in results):
        gpus = sorted({result.ran_on for result in results if result.ran and result.ran_on})
        remarks.append(f"gpu: ran on {', '.join(gpus)}" if gpus else "gpu: no kernel ran on a GPU")
    if launches := _launches(verdicts):
        remarks.append(f"launches checked: {launches:,}")
    if shares := [(each.measures["share"], each.id) for each in _passes(verdicts, Check.BOUND)]:
        remarks.append("largest share of an error bound: {:.1%}, in {}".format(*max(shares)))
    ran = {each.check for each in verdicts + in_simulation}
    # A case that fails ends early, so only a case that passed its last check shows what applies.
    can_tell = _passes(verdicts + in_simulation, Check.INPUTS)
    if can_tell and (unused := [check for check in _CONDITIONAL if check not in ran]):
        remarks.append(f"checks that applied to no case: {', '.join(unused)}")
    return remarks + _partition_remarks(on_host) + _model_remarks(verdicts)


def _launches(verdicts: Sequence[Verdict]) -> int:
    return int(sum(each.measures.get("launches", 0) for each in verdicts))


def _passes(verdicts: Sequence[Verdict], check: Check) -> list[Verdict]:
    return [each for each in verdicts if each.check == check and each.outcome is Outcome.PASSED]


def _autotune_remarks(simulated: Sequence[Result]) -> list[str]:
    remarks = []
    for target, results in grouped(simulated, lambda each: each.target).items():
        passed = (each for each in results if each.ran and each.outcome is Outcome.PASSED)
        tuned = [v.finding.notes for each in passed for v in each.verdicts if v.check == AUTOTUNE]
        notes = dict.fromkeys(note for each in tuned for note in each)
        if taken := {name for label, name in notes if label == TAKEN}:
            remarks.append(f"sim: {target} ran {counted(len(taken), 'autotuned configuration')}")
        if sampled := sum(UNTRIED in dict(each) for each in tuned):
            remarks[-1] += f"; {counted(sampled, 'case')} took only some of them"
        unfit = (name for label, name in notes if label == UNFIT and name not in taken)
        remarks += (f"sim: {target} left out {name}, as the autotuner would" for name in unfit)
    return remarks


def _partition_remarks(on_host: Sequence[Verdict]) -> list[str]:
    if not (listed := [each.measures for each in _passes(on_host, Check.PARTITION)]):
        return []
    split = [each["balance"] for each in listed if each["split_tiles"]]
    drawn = sum(each.measures["problems"] for each in _passes(on_host, Check.SEARCH))
    remark = f"stream-k: {len(listed):,} listed and {drawn:,.0f} drawn partitions are sound"
    if split:
        remark += f"; the {len(split):,} listed ones that split K have a median balance of"
        remark += f" {statistics.median(split):.0%}"
    return [remark]


def _model_remarks(verdicts: Sequence[Verdict]) -> list[str]:
    remarks = []
    for outcome, words in (Outcome.PASSED, "matched"), (Outcome.REPORTED, "for information"):
        if alike := [
            v.measures for v in verdicts if v.check == Check.MODEL and v.outcome is outcome
        ]:
            total = sum(each["elements"] for each in alike)
            share = sum(each["agreement"] * each["elements"] for each in alike) / total
            remarks.append(
                f"bit-exact model, {words}: {math.floor(1000 * share) / 10:g}% of {total:,.0f}"
                f" elements in {len(alike):,} cases"
            )
    return remarks
