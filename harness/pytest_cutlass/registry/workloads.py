"""The cases that are only timed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.oracle.problem import Edge, Problem
from pytest_cutlass.subjects.search_space import why_unsupported
from pytest_cutlass.subjects.subject import AnyCase, Subject


def workloads(
    subject: Subject,
    operation: type[Problem],
    least: Level,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
    more: Sequence[tuple[Level, Edge]] = (),
) -> Iterator[AnyCase]:
    """Those that the subject can be given under the settings and the options."""
    usual = operation.workloads(subject.tiling.step, subject.executor.is_gpu)
    for level, edge in *((level, Edge(problem)) for level, problem in usual), *more:
        case = edge.under(settings, options).case(subject, max(level, least))
        if not why_unsupported(case) and not case.problem.excess:
            yield replace(case, checked=False, timed=True)


def timed_case(subject: Subject, problem: Problem, options: Options, level: Level) -> AnyCase:
    """For a shape that the user names."""
    if problem.is_empty:
        raise BadInput(f"{problem.shape_id} is empty, so there is nothing to time")
    return Case(subject, problem, options, level=level, checked=False, timed=True)
