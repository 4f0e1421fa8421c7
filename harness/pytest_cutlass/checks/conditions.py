"""Data that the subject has got right, again under other conditions."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_cutlass.checks.driver import Context
from pytest_cutlass.checks.testbed import Data, MemoryFill
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.verdicts import Finding, Verdict
from pytest_cutlass.executors.cuda import streams
from pytest_cutlass.executors.executor import LaunchError
from pytest_cutlass.executors.guards import start_download
from pytest_cutlass.numerics.storage import POISON

_REPEATS, _REPEATS_WITH_A_WORKSPACE = 4, 64  # blocks can race through a workspace
_LATER_CALLS, _FEW_ELEMENTS = 8, 2**12  # for a function that takes turns among a few buffers
_STALLS, _MOST_STALL = ((4, 0.0005), (40, 0.02)), 0.1
"""In launches, and in seconds at least. The first is short, since other workers wait for the GPU.
On a busy host it may be over before the launch is queued."""
_DIRTY, _REUSED = MemoryFill(in_workspace=POISON), MemoryFill(in_workspace=None)

_Test = Callable[[Context], Finding | None]


def _blaming(cause: str) -> Callable[[_Test], Callable[[Context], Verdict]]:
    """Makes a check of a test. A failure has that cause only if it comes a second time."""

    def check(test: _Test, context: Context) -> Verdict:
        if finding := test(context):
            likely = cause if test(context) else "a race: the same test passed the next time"
            finding = replace(finding, likely=likely)
        return context.verdict(finding)

    return lambda test: partial(check, test)


@_blaming("a race, or sums in no fixed order, such as atomic ones")
def check_repeat(context: Context) -> Finding | None:
    testbed, first, found = context.testbed, None, []
    testbed.load(context.random)
    repeats = _REPEATS_WITH_A_WORKSPACE if "workspace" in testbed.memory else _REPEATS
    repeats = min(repeats, testbed.executor.most_repeats)
    at_once = 1 if testbed.is_foreign else repeats  # they share one time limit
    for _ in range(repeats // at_once):
        with testbed.watching(context.check):
            counts = []
            for _ in range(at_once):
                testbed.restore(inputs_too=testbed.is_foreign)
                testbed.launch(context.random)
                output = testbed.snapshot()
                first = output if first is None else first
                counts.append((first != output).sum())
            found.append(start_download(torch.stack(counts)))
    for launch, count in enumerate(torch.cat(found).tolist(), start=1):
        if count:
            return Finding(f"{count:,} of {len(output):,} bytes have other bits in launch {launch}")
    return None


def check_result(context: Context) -> Verdict:
    """What a function has returned belongs to its caller, whatever calls follow."""
    testbed = context.testbed
    calls = _LATER_CALLS if context.problem.most_elements <= _FEW_ELEMENTS else 1

    def call(data: Data) -> Any:
        with testbed.watching(context.check):
            return testbed.subject.bind(data.problem, context.options, testbed.tensors)()

    testbed.load(context.exact)
    result = call(context.exact)
    testbed.load(context.random)  # first, since the result may be c itself
    kept = _bytes_of(result)
    for count in range(1, calls + 1):
        call(context.random)
        if not torch.equal(kept, _bytes_of(result)):
            later = "the next call" if count == 1 else f"call {count} after it"
            likely = "it returns a buffer that it keeps; return a new tensor, or name `d`"
            return context.verdict(Finding(f"{later} overwrites its result", likely=likely))
    return context.verdict()


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


@_blaming("it takes its workspace for zeros")
def check_workspace(context: Context) -> Finding | None:
    return _under(context, (_REUSED, _DIRTY))


@_blaming("some work is not ordered on the current stream")
def check_stream(context: Context) -> Finding | None:
    """The data comes on the current stream after a wait, so work on another finds poison."""
    testbed = context.testbed
    for launches, least in _STALLS:
        testbed.load(context.exact, _DIRTY)
        for guarded in testbed.memory.values():
            guarded.poison()
        with testbed.watching(context.check), streams.side_stream():
            seconds = max(launches * min(testbed.launches), least)
            is_over = streams.stall(min(seconds, _MOST_STALL))
            testbed.restore()
            testbed.launch(context.exact)
            was_in_time = not is_over()
            output = start_download(testbed.snapshot())
        if (finding := context.examine(output.numpy())) or was_in_time:
            break
    return finding


@_blaming("it waits for the GPU, uses another stream, or keeps data from the capture")
def check_graph(context: Context) -> Finding | None:
    testbed = context.testbed
    testbed.load(context.random, _DIRTY)
    try:
        with testbed.watching(context.check):
            graph = streams.capture(lambda: testbed.launch(context.exact))
    except (LaunchError, streams.CaptureError) as error:
        return Finding(f"it cannot be captured in a CUDA graph: {str(error).splitlines()[0]}")
    return _under(context, (_DIRTY, _REUSED), graph.replay)


def _under(
    context: Context, fills: Iterable[MemoryFill], replay: Callable[[], None] | None = None
) -> Finding | None:
    outputs = (context.testbed.run(context.exact, each, context.check, replay) for each in fills)
    return next(filter(None, map(context.examine, outputs)), None)
