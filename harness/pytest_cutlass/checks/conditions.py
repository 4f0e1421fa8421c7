"""Data that the subject has got right, again under other conditions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_cutlass.checks.testbed import Data, MemoryFill, Testbed
from pytest_cutlass.core.cases import Reduction
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.executors.cuda import streams
from pytest_cutlass.executors.cuda.memory import download
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.subjects.protocol import AnyCase, LaunchError

_REPEATS = {False: 4, True: 64}
"""Launches, by whether there is a workspace, through which blocks can race."""
_LEAST_STALL, _MOST_STALL = 0.002, 0.1  # seconds
_STALLS = 1, 10  # on a busy host, the first may be over before the launch is queued
_DIRTY, _REUSED = MemoryFill(in_workspace=POISON), MemoryFill(in_workspace=None)
_CAUSES = {
    Check.REPEAT: "a race, or sums in no fixed order, such as atomic ones",
    Check.WORKSPACE: "it takes its workspace for zeros",
    Check.STREAM: "some work is not ordered on the current stream",
    Check.GRAPH: "it waits for the GPU, uses another stream, or keeps data from the capture",
}


def is_ordered(case: AnyCase) -> bool:
    """Whether the same inputs must give the same bits."""
    return case.subject.deterministic and case.options.reduction is Reduction.DETERMINISTIC


@dataclass(frozen=True)
class Conditions:
    """Each check returns what went wrong, if anything did."""

    testbed: Testbed
    random: Data
    """On which the order of summation shows."""
    exact: Data
    fault: Callable[[Bytes], str]
    """What is wrong with an output for `exact`; empty if nothing is."""

    def verdicts(self) -> Iterator[Verdict]:
        """These come last, so they include those of the checks that each launch has had."""
        subject, case = self.testbed.subject, self.testbed.case
        for check, run, applies in (
            (Check.REPEAT, self._repeat, is_ordered(case)),
            (Check.WORKSPACE, self._workspace, "workspace" in self.testbed.memory),
            (Check.STREAM, self._stream, subject.device == "cuda"),
            (Check.GRAPH, self._graph, subject.capturable),
        ):
            if not applies:
                continue
            if fault := run():
                cause = _CAUSES[check] if run() else "a race: the same test passed the next time"
                fault += f"\nlikely  {cause}"
            outcome = Outcome.FAILED if fault else Outcome.PASSED
            yield Verdict(case.id, check, outcome, fault)
        yield from (Verdict(case.id, each, Outcome.PASSED) for each in (Check.GUARDS, Check.INPUTS))

    def _repeat(self) -> str:
        import torch

        testbed, first, counts = self.testbed, None, []
        testbed.load(self.random)
        repeats = _REPEATS["workspace" in testbed.memory]
        at_once = 1 if testbed.is_foreign else repeats  # they share one time limit
        for _ in range(repeats // at_once):
            with testbed.watching(Check.REPEAT):
                for _ in range(at_once):
                    testbed.restore()
                    testbed.launch(self.random)
                    output = testbed.snapshot()
                    first = output if first is None else first
                    counts.append((first != output).sum())
        for launch, count in enumerate(torch.stack(counts).tolist(), start=1):
            if count:
                return f"{count:,} of {len(output):,} bytes have other bits in launch {launch}"
        return ""

    def _workspace(self) -> str:
        outputs = (
            self.testbed.run(self.exact, each, Check.WORKSPACE) for each in (_REUSED, _DIRTY)
        )
        return next(filter(None, map(self.fault, outputs)), "")

    def _stream(self) -> str:
        """The data comes on the current stream after a wait, so work on another finds poison."""
        testbed = self.testbed
        for patience in _STALLS:
            testbed.load(self.exact, _DIRTY)
            for guarded in testbed.memory.values():
                guarded.poison()
            with testbed.watching(Check.STREAM), streams.side_stream():
                seconds = patience * max(4 * testbed.launch_seconds, _LEAST_STALL)
                is_over = streams.stall(min(seconds, _MOST_STALL))
                testbed.restore()
                testbed.launch(self.exact)
                was_in_time = not is_over()
                output = testbed.snapshot()
            if (fault := self.fault(download(output))) or was_in_time:
                break
        return fault

    def _graph(self) -> str:
        testbed = self.testbed
        testbed.load(self.random, _DIRTY)
        try:
            with testbed.watching(Check.GRAPH):
                graph = streams.capture(lambda: testbed.launch(self.exact))
        except (LaunchError, streams.CaptureError) as error:
            return f"it cannot be captured in a CUDA graph: {str(error).splitlines()[0]}"
        outputs = (testbed.run(self.exact, x, Check.GRAPH, graph.replay) for x in (_DIRTY, _REUSED))
        return next(filter(None, map(self.fault, outputs)), "")
