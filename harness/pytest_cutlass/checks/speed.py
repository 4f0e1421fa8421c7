"""The end of the `speed` stage: time a case that has just given right answers."""

import statistics
from functools import partial

from pytest_cutlass.checks.bench import AT_START, Bench, Data
from pytest_cutlass.measurements import Timing
from pytest_cutlass.records import Check, Outcome, Verdict
from pytest_cutlass.runtime.device import describe_device
from pytest_cutlass.runtime.timing import interleave


def measure(bench: Bench, random: Data) -> Verdict:
    from pytest_cutlass.subjects.peers import peer_of

    case, device = bench.case, bench.subject.device
    bench.load(random, AT_START)  # aligned as an allocator would have it
    own = bench.subject.bind(random.problem, case.options, bench.tensors)
    peer = peer_of(case)
    samples = interleave(own, peer.call, device, partial(bench.watching, Check.SPEED))
    seconds, (model, driver) = statistics.median(samples.own), describe_device(device)
    unread = {"workspace", *case.problem.unread}
    moved = sum(guarded.size for name, guarded in bench.memory.items() if name not in unread)
    timing = Timing(
        model,
        _short(seconds),
        peer.name,
        peer.version,
        _short(statistics.median(samples.peer)),
        _short(samples.ratio),
        _short(samples.error),
        _short(case.problem.flops / seconds / 1e12),
        _short(moved / seconds / 1e9),
        driver,
        samples.clocks,
        samples.waits_for_host,
    )
    names = "seconds", "peer_seconds", "tflops", "gigabytes_a_second"
    measures = {name: getattr(timing, name) for name in names}
    return Verdict(
        case.id, Check.SPEED, Outcome.PASSED, "", measures, timing=timing, samples=(*samples.own,)
    )


def _short(value: float) -> float:
    return float(f"{value:.5g}")
