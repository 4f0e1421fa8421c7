"""The `gpu` and `cpu` stages: run a case on both kinds of data, and judge its output."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pytest_cutlass.checks.comparison import compare, zeros_would_pass
from pytest_cutlass.checks.host import check_acceptance
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.operations.patterns import Exact, Pattern, Random
from pytest_cutlass.operations.problem import Inputs, Problem
from pytest_cutlass.operations.reference import Reference, bounded_reference, exact_reference
from pytest_cutlass.records import Check, Outcome, Verdict
from pytest_cutlass.runtime import memory
from pytest_cutlass.runtime.child import watched
from pytest_cutlass.runtime.device import synchronize
from pytest_cutlass.subjects.protocol import AnyCase, LaunchError


@dataclass(frozen=True)
class _Oracle:
    check: Check
    pattern: type[Pattern]
    reference: Callable[[Problem, Contract, Inputs], Reference]


_ORACLES = (
    _Oracle(Check.EXACT, Exact, exact_reference),
    _Oracle(Check.BOUND, Random, bounded_reference),
)


def check_results(case: AnyCase) -> list[Verdict]:
    if obstacle := case.subject.obstacle() or memory.unusable(case.subject.device):
        return [Verdict(case.id, Check.COMPLETES, Outcome.SKIPPED, obstacle)]
    (acceptance,) = check_acceptance(case)
    if acceptance.outcome is not Outcome.PASSED:
        return [acceptance]
    verdicts: list[Verdict] = []
    contract = case.subject.contract
    for index, oracle in enumerate(_ORACLES):
        rng = np.random.default_rng([case.seed, index])
        pattern = oracle.pattern(contract, case.problem.depth, rng)
        problem = case.problem.with_scalars_for(pattern)
        inputs = problem.draw(contract, pattern)
        try:
            actual = _run(case, problem, inputs)
        except LaunchError as error:
            detail = f"accepted, then failed to launch: {error}"
            return [*verdicts, Verdict(case.id, Check.COMPLETES, Outcome.FAILED, detail)]
        if actual.size:
            reference = oracle.reference(problem, contract, inputs)
            verdicts.append(_judge(case, oracle.check, actual, reference))
    return [*verdicts, Verdict(case.id, Check.COMPLETES, Outcome.PASSED)]


def _run(case: AnyCase, problem: Problem, inputs: Inputs) -> Values:
    subject = case.subject
    buffers = subject.buffers(problem, case.options, inputs)
    tensors = {name: memory.upload(buffer, subject.device) for name, buffer in buffers.items()}
    with watched(Check.COMPLETES):
        try:
            subject.launch(problem, case.options, tensors)
        finally:  # a fault must never be left for the next case to find
            if subject.device == "cuda":
                synchronize()
    (output,) = (tensors[name] for name, each in buffers.items() if each.role is memory.Role.OUTPUT)
    return subject.storage(problem, case.options).d.decode(memory.download(output))


def _judge(case: AnyCase, check: Check, actual: Values, reference: Reference) -> Verdict:
    format = case.subject.contract.d
    comparison = compare(actual, reference, format)
    bounded = check is Check.BOUND
    # A NaN or an infinity has no share, and JSON could not carry one.
    has_share = math.isfinite(comparison.share)
    measures = {"share": comparison.share} if has_share else {}
    if comparison.wrong:
        at = comparison.first
        expected = format.round(reference.values[at][np.newaxis])[0]
        tolerance = f"bound {reference.bound[at]:.3g}" if bounded else "exact inputs, no tolerance"
        lines = [
            f"{comparison.wrong:,} of {actual.size:,} elements wrong",
            f"first   d{list(at)} = {actual[at]}, expected {expected} ({tolerance})",
            *([f"worst   {comparison.share:,.2f} times its bound"] if has_share else []),
        ]
        return Verdict(case.id, check, Outcome.FAILED, "\n".join(lines), measures)
    if bounded and zeros_would_pass(reference, format):
        detail = "the error bound is so wide that zeros would meet it; only exact data decided"
        return Verdict(case.id, check, Outcome.INCONCLUSIVE, detail, measures)
    return Verdict(case.id, check, Outcome.PASSED, measures=measures)
