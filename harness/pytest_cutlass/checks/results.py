"""The `gpu`, `cpu` and `speed` stages: one case through every check that applies to it.

A case ends at its first failure, so that one fault is listed under one check. Only `exact` and
`bound` always run together.
"""

from collections.abc import Callable, Iterator
from typing import Any

from pytest_cutlass.checks.compression import check_compression
from pytest_cutlass.checks.gradients import check_voxel_conv
from pytest_cutlass.checks.host import check_on_host
from pytest_cutlass.checks.product import check_product
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict, overall
from pytest_cutlass.executors.cuda.memory import unusable
from pytest_cutlass.oracle.compress import Compress
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.oracle.voxel_conv import VoxelConv
from pytest_cutlass.subjects.protocol import AnyCase, LaunchError, Raised, Skipped

_CHECKS: dict[type, Callable[[Any], Iterator[Verdict]]] = {
    VoxelConv: check_voxel_conv,
    Product: check_product,
    Compress: check_compression,
}


def check_results(case: AnyCase) -> list[Verdict]:
    if skip_reason := case.subject.skip_reason() or unusable(case.subject.device):
        return [Verdict(case.id, Check.COMPLETES, Outcome.SKIPPED, skip_reason)]
    # Among these is the partition for this very GPU. A faulty one could hang it.
    acceptance, *verdicts = check_on_host(case)
    if overall([acceptance, *verdicts]) is not Outcome.PASSED:
        return verdicts or [acceptance]
    check = next(check for kind, check in _CHECKS.items() if isinstance(case.problem, kind))
    outcome, detail, no_module = Outcome.PASSED, "", False
    before = Testbed.launches
    try:
        for verdict in check(case):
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
        no_module = isinstance(error.__context__, ImportError)
    measures = {"launches": Testbed.launches - before}
    last = Verdict(case.id, Check.COMPLETES, outcome, detail, measures, setup_fault=no_module)
    return [*verdicts, last]
