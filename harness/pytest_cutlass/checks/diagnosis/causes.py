"""A wrong output as a finding, and the launches that look for its cause."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from pytest_cutlass.checks.diagnosis.location import among_groups, element, where
from pytest_cutlass.checks.diagnosis.signatures import SIGNATURES, Symptoms, in_the_epilogue
from pytest_cutlass.checks.testbed import USUAL, MemoryFill, Testbed
from pytest_cutlass.core.cases import Decomposition
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.verdicts import Check, Finding, Symptom
from pytest_cutlass.executors.executor import LaunchError, Skipped
from pytest_cutlass.oracle.comparison import Comparison
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.oracle.samples import Sample, probes_for

RACE = "a race, or state kept from an earlier call: the same data was right another time"
_MARK = 3.0  # any number that every format holds
_GROSS = 1 / 8  # of the largest element: no loss of precision explains such an error


def has_share(sample: Sample, comparison: Comparison) -> bool:
    """A NaN or an infinity has none, and JSON could not carry one."""
    return sample.check == Check.BOUND and math.isfinite(comparison.share)


def worst_share(sample: Sample, comparison: Comparison) -> str:
    return f"{comparison.share:,.2f} times its bound" if has_share(sample, comparison) else ""


def describe_bound(bound: float) -> str:
    return f"bound {bound:.3g}" if bound else "exact inputs, no tolerance"


def describe(tiling: Tiling, sample: Sample, actual: Operand, comparison: Comparison) -> Finding:
    name = element(sample.problem, comparison.wrong[0])
    return Finding(
        f"{len(comparison.wrong):,} of {actual.values.size:,} elements wrong",
        first=f"{name} {first_error(sample, actual, comparison)}",
        worst=worst_share(sample, comparison),
        where=locate(sample.problem, tiling, comparison.wrong),
    )


def first_error(sample: Sample, actual: Operand, comparison: Comparison) -> str:
    """To follow the element's name."""
    first, reference = int(comparison.wrong[0]), sample.reference
    expected = sample.contract.d.round(reference.values.take([first]))[0]
    tolerance = describe_bound(reference.bound.take(first))
    return comparison.finding or f"= {actual.values.take(first)}, expected {expected} ({tolerance})"


def locate(problem: Product, tiling: Tiling, wrong: Indices) -> str:
    if problem.extents.batch == problem.view.batch:
        return where(problem.view, tiling.tile, wrong)
    return among_groups(problem, wrong)


def count_unwritten(
    testbed: Testbed, sample: Sample, actual: Operand, comparison: Comparison
) -> int:
    """The wrong elements that hold whatever d held before: poison, and in another launch a mark."""
    layout, found = testbed.storage.d, actual.values.take(comparison.wrong)
    poison = layout.decode(layout.encode()).take(comparison.wrong)
    if (suspects := comparison.wrong[np.isclose(found, poison, equal_nan=True)]).size:
        with contextlib.suppress(LaunchError, Skipped):
            marked = testbed.multiply(sample, MemoryFill(in_output=_MARK)).values.take(suspects)
            return int(np.count_nonzero(marked == _MARK))
    return 0


def never_written(testbed: Testbed, is_everything: bool) -> str:
    cause = f"these elements are {Symptom.UNWRITTEN}"
    if is_everything and not testbed.subject.kernel:
        cause += "; a function that names `d` must write there"
    return cause


def needed_settings(testbed: Testbed, check: str) -> Iterator[str]:
    """In words, those of a failing case without which it passes that check."""
    case = testbed.case
    problem, options, tiling = case.problem, case.options, case.subject.tiling
    others = {
        name: replace(case, problem=replace(problem, **{name: getattr(type(problem), name)}))
        for name in problem.changed_settings
        if name not in tiling.fixed and name not in tiling.offered
    }
    if options.splits > 1:
        others["splits"] = replace(case, options=replace(options, splits=1))
    others = {f"`{name}`: it is right at the default": it for name, it in others.items()}
    product = cast(Product, problem)
    if not product.extents.length and (longer := product.with_length(_whole_k(tiling, 1))):
        others["a K of 0: it is right with one K tile"] = replace(case, problem=longer)
    for need, other in others.items():
        if other.problem.why_invalid or other.problem.excess:
            continue
        with watched(Check.ACCEPTS):
            is_refused = other.subject.refusal(other.problem, other.options)
        with contextlib.suppress(LaunchError, Skipped):
            changed = Testbed(other, testbed.launches)
            if not is_refused and passes(changed, Sample.draw(other, check)):
                yield need


def likely_cause(testbed: Testbed, sample: Sample, actual: Operand, comparison: Comparison) -> str:
    """Empty if the error has no known signature. Launches the subject again to find out."""
    try:
        return next(filter(None, _causes(testbed, sample, actual, comparison)), "")
    except (LaunchError, Skipped):
        return ""


