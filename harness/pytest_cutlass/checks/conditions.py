"""Data that the subject has got right, again under other conditions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_cutlass.checks.bench import Bench, Data, Setting
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.records import Check, Outcome, Reduction, Verdict
from pytest_cutlass.runtime import streams
from pytest_cutlass.runtime.memory import download
from pytest_cutlass.subjects.protocol import AnyCase, LaunchError

_REPEATS = {False: 4, True: 64}
"""Launches, by whether there is a workspace, through which blocks can race."""
_LEAST_STALL, _MOST_STALL = 0.002, 0.1  # seconds
_STALLS = 1, 10  # on a busy host, the first may be over before the launch is queued
_DIRTY, _REUSED = Setting(in_workspace=POISON), Setting(in_workspace=None)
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

    bench: Bench
    random: Data
    """On which the order of summation shows."""
    exact: Data
    fault: Callable[[Bytes], str]
    """What is wrong with an output for `exact`; empty if nothing is."""

    def verdicts(self) -> Iterator[Verdict]:
        """These come last, so they include those of the checks that each launch has had."""
        subject, case = self.bench.subject, self.bench.case
        for check, run, applies in (
            (Check.REPEAT, self._repeat, is_ordered(case)),
            (Check.WORKSPACE, self._workspace, "workspace" in self.bench.memory),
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

        bench, first, counts = self.bench, None, []
        bench.load(self.random)
        repeats = _REPEATS["workspace" in bench.memory]
        at_once = 1 if bench.is_foreign else repeats  # they share one time limit
        for _ in range(repeats // at_once):
            with bench.watching(Check.REPEAT):
                for _ in range(at_once):
                    bench.restore()
                    bench.launch(self.random)
                    output = bench.snapshot()
                    first = output if first is None else first
                    counts.append((first != output).sum())
        for launch, count in enumerate(torch.stack(counts).tolist(), start=1):
            if count:
                return f"{count:,} of {len(output):,} bytes have other bits in launch {launch}"
        return ""

    def _workspace(self) -> str:
        outputs = (self.bench.run(self.exact, each, Check.WORKSPACE) for each in (_REUSED, _DIRTY))
        return next(filter(None, map(self.fault, outputs)), "")

    def _stream(self) -> str:
        """The data comes on the current stream after a wait, so work on another finds poison."""
        bench = self.bench
        for patience in _STALLS:
            bench.load(self.exact, _DIRTY)
            for guarded in bench.memory.values():
                guarded.spoil()
            with bench.watching(Check.STREAM), streams.side_stream():
                seconds = patience * max(4 * bench.launch_seconds, _LEAST_STALL)
                is_over = streams.stall(min(seconds, _MOST_STALL))
                bench.restore()
                bench.launch(self.exact)
                was_in_time = not is_over()
                output = bench.snapshot()
            if (fault := self.fault(download(output))) or was_in_time:
                break
        return fault

    def _graph(self) -> str:
        bench = self.bench
        bench.load(self.random, _DIRTY)
        try:
            with bench.watching(Check.GRAPH):
                graph = streams.capture(lambda: bench.launch(self.exact))
        except (LaunchError, streams.CaptureError) as error:
            return f"it cannot be captured in a CUDA graph: {str(error).splitlines()[0]}"
        outputs = (bench.run(self.exact, x, Check.GRAPH, graph.replay) for x in (_DIRTY, _REUSED))
        return next(filter(None, map(self.fault, outputs)), "")
