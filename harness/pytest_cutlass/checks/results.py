"""The `gpu` and `cpu` stages: one case through every check that applies to its subject.

A case ends at its first failure, so that one fault is listed under one check. Only `exact` and
`bound` always run together.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from pytest_cutlass.checks.bench import Bench, Setting
from pytest_cutlass.checks.comparison import zeros_would_pass
from pytest_cutlass.checks.conditions import Conditions
from pytest_cutlass.checks.diagnosis import describe, likely_cause
from pytest_cutlass.checks.host import check_acceptance
from pytest_cutlass.checks.huge import check_huge
from pytest_cutlass.checks.model import check_model
from pytest_cutlass.checks.trials import PROBES, Trial
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.records import Check, Expect, Outcome, Verdict
from pytest_cutlass.runtime.memory import unusable
from pytest_cutlass.subjects.protocol import AnyCase, LaunchError, Raised, Skipped

_AT_START = Setting(at_end=False)


def check_results(case: AnyCase) -> list[Verdict]:
    if obstacle := case.subject.obstacle() or unusable(case.subject.device):
        return [Verdict(case.id, Check.COMPLETES, Outcome.SKIPPED, obstacle)]
    (acceptance,) = check_acceptance(case)
    if acceptance.outcome is not Outcome.PASSED:
        return [acceptance]
    verdicts: list[Verdict] = []
    outcome, detail = Outcome.PASSED, ""
    try:
        for verdict in check_huge(case) if case.options.period else _checks(Bench(case)):
            verdicts.append(verdict)
            if verdict.outcome is Outcome.FAILED and verdict.check is not Check.EXACT:
                break
    except Skipped as skipped:
        outcome, detail = Outcome.SKIPPED, str(skipped)
    except LaunchError as error:
        if isinstance(error, Raised) and case.expect is Expect.EITHER and not verdicts:
            reason = f"refused a problem that it may refuse: {str(error).splitlines()[0]}"
            return [Verdict(case.id, Check.ACCEPTS, Outcome.REFUSED, reason)]
        outcome, detail = Outcome.FAILED, str(error)
    return [*verdicts, Verdict(case.id, Check.COMPLETES, outcome, detail)]


def _checks(bench: Bench) -> Iterator[Verdict]:
    case = bench.case
    exact = Trial.draw(case, Check.EXACT)
    first = _judge(bench, exact, bench.run(exact))
    exact_output, is_wrong = bench.output, first.outcome is Outcome.FAILED
    if is_wrong or exact.reference.values.size:
        yield first
    if not exact.reference.values.size:
        return
    random = Trial.draw(case, Check.BOUND)
    actual = bench.run(random)
    bound = _judge(bench, random, actual, diagnose=not is_wrong)
    has_failed = is_wrong or bound.outcome is Outcome.FAILED
    model = None if has_failed else check_model(case, random, actual)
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
    for check in PROBES:
        if check is not Check.SCALARS or exact.problem != random.problem:
            probe = Trial.draw(case, check)
            yield _judge(bench, probe, bench.run(probe, _AT_START))
    if model:
        yield model
    yield from Conditions(bench, random, exact, exact_output).verdicts()
    yield from (Verdict(case.id, check, Outcome.PASSED) for check in (Check.GUARDS, Check.INPUTS))


def _judge(bench: Bench, trial: Trial, actual: Values, diagnose: bool = True) -> Verdict:
    """Of the trial's check, or of the one that the launch broke by what it overwrote."""
    id, damage, comparison = bench.case.id, bench.damage(), trial.compare(actual)
    # A NaN or an infinity has no share, and JSON could not carry one.
    has_share = trial.check is Check.BOUND and math.isfinite(comparison.share)
    measures = {"share": comparison.share} if has_share else {}
    if comparison.wrong.size:
        lines = describe(bench.subject.tiling, trial, actual, comparison)
        if diagnose and (cause := likely_cause(bench, trial, actual, comparison)):
            lines.append(f"likely  {cause}")
        if damage:
            lines.append(f"also    {damage[1]}")
        return Verdict(id, trial.check, Outcome.FAILED, "\n".join(lines), measures)
    if damage:
        return Verdict(id, damage[0], Outcome.FAILED, damage[1])
    return Verdict(id, trial.check, Outcome.PASSED, measures=measures)
