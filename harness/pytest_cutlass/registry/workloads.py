"""The cases that are only timed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from pytest_cutlass.core.cases import Case, Decomposition, Options
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.core.terms import BadInput, Family, Level
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.registry.space import why_unsupported
from pytest_cutlass.subjects.protocol import AnyCase, Subject

_UNEVEN = {Level.SMOKE: (256, 512, 16384), Level.STANDARD: (1536, 1536, 4096)}
"""Where Stream-K should gain: far less than a wave of tiles, and a little more than one."""


def workloads(
    subject: Subject,
    operation: type[Problem],
    least: Level,
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
) -> Iterator[AnyCase]:
    """Those that the subject can be given under the settings and the options."""
    step = subject.tiling.step
    listed = [(*each, Options()) for each in operation.workloads(step, subject.device == "cuda")]
    if Family.STREAMK in subject.families:
        listed += [
            (level, cast(type[Gemm], operation)(*map(round_up, extents, step)), how)
            for level, extents in _UNEVEN.items()
            for how in (Options(), Options(decomposition=Decomposition.DATA_PARALLEL))
        ]
    for level, problem, how in listed:
        problem, how = replace(problem, **settings), replace(how, **options)
        case = Case(subject, problem, how, level=max(level, least), checked=False, timed=True)
        if not why_unsupported(case) and not problem.excess:
            yield case


def timed_case(subject: Subject, problem: Problem, options: Options, level: Level) -> AnyCase:
    """For a shape that the user names."""
    if problem.is_empty:
        raise BadInput(f"{problem.shape_id} is empty, so there is nothing to time")
    return Case(subject, problem, options, level=level, checked=False, timed=True)
