"""A product's output against its reference, on each kind of data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pytest_cutlass.checks.diagnosis import causes
from pytest_cutlass.checks.diagnosis.location import picture
from pytest_cutlass.checks.driver import Context, Oracle
from pytest_cutlass.checks.model import check_model
from pytest_cutlass.checks.needs import ordered
from pytest_cutlass.checks.testbed import AT_START, Testbed
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Symptom, Verdict
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.samples import Sample, probes_for
from pytest_cutlass.subjects.peers import Recipe

_DAMAGE = {Check.GUARDS: Symptom.STRAY_WRITE, Check.INPUTS: Symptom.CHANGED_INPUT}


def product_oracle(peer: Callable[[Any], Sequence[Recipe]]) -> Oracle:
    return Oracle(Sample.draw, _examine, peer)


def check_exact(context: Context) -> Verdict | None:
    testbed, sample = context.testbed, context.exact
    verdict = judge(testbed, sample, testbed.multiply(sample))
    context.exact_output = testbed.output
    return verdict if verdict.outcome is Outcome.FAILED or sample.reference.values.size else None


def check_bound(context: Context) -> Verdict | None:
    testbed, sample, is_wrong = context.testbed, context.random, bool(context.failed())
    actual = testbed.multiply(sample)
    digests = testbed.digests(sample) if ordered(context) else ()
    verdict = replace(judge(testbed, sample, actual, diagnose=not is_wrong), digests=digests)
    if is_wrong and verdict.check != Check.BOUND:  # a stray write, which `exact` has told of
        return None
    if verdict.outcome is Outcome.FAILED:
        return verdict
    if not is_wrong:
        context.model = check_model(context.case, sample, actual.values)
    # A bound that says little is made up for where the model has predicted every bit.
    is_predicted = context.model and context.model.outcome is Outcome.PASSED
    if not is_predicted and sample.zeros_would_pass:
        reason = "the error bound is so wide that zeros would meet it; only exact data decided"
        return replace(verdict, outcome=Outcome.INCONCLUSIVE, finding=Finding(reason))
    return verdict


def check_probe(context: Context) -> Verdict | None:
    if context.check == Check.SCALARS and context.exact.problem == context.random.problem:
        return None  # exact data has had these very scalars
    if context.check not in probes_for(context.subject.contract):
        return None
    testbed, sample = context.testbed, Sample.draw(context.case, context.check)
    return judge(testbed, sample, testbed.multiply(sample, AT_START))


def judge(testbed: Testbed, sample: Sample, actual: Operand, diagnose: bool = True) -> Verdict:
    """Under the sample's check, or under the one that the launch broke by what it overwrote."""
    id, damage, comparison = testbed.case.id, testbed.damage(), sample.compare(actual)
    measures = {"share": comparison.share} if causes.has_share(sample, comparison) else {}
    if not comparison.wrong.size:
        if damage:
            return Verdict.of(id, damage[0], Finding(damage[1]))
        return Verdict.of(id, sample.check, None, measures=measures)
    tiling, symptoms, likely = testbed.subject.tiling, [], ""
    finding = causes.describe(tiling, sample, actual, comparison)
    unwritten = causes.count_unwritten(testbed, sample, actual, comparison)
    if unwritten == comparison.wrong.size:
        likely = causes.never_written(testbed, unwritten == actual.values.size)
    elif diagnose:
        likely = causes.likely_cause(testbed, sample, actual, comparison)
    if diagnose and likely != causes.RACE:  # a race may pass under any setting
        for need in causes.needed_settings(testbed, sample.check):
            finding = finding.noting("needs", need)
    if unwritten:
        symptoms.append(Symptom.UNWRITTEN)
    if 0 < unwritten < comparison.wrong.size:
        finding = finding.noting("also", f"{unwritten:,} of them are {Symptom.UNWRITTEN}")
    if damage:
        symptoms.append(_DAMAGE[damage[0]])
        finding = finding.noting("also", damage[1])
    tiles = picture(sample.problem.view, tiling.tile, comparison.wrong)
    finding = replace(finding, likely=likely, symptoms=(*symptoms,), tiles=tiles)
    return Verdict.of(id, sample.check, finding, measures=measures)


def _examine(testbed: Testbed, sample: Sample, output: Bytes) -> Finding | None:
    actual = testbed.decode(output)
    if not (comparison := sample.compare(actual)).wrong.size:
        return None
    return causes.describe(testbed.subject.tiling, sample, actual, comparison)