def _causes(
    testbed: Testbed, sample: Sample, actual: Operand, comparison: Comparison
) -> Iterator[str]:
    tile = testbed.subject.tiling.tile
    yield from _experiments(testbed, sample, comparison)
    is_unscaled = not sample.contract.d.scale  # or too few bits are left to hold a signature
    for signature in SIGNATURES.get(sample.check, ()) if is_unscaled else ():
        with np.errstate(all="ignore"):
            cause = signature(Symptoms(sample, actual.values, comparison.wrong, tile))
        yield cause
    if sample.check == Check.EXACT and (
        scale := sample.contract.a.scale or sample.contract.b.scale
    ):
        level = sample.with_unit_scales()
        ones = _with_scale_padding(testbed, int(scale.codes(np.ones(1))[0]))
        if passes(ones, level):
            yield "it takes scales from the wrong places: the result is right if all are 1"
    if sample.check == Check.EXACT and (whole := _with_whole_k_tiles(testbed, sample)):
        length = whole[1].problem.extents.length
        if passes(*whole):
            yield f"it mishandles the end of K: a K of {length:,} is right"
    if (
        sample.check == Check.BOUND and is_unscaled
    ):  # exact data has passed, so probes can tell more
        if sample.contract.d.is_integer:
            yield in_the_epilogue(Symptoms(sample, actual.values, comparison.wrong, tile))
        error = np.abs(actual.values - sample.reference.values).take(comparison.wrong).max()
        if not error < _GROSS * np.abs(sample.reference.values).max():
            yield "small integers are right: it mishandles some value, or keeps an earlier call's"
        for probe in (Sample.draw(testbed.case, check) for check in probes_for(sample.contract)):
            found = testbed.multiply(probe)
            if (result := probe.compare(found)).wrong.size:
                yield likely_cause(testbed, probe, found, result)
        yield "precision is lost: the same problem is right on exact data"


def passes(testbed: Testbed, sample: Sample, fill: MemoryFill = USUAL) -> bool:
    return not sample.compare(testbed.multiply(sample, fill)).wrong.size


def _experiments(testbed: Testbed, sample: Sample, comparison: Comparison) -> Iterator[str]:
    """Take away one hardship at a time, and see whether the fault goes with it."""

    def cures(other: Testbed, changed: Sample, fill: MemoryFill = USUAL) -> bool:
        """Twice over, so that a fault that comes and goes is not taken for cured."""
        return all(passes(other, changed, fill) and not passes(testbed, sample) for _ in range(2))

    case = testbed.case
    if passes(testbed, sample) or passes(testbed.another(), sample):
        yield RACE
    if cures(testbed, sample, MemoryFill(in_output=0)):
        yield "it reads d before writing it: the result is right if d starts as zeros"
    zeros = replace(sample.inputs, c=np.zeros(sample.problem.shapes.d))
    if sample.inputs.c is None and cures(testbed, replace(sample, inputs=zeros)):
        yield "it reads c although beta is 0; c holds NaN then, and must be left alone"
    if testbed.storage.scales and cures(_with_scale_padding(testbed, 0), sample):
        yield 'the padding of the scales leaks; if it needs zeros, say scale_padding="zero"'
    apart = testbed.another(options=replace(case.options, in_place=False))
    if case.options.in_place and cures(apart, sample):
        yield "it writes d before it has read c: it is right if they are two tensors"
    packed = testbed.another(options=replace(case.options, ld_pad=0))
    if case.options.ld_pad and cures(packed, sample):
        yield "it ignores a leading dimension, or reads the padding: packed tensors are right"
    usual = testbed.another(options=replace(case.options, layout="", offset=False))
    if usual.case.options != case.options and cures(usual, sample):
        yield "it mishandles a transposed or offset view: row-major tensors are right"
    if cures(packed, sample, MemoryFill(around_inputs=0)):
        yield "it reads outside its inputs: the result is right if zeros lie around them"
    can_split = "decomposition" in case.subject.scheduling
    if can_split and (whole := _with_whole_k_tiles(testbed, sample)):
        options = replace(case.options, decomposition=Decomposition.DATA_PARALLEL, splits=1)
        if cures(testbed.another(options=options), sample) and passes(*whole):
            yield "it splits a ragged K wrongly: it is right unsplit, and with whole K tiles"


def _whole_k(tiling: Tiling, length: int) -> int:
    return round_up(length, math.lcm(tiling.tile.k, tiling.step.k))


def _with_whole_k_tiles(testbed: Testbed, sample: Sample) -> tuple[Testbed, Sample] | None:
    """None if it has those already, or is no GEMM."""
    problem = sample.problem
    length = _whole_k(testbed.subject.tiling, problem.extents.length)
    longer = cast(Product, testbed.case.problem).with_length(length)
    if longer is None or length == problem.extents.length:
        return None
    other = testbed.another(problem=longer)
    return other, Sample.draw(other.case, sample.check)


def _with_scale_padding(testbed: Testbed, byte: int) -> Testbed:
    return testbed.another(subject=testbed.subject.with_scale_padding(byte))
