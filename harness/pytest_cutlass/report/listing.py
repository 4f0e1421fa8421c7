"""What `pytest-cutlass list` shows of a selection."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.report.tables import table
from pytest_cutlass.subjects.subject import Component


class Selected(Protocol):
    """One test."""

    @property
    def stage(self) -> Stage: ...
    @property
    def subject(self) -> Component: ...
    @property
    def cases(self) -> Sequence[Case[Any, Any]]: ...


def case_ids(tests: Sequence[Selected]) -> list[str]:
    return list(dict.fromkeys(case.id for test in tests for case in test.cases))


def tests_by_kernel(tests: Sequence[Selected]) -> list[str]:
    """A module of standalone tests has a row, and counts as a kernel only if it compiles one."""
    by_subject = grouped(tests, lambda each: each.subject.id)
    counts = {name: Counter(each.stage for each in alike) for name, alike in by_subject.items()}
    stages = list(dict.fromkeys(test.stage for test in tests))
    rows = [[name, *(count[stage] or "-" for stage in stages)] for name, count in counts.items()]
    kernels = {
        test.subject.id for test in tests if test.subject.kernel or test.subject.capabilities
    }
    total = f"kernels: {len(kernels):,}, cases: {len(case_ids(tests)):,}, tests: {len(tests):,}"
    return [*table([["kernel", *stages], *rows]), "", total]
