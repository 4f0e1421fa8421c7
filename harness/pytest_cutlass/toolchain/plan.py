"""Which kernels share a translation unit, and which unit starts first."""

import heapq
import itertools
import math
from collections.abc import Sequence

from pytest_cutlass.toolchain.unit import Source

LEAST_BYTES = 5 * 2**30
"""For one job. With less, its units would be too small to gain from."""
_INCLUDE_SECONDS, _INCLUDE_BYTES = 40, 2**30  # with the templates that its kernels have in common
_BYTES_A_SECOND = 24 * 2**20  # the front end frees nothing
_MOST_SECONDS = 400  # an interrupt or an error loses the whole unit
_MOST_KERNELS = 20  # a driver that must compile their PTX does them all at the first launch

Plan = list[list[Source]]


def plan_units(sources: Sequence[Source], jobs: int, bytes_a_job: int) -> Plan:
    """As few units as end soonest on that many cores, the longest first."""
    ordered = sorted(sources, key=lambda each: (_group(each), each.files, each.hints.likeness))
    groups = [list(alike) for _, alike in itertools.groupby(ordered, _group)]
    most = min(max(bytes_a_job - _INCLUDE_BYTES, _INCLUDE_BYTES) / _BYTES_A_SECOND, _MOST_SECONDS)
    counts = [
        math.ceil(max(_seconds(group) / most, len(group) / _MOST_KERNELS)) for group in groups
    ]
    plans = []
    for _ in range(jobs + 1):
        units = itertools.chain.from_iterable(map(_cut, groups, counts))
        plans.append(sorted(units, key=_seconds, reverse=True))
        counts[max(range(len(groups)), key=lambda i: _seconds(groups[i]) / counts[i])] += 1
    return min(plans, key=lambda plan: _cost(plan, jobs))


def _group(source: Source) -> tuple[tuple[str, ...], tuple[str, ...], str]:
    return source.flags, source.hints.unused, source.symbol * source.hints.alone


def _seconds(sources: Sequence[Source]) -> float:
    return sum(source.hints.seconds for source in sources)


def _cut(group: list[Source], count: int) -> Plan:
    """Into runs of neighbours that take about equally long."""
    units: Plan = [[] for _ in range(count)]
    share, before = _seconds(group) / count, 0.0
    for source in group:
        units[int((before + source.hints.seconds / 2) / share)].append(source)
        before += source.hints.seconds
    return [unit for unit in units if unit]


def _cost(plan: Plan, jobs: int) -> float:
    ends = [0.0] * jobs
    for unit in plan:
        heapq.heapreplace(ends, ends[0] + _INCLUDE_SECONDS + _seconds(unit))
    return max(ends) + sum(ends) / jobs  # a core that is spared can check cases
