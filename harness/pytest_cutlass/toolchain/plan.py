"""Which kernels share a translation unit, and which unit starts first."""

import heapq
from collections.abc import Sequence

from pytest_cutlass.toolchain.unit import Source

LEAST_BYTES = 5 * 2**30
"""For one job. With less, its units would be too small to gain from."""
_INCLUDE_SECONDS, _INCLUDE_BYTES = 40, 2**30  # with the templates that its kernels have in common
_BYTES_A_SECOND = 24 * 2**20  # the front end frees nothing
_MOST_SECONDS = 400  # an interrupt or an error loses the whole unit
_MOST_KERNELS = 20  # a driver that must compile their PTX does them all at the first launch
_TRIES = 100  # of how long a core may work, each 1% more

Plan = list[list[Source]]


def plan_units(sources: Sequence[Source], jobs: int, bytes_a_job: int) -> Plan:
    """As few units as end soonest on that many cores, the longest first."""
    ordered = sorted(sources, key=lambda each: (_group(each), each.files, each.hints.likeness))
    most = min(max(bytes_a_job - _INCLUDE_BYTES, _INCLUDE_BYTES) / _BYTES_A_SECOND, _MOST_SECONDS)
    least = _INCLUDE_SECONDS + _seconds(ordered) / jobs
    limits = (least * 1.01**step for step in range(_TRIES))
    plans = (_fill(ordered, limit, most, share) for limit in limits for share in (0, 0.5, 1))
    return min(plans, key=lambda plan: _cost(plan, jobs))


def _group(source: Source) -> tuple[tuple[str, ...], tuple[str, ...], str]:
    apart = source.symbol if source.hints.alone else str(source.program or "")
    return source.flags, source.hints.unused, apart


def _seconds(sources: Sequence[Source]) -> float:
    return sum(source.hints.seconds for source in sources)


def _fill(ordered: Sequence[Source], limit: float, most: float, share: float) -> Plan:
    """One core after another, each up to `limit`. A unit ends only where it or its core is full.

    A core takes a further unit if it has room for that `share` of its limit.
    """
    units: Plan = []
    left = 0.0
    for source in ordered:
        seconds, last = source.hints.seconds, units[-1] if units else []
        has_room = seconds <= min(left, most - _seconds(last)) and len(last) < _MOST_KERNELS
        if not (last and has_room and _group(last[0]) == _group(source)):
            units.append([])
            left = left if left >= max(_INCLUDE_SECONDS + seconds, share * limit) else limit
            left -= _INCLUDE_SECONDS
        units[-1].append(source)
        left -= seconds
    return sorted(units, key=_seconds, reverse=True)


def _cost(plan: Plan, jobs: int) -> float:
    ends = [0.0] * jobs
    for unit in plan:
        heapq.heapreplace(ends, ends[0] + _INCLUDE_SECONDS + _seconds(unit))
    return max(ends) + sum(ends) / jobs  # a core that is spared can check cases
