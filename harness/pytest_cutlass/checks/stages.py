"""What each stage checks of a subject, unless a test names checks of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pytest_cutlass.checks.binary import check_binary
from pytest_cutlass.checks.host import check_host_stage, check_pipeline
from pytest_cutlass.checks.results import check_results
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Verdict
from pytest_cutlass.subjects.compiled import AnyCompiled

KernelCheck = Callable[[AnyCompiled], list[Verdict]]
CaseCheck = Callable[[Case[Any, Any]], list[Verdict]]


class Checks(NamedTuple):
    kernel: KernelCheck | None = None
    each_case: CaseCheck | None = None


STAGE_CHECKS = {
    Stage.BUILD: Checks(kernel=check_binary),
    Stage.HOST: Checks(check_pipeline, check_host_stage),
    **dict.fromkeys((Stage.GPU, Stage.CPU, Stage.SPEED), Checks(each_case=check_results)),
}
