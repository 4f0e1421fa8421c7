"""What `pytest-cutlass list` shows of a selection."""

from collections import Counter
from collections.abc import Sequence

from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.report.wording import table
from pytest_cutlass.runner.tasks import Task


def case_ids(tests: Sequence[Task]) -> list[str]:
    return list(dict.fromkeys(case.id for test in tests for case in test.cases))


def tests_by_kernel(tests: Sequence[Task]) -> list[str]:
    """A module of standalone tests has a row, and counts as a kernel only if it compiles one."""
    by_subject = grouped(tests, lambda each: each.subject.id)
    counts = {name: Counter(each.stage for each in alike) for name, alike in by_subject.items()}
    stages = list(dict.fromkeys(test.stage for test in tests))
    rows = [[name, *(count[stage] or "-" for stage in stages)] for name, count in counts.items()]
    kernels = {x.subject.id for x in tests if x.subject.kernel or x.subject.capabilities}
    total = f"kernels: {len(kernels):,}, cases: {len(case_ids(tests)):,}, tests: {len(tests):,}"
    return [*table([["kernel", *stages], *rows]), "", total]
