"""The checks of a product, in their order."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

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
from pytest_cutlass.checks.samples import PROBES, Sample
from pytest_cutlass.checks.speed import measure
from pytest_cutlass.checks.testbed import AT_START, ProductTestbed
from pytest_cutlass.core.verdicts import Check, Outcome, Symptom, Verdict
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.oracle.comparison import zeros_would_pass
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.subjects.protocol import ProductCase

_DAMAGE = {Check.GUARDS: Symptom.STRAY_WRITE, Check.INPUTS: Symptom.CHANGED_INPUT}


def check_product(case: ProductCase) -> Iterator[Verdict]:
    if case.options.period:
        yield from check_huge(case)
        return
    testbed = ProductTestbed(case)
    exact = Sample.draw(case, Check.EXACT)
    first = judge(testbed, exact, testbed.multiply(exact))
    exact_output, is_wrong = testbed.output, first.outcome is Outcome.FAILED
    if is_wrong or exact.reference.values.size:
        yield first
    if not exact.reference.values.size:
        return
    random = Sample.draw(case, Check.BOUND)
    actual = testbed.multiply(random)
    digests = testbed.digests(random) if is_ordered(case) else ()
    bound = replace(judge(testbed, random, actual, diagnose=not is_wrong), digests=digests)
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
            probe = Sample.draw(case, check)
            yield judge(testbed, probe, testbed.multiply(probe, AT_START))
    if model:
        yield model

    def fault(output: Bytes) -> str:
        if np.array_equal(output, exact_output):
            return ""
        actual = testbed.decode(output)
        if not (comparison := exact.compare(actual)).wrong.size:
            return ""
        return "\n".join(describe(case.subject.tiling, exact, actual, comparison))

    if case.checked:
        yield from Conditions(testbed, random, exact, fault).verdicts()
    if case.timed:
        yield measure(testbed, random)


def judge(
    testbed: ProductTestbed, sample: Sample, actual: Operand, diagnose: bool = True
) -> Verdict:
    """Of the sample's check, or of the one that the launch broke by what it overwrote."""
    id, damage, comparison = testbed.case.id, testbed.damage(), sample.compare(actual)
    measures = {"share": comparison.share} if has_share(sample, comparison) else {}
    if comparison.wrong.size:
        lines = describe(testbed.subject.tiling, sample, actual, comparison)
        unwritten, symptoms = count_unwritten(testbed, sample, actual, comparison), []
        if unwritten == comparison.wrong.size:
            lines.append(f"likely  {never_written(testbed, unwritten == actual.values.size)}")
        elif diagnose and (cause := likely_cause(testbed, sample, actual, comparison)):
            lines.append(f"likely  {cause}")
        if diagnose:
            needed = needed_settings(testbed.case, sample.check)
            lines += (f"needs   `{name}`: it is right at the default" for name in needed)
        if unwritten:
            symptoms.append(Symptom.UNWRITTEN)
        if 0 < unwritten < comparison.wrong.size:
            lines.append(f"also    {unwritten:,} of them are {Symptom.UNWRITTEN}")
        if damage:
            symptoms.append(_DAMAGE[damage[0]])
            lines.append(f"also    {damage[1]}")
        tiles = picture(sample.problem.view, testbed.subject.tiling.tile, comparison.wrong)
        detail = "\n".join(lines)
        return Verdict(
            id, sample.check, Outcome.FAILED, detail, measures, (*symptoms,), tiles=tiles
        )
    if damage:
        return Verdict(id, damage[0], Outcome.FAILED, damage[1])
    return Verdict(id, sample.check, Outcome.PASSED, measures=measures)
