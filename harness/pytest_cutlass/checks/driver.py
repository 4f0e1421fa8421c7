"""A check is a name, what it needs and a function. This runs a list of them."""

import enum
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pytest_cutlass.checks.diagnosis.causes import RACE
from pytest_cutlass.checks.diagnosis.limits import hint
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.cases import Case, Expect
from pytest_cutlass.core.child import answer_ahead
from pytest_cutlass.core.verdicts import (
    Check,
    Finding,
    Kind,
    Outcome,
    Verdict,
    first_failure,
    noting_first_failure,
    overall,
)
from pytest_cutlass.executors.executor import DeviceFault, LaunchError, Skipped
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.subjects.peers import Recipe
from pytest_cutlass.subjects.subject import Capability, Raised


class Phase(enum.IntEnum):
    """When a check runs. Within a phase, the list gives the order."""

    BINARY = enum.auto()
    """Once a kernel, in the `build` stage."""
    KERNEL = enum.auto()
    """Once a kernel, in the `host` stage."""
    PROBLEM = enum.auto()
    """Quick host code: in the `host` stage, and before a launch, which a fault here could hang."""
    HOST = enum.auto()
    """Slower host code, only in that stage."""
    LAUNCH = enum.auto()
    """From here on a case ends at its first failure, so that a fault is listed under one check."""
    AGAIN = enum.auto()
    """Data that the subject has got right, under other conditions."""
    TIME = enum.auto()


class Oracle(NamedTuple):
    """An operation's data, and what it is held to."""

    draw: Callable[[Any, str], Any]
    """The `Data` of a case for the check of that name."""
    examine: Callable[[Testbed, Any, Bytes], Finding | None]
    """What is wrong with an output for such data."""
    peer: Callable[[Any], Sequence[Recipe]]
    """What a case may be timed beside, the best first."""


class Context:
    """What the checks of one case share. Those of a kernel alone have only its `subject`."""

    def __init__(self, case: Case[Any, Any], oracle: Oracle, id: str = "") -> None:
        self.case, self.oracle, self.id = case, oracle, id or case.id
        self.subject, self.problem, self.options = case.subject, case.problem, case.options
        self.check = ""
        """The name of the one that is running."""
        self.verdicts: list[Verdict] = []
        self.launches: list[float] = []
        self.exact_output = np.empty(0, np.uint8)
        """The subject's output for `exact`, once that check has run."""
        self.model: Verdict | None = None
        """The bit-exact model's verdict on the output for `random`, once `bound` has passed."""

    @cached_property
    def testbed(self) -> Testbed:
        return Testbed(self.case, self.launches)

    @cached_property
    def exact(self) -> Any:
        """Data with one right answer."""
        return self.oracle.draw(self.case, Check.EXACT)

    @cached_property
    def random(self) -> Any:
        """Data on which the order of summation shows."""
        return self.oracle.draw(self.case, Check.BOUND)

    def examine(self, output: Bytes) -> Finding | None:
        """What is wrong with another output for `exact`."""
        if np.array_equal(output, self.exact_output):
            return None
        return self.oracle.examine(self.testbed, self.exact, output)

    def verdict(self, finding: Finding | None = None, **more: Any) -> Verdict:
        """The running check's verdict: a failure if there is a finding, and otherwise a pass."""
        return Verdict.of(self.id, self.check, finding, **more)

    def failed(self) -> set[str]:
        return {each.check for each in self.verdicts if each.outcome is Outcome.FAILED}


Need = Callable[[Context], object]


class Checker(NamedTuple):
    name: str
    function: Callable[[Context], Verdict | None]
    """Returns None if it finds that it does not apply."""
    phase: Phase
    needs: tuple[Need | Capability, ...] = ()
    despite: str = ""
    """A check after whose failure it still launches."""

    def applies(self, context: Context) -> bool:
        if self.phase >= Phase.LAUNCH and context.failed() - {self.despite}:
            return False
        capabilities = context.subject.capabilities
        return all(need(context) if callable(need) else need in capabilities for need in self.needs)


def drive(checkers: Iterable[Checker], context: Context, *phases: Phase) -> list[Verdict]:
    """Adds the verdicts of those phases to the context's, and returns all of them."""
    for checker in sorted(checkers, key=lambda each: each.phase):
        if checker.phase in phases and checker.applies(context):
            context.check = checker.name
            if verdict := checker.function(context):
                context.verdicts.append(verdict)
    return context.verdicts


def drive_launches(checkers: Sequence[Checker], context: Context) -> list[Verdict]:
    """The `sim`, `gpu`, `cpu` and `speed` stages."""
    subject = context.subject
    if reason := subject.skip_reason() or subject.executor.why_unusable():
        return [Verdict.skipped(context.id, reason)]
    subject.executor.connect()
    outcome = overall(verdicts := drive(checkers, context, Phase.PROBLEM))
    acceptance = verdicts.pop(0)  # only the host stage records that a problem was accepted
    if outcome is not Outcome.PASSED:
        return verdicts or [acceptance]
    finding = Finding()
    try:
        drive(checkers, context, Phase.LAUNCH, Phase.AGAIN, Phase.TIME)
    except Skipped as skipped:
        outcome, finding = Outcome.SKIPPED, Finding(str(skipped))
    except DeviceFault as fault:
        outcome, finding = Outcome.FAILED, fault.finding
    except LaunchError as error:
        if isinstance(error, Raised) and context.case.expect is Expect.EITHER and not verdicts:
            reason = f"refused a problem that it may refuse: {str(error).splitlines()[0]}"
            return [Verdict.refused(context.id, reason)]
        kind = Kind.HARNESS_ERROR if isinstance(error.__context__, ImportError) else Kind.OTHER
        outcome, finding = Outcome.FAILED, Finding(str(error), kind)
    measures = {"launches": len(context.launches)}
    verdicts.append(Verdict(context.id, Check.COMPLETES, outcome, finding, measures))
    first = first_failure(verdicts) if Capability.FOREIGN in subject.capabilities else None
    if not first or first.finding.likely == RACE or context.case.change:
        return verdicts
    answer_ahead(verdicts)  # the function may abort on a layout that it has not declared
    text = hint(context.case, first.check)
    return noting_first_failure(verdicts, "hint", text) if text else verdicts
