"""What one test item covers, and the stages that a case has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pytest_cutlass.core.cases import Case, Expect
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Result, Verdict
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.executor import Executor, Gpu
from pytest_cutlass.executors.simulator.executor import Simulator
from pytest_cutlass.runner.simulation import why_too_large
from pytest_cutlass.subjects.subject import Capability, Component, Subject


@dataclass(frozen=True, repr=False, eq=False)
class Task:
    """A kernel with all its cases, or one case."""

    id: str
    stage: Stage
    subject: Component
    cases: Sequence[Case[Any, Any]]
    rank: int = 0
    """Chooses among the host's GPUs."""
    build_for: int = 0
    """The compute capability to compile for; 0 for that of the GPU."""

    @property
    def markers(self) -> list[str]:
        target = [self.subject.target] if self.subject.target.is_architecture else []
        return [each.value for each in (*target, *self.subject.families)]

    @cached_property
    def kernel(self) -> Kernel | None:
        """Every stage takes one build, so that what is inspected is what runs."""
        if not ((kernel := self.subject.kernel) and kernel.architecture.variants):
            return kernel
        gpu = Cuda(self.rank).gpu
        return kernel.on(self.build_for or (gpu.capability if gpu else 0))

    @property
    def launches(self) -> bool:
        return self.stage not in (Stage.BUILD, Stage.HOST)

    @property
    def searches(self) -> bool:
        return any(case.problem.is_search for case in self.cases)

    @property
    def can_share(self) -> bool:
        """Whether the pool may take it: it is not timed, nor needs most of a GPU's memory."""
        is_huge = self.launches and any(case.is_large for case in self.cases)
        return self.stage is not Stage.SPEED and not is_huge

    @cached_property
    def executor(self) -> Executor:
        if self.stage is Stage.SIM and self.kernel:
            return Simulator.of(self.kernel.architecture)
        return replace(self.subject.executor, rank=self.rank) if self.launches else Cpu()

    @property
    def gpu(self) -> Gpu | None:
        """The real one that it runs on."""
        return self.executor.gpu if self.executor.is_gpu else None

    @property
    def skip_reason(self) -> str:
        """Why this machine cannot run the task, or its simulator will not; empty if it can."""
        if not self.kernel and (absent := self.executor.why_absent(None)):
            return absent
        if self.stage is Stage.SIM and not self.searches and (size := why_too_large(self.cases[0])):
            return size
        if not self.kernel:
            return ""
        return self.kernel.why_impossible or self.executor.why_absent(self.kernel.architecture)

    def result(self, verdicts: Iterable[Verdict], rerun: str) -> Result:
        place = self.stage, self.subject.target, self.subject.families
        return Result(*place, tuple(verdicts), self.gpu.name if self.gpu else "", self.id, rerun)


def stages_of(case: Case[Subject, Any]) -> list[Stage]:
    subject, launching = case.subject, [case.subject.executor.stage]
    if Capability.SIMULATED in subject.capabilities:
        launching.insert(0, Stage.SIM)
    if case.problem.is_search:
        return [Stage.HOST] if case.problem.on_host else launching
    timing = [] if subject.executor.stage is Stage.SIM else [Stage.SPEED]
    if not case.checked:
        return timing
    stages = [Stage.BUILD, Stage.HOST] if subject.kernel else []
    # The host stage shows all there is to show of a problem that must be refused.
    if case.expect is not Expect.REFUSE or not stages:
        stages += launching
    return stages + timing if case.timed else stages
