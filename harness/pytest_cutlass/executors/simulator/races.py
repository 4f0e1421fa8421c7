"""Which of a case's launches are tracked for races, and what they have shown."""

from dataclasses import dataclass, field

import numpy as np

from pytest_cutlass.core.verdicts import Finding
from pytest_cutlass.executors.simulator.interpreter import Pace
from pytest_cutlass.numerics.formats import Bytes


@dataclass
class Races:
    """One launch shows a race under any schedule. But the paces differ in their clusters, and in
    which block gets which tile. So as many calls are tracked as there are paces."""

    most_calls: int = len(Pace)
    calls: list["Call"] = field(default_factory=list)
    """Those that were tracked, and have launched a kernel."""
    findings: dict[int, Finding] = field(default_factory=dict)
    """The first of each kind."""

    def track(self, workspace_bytes: int) -> "Call | None":
        if len(self.calls) >= self.most_calls:
            return None
        return Call(self, np.zeros(workspace_bytes, np.uint8))


@dataclass(eq=False)
class Call:
    """Of a subject's host code, which may launch several kernels."""

    races: Races
    is_written: Bytes
    """For each byte of the workspace, whether this call has filled or written it."""

    def launching(self) -> dict[int, Finding]:
        """Counts this call, and gives the findings to which its launch adds."""
        if self not in self.races.calls:
            self.races.calls.append(self)
        return self.races.findings
