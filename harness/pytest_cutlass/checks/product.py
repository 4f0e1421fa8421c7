"""A product's output against its reference, on each kind of data."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pytest_cutlass.checks.diagnosis import causes
from pytest_cutlass.checks.diagnosis.location import picture
from pytest_cutlass.checks.driver import Context, Oracle
from pytest_cutlass.checks.large import examine_pooled, require_room
from pytest_cutlass.checks.model import check_model
from pytest_cutlass.checks.needs import ordered
from pytest_cutlass.checks.testbed import AT_START, Testbed
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Symptom, Verdict
from pytest_cutlass.executors.executor import LaunchError, Skipped
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.pooled import Pooled
from pytest_cutlass.oracle.samples import PROBES, Sample, probes_for
from pytest_cutlass.subjects.peers import Recipe
from pytest_cutlass.subjects.subject import ProductCase

_DAMAGE = {Check.GUARDS: Symptom.STRAY_WRITE, Check.INPUTS: Symptom.CHANGED_INPUT}


def product_oracle(peer: Callable[[Any], Sequence[Recipe]]) -> Oracle:
    return Oracle(_draw, _examine, peer)


def check_exact(context: Context) -> Verdict | None:
    testbed, sample = context.testbed, context.exact
    if change := context.case.change:
        before = testbed.another(problem=change.problem, options=change.options)
        before.run(Sample.draw(before.case, Check.EXACT))
    verdict = judge(testbed, sample, testbed.multiply(sample))
    if change and verdict.outcome is Outcome.FAILED:
        after = (
            f"a call on {change.problem.id}{change.options.id}, which differs in `{change.name}`"
        )
        verdict = replace(verdict, finding=verdict.finding.noting("after", after))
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
    return verdict if is_predicted else _if_conclusive(verdict, sample)


def _if_conclusive(verdict: Verdict, sample: Sample) -> Verdict:
    if sample.check != Check.BOUND or not sample.zeros_would_pass:
        return verdict
    reason = "the error bound is so wide that zeros would meet it; only exact data decided"
    return replace(verdict, outcome=Outcome.INCONCLUSIVE, finding=Finding(reason))


def check_probe(context: Context) -> Verdict | None:
    if _is_needless(context):
        return None
    testbed, sample = context.testbed, Sample.draw(context.case, context.check)
    return judge(testbed, sample, testbed.multiply(sample, AT_START))


def check_pooled(context: Context) -> Verdict | None:
    """Any of those three, for a problem of a model's size. Its small one is easier to explain."""
    if _is_needless(context):
        return None
    testbed, check = context.testbed, context.check
    if not testbed.memory:
        require_room(testbed)
    data = Pooled.draw(context.case, check)
    finding, share = examine_pooled(testbed, data, testbed.run(data))
    if finding:
        small = testbed.another(
            problem=replace(
                data.small.problem, alpha=context.problem.alpha, beta=context.problem.beta
            )
        )
        likely = f"an index wraps, or its size takes another path: {small.case.problem.id} is right"
        with contextlib.suppress(LaunchError, Skipped):
            other = judge(small, data.small, small.multiply(data.small))
            is_wrong = other.outcome is Outcome.FAILED
            finding = replace(finding, likely=other.finding.likely if is_wrong else likely)
        return context.verdict(finding)
    if damage := testbed.damage():
        return Verdict.of(context.id, damage[0], Finding(damage[1]))
    if check == Check.EXACT:
        context.exact_output = testbed.output
    digests = testbed.digests(data) if check == Check.BOUND and ordered(context) else ()
    measures = {"share": share} if check == Check.BOUND else {}
    return _if_conclusive(context.verdict(measures=measures, digests=digests), data.small)


def _is_needless(context: Context) -> bool:
    if context.check == Check.SCALARS:  # exact data may have had these very scalars
        return bool(context.exact.problem == context.random.problem)
    return context.check in PROBES and context.check not in probes_for(context.subject.contract)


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


def _draw(case: ProductCase, check: str) -> Sample | Pooled:
    return Pooled.draw(case, check) if case.problem.is_large else Sample.draw(case, check)


def _examine(testbed: Testbed, sample: Sample | Pooled, output: Bytes) -> Finding | None:
    if isinstance(sample, Pooled):
        return examine_pooled(testbed, sample, output)[0]
    actual = testbed.decode(output)
    if not (comparison := sample.compare(actual)).wrong.size:
        return None
    return causes.describe(testbed.subject.tiling, sample, actual, comparison)
