"""A wrong output in words: how many elements, the first, where, and the likely cause."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pytest_cutlass.checks.bench import USUAL, ProductBench, Setting
from pytest_cutlass.checks.comparison import Comparison
from pytest_cutlass.checks.location import element, where
from pytest_cutlass.checks.signatures import SIGNATURES, Symptoms
from pytest_cutlass.checks.trials import PROBES, Trial
from pytest_cutlass.numerics.storage import round_up
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.operand import Operand
from pytest_cutlass.operations.problem import Tiling
from pytest_cutlass.records import Check, Decomposition, Symptom
from pytest_cutlass.runtime.child import watched
from pytest_cutlass.subjects.gemm_candidate import GemmCandidate
from pytest_cutlass.subjects.protocol import LaunchError, ProductCase, Skipped
from pytest_cutlass.terms import Family

_MARK = 3.0  # any number that every format holds
_GROSS = 1 / 8  # of the largest element: no loss of precision explains such an error


def has_share(trial: Trial, comparison: Comparison) -> bool:
    """A NaN or an infinity has none, and JSON could not carry one."""
    return trial.check is Check.BOUND and math.isfinite(comparison.share)


def describe(tiling: Tiling, trial: Trial, actual: Operand, comparison: Comparison) -> list[str]:
    first, reference = int(comparison.wrong[0]), trial.reference
    expected = trial.contract.d.round(reference.values.take([first]))[0]
    bound = reference.bound.take(first)
    tolerance = f"bound {bound:.3g}" if bound else "exact inputs, no tolerance"
    finding = f"= {actual.values.take(first)}, expected {expected} ({tolerance})"
    return [
        f"{len(comparison.wrong):,} of {actual.values.size:,} elements wrong",
        f"first   {element(trial.problem, first)} {comparison.finding or finding}",
        *(
            [f"worst   {comparison.share:,.2f} times its bound"]
            if has_share(trial, comparison)
            else []
        ),
        f"where   {where(trial.problem.view, tiling.tile, comparison.wrong)}",
    ]


def count_unwritten(
    bench: ProductBench, trial: Trial, actual: Operand, comparison: Comparison
) -> int:
    """The wrong elements that hold whatever d held before: poison, and in another launch a mark."""
    layout, found = bench.storage.d, actual.values.take(comparison.wrong)
    poison = layout.decode(layout.encode()).take(comparison.wrong)
    if (suspects := comparison.wrong[np.isclose(found, poison, equal_nan=True)]).size:
        with contextlib.suppress(LaunchError, Skipped):
            marked = bench.multiply(trial, Setting(in_output=_MARK)).values.take(suspects)
            return int(np.count_nonzero(marked == _MARK))
    return 0


def never_written(bench: ProductBench, is_everything: bool) -> str:
    cause = f"these elements are {Symptom.UNWRITTEN}"
    if is_everything and not bench.subject.target.is_architecture:
        cause += "; a function that names `d` must write there"
    return cause


def needed_settings(case: ProductCase, check: Check) -> Iterator[str]:
    """Those of a failing case at whose default it passes that check."""
    problem, options, tiling = case.problem, case.options, case.subject.tiling
    others = {
        name: replace(case, problem=replace(problem, **{name: getattr(type(problem), name)}))
        for name in problem.changed_settings
        if name not in tiling.fixed and name not in tiling.offered
    }
    if options.splits > 1:
        others["splits"] = replace(case, options=replace(options, splits=1))
    for name, other in others.items():
        if other.problem.impossibility or other.problem.excess:
            continue
        with watched(Check.ACCEPTS):
            is_refused = other.subject.refusal(other.problem, other.options)
        with contextlib.suppress(LaunchError, Skipped):
            if not is_refused and _passes(ProductBench(other), Trial.draw(other, check)):
                yield name


def likely_cause(bench: ProductBench, trial: Trial, actual: Operand, comparison: Comparison) -> str:
    """Empty if the error has no known signature. Launches the subject again to find out."""
    try:
        return next(filter(None, _causes(bench, trial, actual, comparison)), "")
    except (LaunchError, Skipped):
        return ""


def _causes(
    bench: ProductBench, trial: Trial, actual: Operand, comparison: Comparison
) -> Iterator[str]:
    tile = bench.subject.tiling.tile
    yield from _experiments(bench, trial, comparison)
    is_plain = not trial.contract.d.scale  # or too few bits are left to hold a signature
    for signature in SIGNATURES.get(trial.check, ()) * is_plain:
        with np.errstate(all="ignore"):
            cause = signature(Symptoms(trial, actual.values, comparison.wrong, tile))
        yield cause
    if trial.check is Check.EXACT and (scale := trial.contract.a.scale):
        level = trial.with_unit_scales()
        ones = _with_scale_padding(bench, int(scale.codes(np.ones(1))[0]))
        if _passes(ones, level):
            yield "it takes scales from the wrong places: the result is right if all are 1"
    if trial.check is Check.EXACT and (whole := _with_whole_k_tiles(bench, trial)):
        length = whole[1].problem.frame.length
        yield f"it mishandles the end of K: a K of {length:,} is right" * _passes(*whole)
    if trial.check is Check.BOUND and is_plain:  # exact data has passed, so probes can tell more
        error = np.abs(actual.values - trial.reference.values).take(comparison.wrong).max()
        if not error < _GROSS * np.abs(trial.reference.values).max():
            yield "small integers are right: it mishandles some value, or keeps an earlier call's"
        for probe in (Trial.draw(bench.case, check) for check in PROBES):
            found = bench.multiply(probe)
            if (result := probe.compare(found)).wrong.size:
                yield likely_cause(bench, probe, found, result)
        yield "precision is lost: the same problem is right on exact data"


def _passes(bench: ProductBench, trial: Trial, setting: Setting = USUAL) -> bool:
    return not trial.compare(bench.multiply(trial, setting)).wrong.size


def _experiments(bench: ProductBench, trial: Trial, comparison: Comparison) -> Iterator[str]:
    """Take away one hardship at a time, and see whether the fault goes with it."""

    def cures(other: ProductBench, changed: Trial, setting: Setting = USUAL) -> bool:
        """Twice over, so that a fault that comes and goes is not taken for cured."""
        return all(_passes(other, changed, setting) and not _passes(bench, trial) for _ in range(2))

    case = bench.case
    if _passes(bench, trial) or _passes(ProductBench(case), trial):
        yield "a race, or state kept from an earlier call: the same data was right another time"
    if cures(bench, trial, Setting(in_output=0)):
        yield "it reads d before writing it: the result is right if d starts as zeros"
    zeros = replace(trial.inputs, c=np.zeros(trial.problem.shapes.d))
    if trial.inputs.c is None and cures(bench, replace(trial, inputs=zeros)):
        yield "it reads c although beta is 0; c holds NaN then, and must be left alone"
    if bench.storage.scales and cures(_with_scale_padding(bench, 0), trial):
        yield 'the padding of the scales leaks; if it needs zeros, say scale_padding="zero"'
    packed = ProductBench(replace(case, options=replace(case.options, ld_pad=0)))
    if case.options.ld_pad and cures(packed, trial):
        yield "it ignores a leading dimension, or reads the padding: packed tensors are right"
    if cures(packed, trial, Setting(around_inputs=0)):
        yield "it reads outside its inputs: the result is right if zeros lie around them"
    if Family.STREAMK in case.subject.families and (whole := _with_whole_k_tiles(bench, trial)):
        options = replace(case.options, decomposition=Decomposition.DATA_PARALLEL, splits=1)
        if cures(ProductBench(replace(case, options=options)), trial) and _passes(*whole):
            yield "it splits a ragged K wrongly: it is right unsplit, and with whole K tiles"


def _with_whole_k_tiles(bench: ProductBench, trial: Trial) -> tuple[ProductBench, Trial] | None:
    """None if it has those already, or is no GEMM."""
    problem, tiling = bench.case.problem, bench.subject.tiling
    depth = math.lcm(tiling.tile.k, tiling.step.k)
    if not isinstance(problem, Gemm) or not problem.k % depth:
        return None
    case = replace(bench.case, problem=replace(problem, k=round_up(problem.k, depth)))
    return ProductBench(case), Trial.draw(case, trial.check)


def _with_scale_padding(bench: ProductBench, byte: int) -> ProductBench:
    """Only a candidate's can be chosen."""
    if not isinstance(subject := bench.case.subject, GemmCandidate):
        return bench
    return ProductBench(replace(bench.case, subject=replace(subject, scale_padding=byte)))
