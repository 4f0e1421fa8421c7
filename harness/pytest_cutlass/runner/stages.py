"""What each stage asks of the checks. These functions run in the worker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_cutlass.checks.driver import Checker, Context, Phase, drive, drive_launches
from pytest_cutlass.checks.generic import CHECKERS
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Verdict
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.runner.simulation import (
    in_each_configuration,
    labelled,
    on_its_gpu,
    tracking_races,
    why_too_large,
)

CaseCheck = Callable[[Case[Any, Any]], list[Verdict]]


def check_binary(case: Case[Any, Any]) -> list[Verdict]:
    """The `build` stage, given any case of the kernel."""
    return drive(*_prepared(case, case.subject.id), Phase.BINARY)


def check_kernel(case: Case[Any, Any]) -> list[Verdict]:
    """What the `host` stage asks once, given any case of the kernel."""
    return drive(*_prepared(case, case.subject.id), Phase.KERNEL)


def check_on_host(case: Case[Any, Any]) -> list[Verdict]:
    on_host = replace(case, subject=replace(case.subject, executor=Cpu()))
    return drive(*_prepared(on_host), Phase.PROBLEM, Phase.HOST)


def check_results(case: Case[Any, Any]) -> list[Verdict]:
    return drive_launches(*_prepared(case))


def check_simulated(case: Case[Any, Any]) -> list[Verdict]:
    if reason := why_too_large(case):  # a drawn one
        return [Verdict.skipped(case.id, reason)]
    case, check = on_its_gpu(case), partial(tracking_races, check_results)
    verdicts = check(case) if case.subject.kernel else in_each_configuration(check, case)
    return labelled(verdicts, case)


def _prepared(case: Case[Any, Any], id: str = "") -> tuple[Sequence[Checker], Context]:
    problem = case.problem.operation if case.problem.is_search else case.problem
    operation = OPERATIONS[problem.operation]
    return (*CHECKERS, *operation.checkers), Context(case, operation.oracle, id)


ONCE_A_KERNEL = {Stage.BUILD: check_binary, Stage.HOST: check_kernel}
EACH_CASE = {Stage.BUILD: None, Stage.HOST: check_on_host, Stage.SIM: check_simulated}
"""Every other stage has `check_results`."""
