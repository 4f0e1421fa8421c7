"""The checks of a product, in their order."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pytest_cutlass.checks.bench import AT_START, ProductBench
from pytest_cutlass.checks.comparison import zeros_would_pass
from pytest_cutlass.checks.conditions import Conditions, is_ordered
from pytest_cutlass.checks.diagnosis import (
    count_unwritten,
    describe,
    has_share,
    likely_cause,
    needed_settings,
    never_written,
)
from pytest_cutlass.checks.huge import check_huge
from pytest_cutlass.checks.location import picture
from pytest_cutlass.checks.model import check_model
from pytest_cutlass.checks.speed import measure
from pytest_cutlass.checks.trials import PROBES, Trial
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.operations.operand import Operand
from pytest_cutlass.records import Check, Outcome, Symptom, Verdict
from pytest_cutlass.subjects.protocol import ProductCase

_DAMAGE = {Check.GUARDS: Symptom.STRAY_WRITE, Check.INPUTS: Symptom.CHANGED_INPUT}


def check_product(case: ProductCase) -> Iterator[Verdict]:
    if case.options.period:
        yield from check_huge(case)
        return
    bench = ProductBench(case)
    exact = Trial.draw(case, Check.EXACT)
    first = judge(bench, exact, bench.multiply(exact))
    exact_output, is_wrong = bench.output, first.outcome is Outcome.FAILED
    if is_wrong or exact.reference.values.size:
        yield first
    if not exact.reference.values.size:
        return
    random = Trial.draw(case, Check.BOUND)
    actual = bench.multiply(random)
    digests = bench.digests(random) if is_ordered(case) else ()
    bound = replace(judge(bench, random, actual, diagnose=not is_wrong), digests=digests)
    has_failed = is_wrong or bound.outcome is Outcome.FAILED
    model = None if has_failed else check_model(case, random, actual.values)
    # A bound that says little is made up for where the model has predicted every bit.
    is_predicted = model is not None and model.outcome is Outcome.PASSED
    stands_alone = bound.outcome is Outcome.PASSED and not is_predicted
    if stands_alone and zeros_would_pass(random.reference, random.contract.d):
        detail = "the error bound is so wide that zeros would meet it; only exact data decided"
        bound = replace(bound, outcome=Outcome.INCONCLUSIVE, detail=detail)
    if bound.check is Check.BOUND or not is_wrong:
        yield bound
    if has_failed:
        return
    for check in PROBES * case.checked:
        if check is not Check.SCALARS or exact.problem != random.problem:
            probe = Trial.draw(case, check)
            yield judge(bench, probe, bench.multiply(probe, AT_START))
    if model:
        yield model

    def fault(output: Bytes) -> str:
        if np.array_equal(output, exact_output):
            return ""
        actual = bench.decode(output)
        if not (comparison := exact.compare(actual)).wrong.size:
            return ""
        return "\n".join(describe(case.subject.tiling, exact, actual, comparison))

    if case.checked:
        yield from Conditions(bench, random, exact, fault).verdicts()
    if case.timed:
        yield measure(bench, random)


def judge(bench: ProductBench, trial: Trial, actual: Operand, diagnose: bool = True) -> Verdict:
    """Of the trial's check, or of the one that the launch broke by what it overwrote."""
    id, damage, comparison = bench.case.id, bench.damage(), trial.compare(actual)
    measures = {"share": comparison.share} if has_share(trial, comparison) else {}
    if comparison.wrong.size:
        lines = describe(bench.subject.tiling, trial, actual, comparison)
        unwritten, symptoms = count_unwritten(bench, trial, actual, comparison), []
        if unwritten == comparison.wrong.size:
            lines.append(f"likely  {never_written(bench, unwritten == actual.values.size)}")
        elif diagnose and (cause := likely_cause(bench, trial, actual, comparison)):
            lines.append(f"likely  {cause}")
        if diagnose:
            needed = needed_settings(bench.case, trial.check)
            lines += (f"needs   `{name}`: it is right at the default" for name in needed)
        if unwritten:
            symptoms.append(Symptom.UNWRITTEN)
        if 0 < unwritten < comparison.wrong.size:
            lines.append(f"also    {unwritten:,} of them are {Symptom.UNWRITTEN}")
        if damage:
            symptoms.append(_DAMAGE[damage[0]])
            lines.append(f"also    {damage[1]}")
        tiles = picture(trial.problem.view, bench.subject.tiling.tile, comparison.wrong)
        detail = "\n".join(lines)
        return Verdict(id, trial.check, Outcome.FAILED, detail, measures, (*symptoms,), tiles=tiles)
    if damage:
        return Verdict(id, damage[0], Outcome.FAILED, damage[1])
    return Verdict(id, trial.check, Outcome.PASSED, measures=measures)
