"""Data that the subject has got right, again under other conditions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_cutlass.checks.bench import Bench, Setting
from pytest_cutlass.checks.diagnosis import describe
from pytest_cutlass.checks.trials import Trial
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.records import Check, Outcome, Verdict
from pytest_cutlass.runtime import streams
from pytest_cutlass.runtime.memory import download
from pytest_cutlass.subjects.protocol import LaunchError

_LAUNCHES = 4  # of the same data
_STALL_SECONDS = 0.002, 0.1  # the least and the most
_DIRTY, _REUSED = Setting(in_workspace=POISON), Setting(in_workspace=None)
_CAUSES = {
    Check.REPEAT: "a race, or sums in no fixed order, such as atomic ones",
    Check.WORKSPACE: "it takes its workspace for zeros",
    Check.STREAM: "some work is not ordered on the current stream",
    Check.GRAPH: "it waits for the GPU, uses another stream, or keeps data from the capture",
}


@dataclass(frozen=True)
class Conditions:
    """Each check returns what went wrong, if anything did."""

    bench: Bench
    random: Trial
    exact: Trial
    exact_output: Bytes

    def verdicts(self) -> Iterator[Verdict]:
        subject = self.bench.subject
        for check, run, applies in (
            (Check.REPEAT, self._repeat, subject.deterministic),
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
            yield Verdict(self.bench.case.id, check, outcome, fault)

    def _repeat(self) -> str:
        bench, outputs = self.bench, []
        bench.load(self.random)
        for launch in range(1, _LAUNCHES + 1):
            bench.restore()
            with bench.watching(Check.REPEAT):
                bench.launch(self.random)
            outputs.append(bench.d.clone())
            if not outputs[0].equal(outputs[-1]):
                first, *_, last = (bench.storage.decode(download(each)) for each in outputs)
                count = np.count_nonzero(first.view(np.uint64) != last.view(np.uint64))
                return f"{count:,} of {first.size:,} elements have other bits in launch {launch}"
        return ""

    def _workspace(self) -> str:
        for setting in _REUSED, _DIRTY:
            self.bench.load(self.exact, setting)
            with self.bench.watching(Check.WORKSPACE):
                self.bench.launch(self.exact)
            if fault := self._wrong(download(self.bench.d)):
                return fault
        return ""

    def _stream(self) -> str:
        """The data comes on the current stream after a wait, so work on another finds poison."""
        bench = self.bench
        bench.load(self.exact, _DIRTY)
        for guarded in bench.memory.values():
            guarded.spoil()
        with bench.watching(Check.STREAM), streams.side_stream():
            streams.stall(float(np.clip(4 * bench.launch_seconds, *_STALL_SECONDS)))
            bench.restore()
            bench.launch(self.exact)
            output = bench.d.clone()
        return self._wrong(download(output))

    def _graph(self) -> str:
        bench = self.bench
        bench.load(self.random, _DIRTY)
        try:
            with bench.watching(Check.GRAPH):
                graph = streams.capture(lambda: bench.launch(self.exact))
        except (LaunchError, streams.CaptureError) as error:
            return f"it cannot be captured in a CUDA graph: {str(error).splitlines()[0]}"
        for setting in _DIRTY, _REUSED:
            bench.load(self.exact, setting)
            with bench.watching(Check.GRAPH):
                graph.replay()
            if fault := self._wrong(download(bench.d)):
                return fault
        return ""

    def _wrong(self, output: Bytes) -> str:
        if np.array_equal(output, self.exact_output):
            return ""
        actual = self.bench.storage.decode(output)
        if not (comparison := self.exact.compare(actual)).wrong.size:
            return ""
        return "\n".join(describe(self.bench.subject.tiling, self.exact, actual, comparison))
