"""The end of the `speed` stage: time a case that has just given right answers."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial

from pytest_cutlass.checks.driver import Context
from pytest_cutlass.checks.testbed import AT_START, Data, Testbed
from pytest_cutlass.core.measurements import Timing
from pytest_cutlass.core.verdicts import Check, Verdict
from pytest_cutlass.executors.executor import Executor
from pytest_cutlass.executors.timing import Call, Samples
from pytest_cutlass.subjects.peers import peer_of

_MOST_COPIED_BYTES = 2**32
_SHARE_OF_MEMORY = 12  # a peer's operands may be four times as wide as ours


def check_speed(context: Context) -> Verdict:
    case, testbed, executor = context.case, context.testbed, context.subject.executor
    testbed.load(context.random, AT_START)  # aligned as an allocator would have it
    peer = peer_of(case, context.oracle.peer(case))
    # The cycle also keeps the copies alive.
    placements = itertools.cycle(_placements(testbed, context.random, peer.place))
    samples = executor.time(placements, partial(testbed.watching, context.check))
    unread = {"workspace", *case.problem.unread}
    moved = sum(guarded.size for name, guarded in testbed.memory.items() if name not in unread)
    named = peer.name, peer.version
    return timing_verdict(case.id, executor, samples, named, case.problem.flops, moved)


def timing_verdict(
    id: str, executor: Executor, samples: Samples, peer: tuple[str, str], flops: int, moved: int
) -> Verdict:
    """`peer` is its name and its version. `moved` is in bytes."""
    seconds, (model, driver) = statistics.median(samples.own), executor.identity
    timing = Timing(
        model,
        _short(seconds),
        *peer,
        _short(statistics.median(samples.peer)),
        _short(samples.ratio),
        _short(samples.error),
        _short(flops / seconds / 1e12),
        _short(moved / seconds / 1e9),
        driver,
        samples.clocks,
        samples.waits_for_host,
        executor.card[:12],
    )
    names = "seconds", "peer_seconds", "tflops", "gigabytes_a_second"
    measures = {name: getattr(timing, name) for name in names}
    own = tuple(samples.own)
    return Verdict.of(id, Check.SPEED, None, measures=measures, timing=timing, samples=own)


def _placements(
    testbed: Testbed, data: Data, place_peer: Callable[[], Call]
) -> Iterator[tuple[Call, Call]]:
    """Our call and the peer's, on as many copies of their data as fit."""
    size = sum(guarded.size for guarded in testbed.memory.values())
    room = min(testbed.executor.free_bytes() // _SHARE_OF_MEMORY, _MOST_COPIED_BYTES)
    for _ in range(max(room // size, 1)):
        copies = {name: tensor.clone() for name, tensor in testbed.tensors.items()}
        yield testbed.subject.bind(data.problem, testbed.case.options, copies), place_peer()


def _short(value: float) -> float:
    return float(f"{value:.5g}")
