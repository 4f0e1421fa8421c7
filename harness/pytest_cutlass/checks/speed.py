"""The end of the `speed` stage: time a case that has just given right answers."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial

from pytest_cutlass.checks.testbed import AT_START, Data, Testbed
from pytest_cutlass.core.measurements import Timing
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.executors.cuda.device import describe_device
from pytest_cutlass.executors.cuda.memory import free_bytes
from pytest_cutlass.executors.cuda.sensors import card
from pytest_cutlass.executors.cuda.timing import Call, Samples, interleave

_MOST_COPIED_BYTES = 2**32
_SHARE_OF_MEMORY = 12  # a peer's operands may be four times as wide as ours


def measure(testbed: Testbed, random: Data) -> Verdict:
    from pytest_cutlass.subjects.peers import peer_of

    case, device = testbed.case, testbed.subject.device
    testbed.load(random, AT_START)  # aligned as an allocator would have it
    peer = peer_of(case)
    placements = itertools.cycle(_placements(testbed, random, peer.place))  # and keeps them alive
    samples = interleave(placements, device, partial(testbed.watching, Check.SPEED))
    unread = {"workspace", *case.problem.unread}
    moved = sum(guarded.size for name, guarded in testbed.memory.items() if name not in unread)
    return timed(case.id, device, samples, (peer.name, peer.version), case.problem.flops, moved)


def timed(
    id: str, device: str, samples: Samples, peer: tuple[str, str], flops: int, moved: int
) -> Verdict:
    """`peer` is its name and its version. `moved` is in bytes."""
    seconds, (model, driver) = statistics.median(samples.own), describe_device(device)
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
        card(device)[:12],
    )
    names = "seconds", "peer_seconds", "tflops", "gigabytes_a_second"
    measures = {name: getattr(timing, name) for name in names}
    return Verdict(
        id, Check.SPEED, Outcome.PASSED, "", measures, timing=timing, samples=(*samples.own,)
    )


def _placements(
    testbed: Testbed, data: Data, place_peer: Callable[[], Call]
) -> Iterator[tuple[Call, Call]]:
    """Our call and the peer's, on as many copies of their data as fit."""
    size = sum(guarded.size for guarded in testbed.memory.values())
    room = min(free_bytes(testbed.subject.device) // _SHARE_OF_MEMORY, _MOST_COPIED_BYTES)
    for _ in range(max(room // size, 1)):
        copies = {name: tensor.clone() for name, tensor in testbed.tensors.items()}
        yield testbed.subject.bind(data.problem, testbed.case.options, copies), place_peer()


def _short(value: float) -> float:
    return float(f"{value:.5g}")
