"""What one test item covers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_cutlass.core.cases import Case, Topic
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Result, Verdict
from pytest_cutlass.emit.kernel import AnyKernel
from pytest_cutlass.executors.cuda.device import Gpu, NoGpu, find_gpu
from pytest_cutlass.registry.space import SearchSpace
from pytest_cutlass.subjects.compiled import CompiledKernel
from pytest_cutlass.subjects.protocol import Subject


@dataclass(frozen=True, repr=False, eq=False)
class Task:
    """What one test item covers: a kernel with all its cases, or one case."""

    id: str
    stage: Stage
    subject: Subject | Topic
    cases: Sequence[Case[Any, Any]]
    rank: int = 0
    """Chooses among the host's GPUs."""

    @property
    def markers(self) -> list[str]:
        target = [self.subject.target] if self.subject.target.is_architecture else []
        return [each.value for each in (*target, *self.subject.families)]

    @property
    def kernel(self) -> AnyKernel | None:
        return self.subject.kernel if isinstance(self.subject, CompiledKernel) else None

    @property
    def launches(self) -> bool:
        return self.stage not in (Stage.BUILD, Stage.HOST)

    @property
    def searches(self) -> bool:
        return any(isinstance(case.problem, SearchSpace) for case in self.cases)

    @property
    def can_share(self) -> bool:
        """Whether the pool may take it: it is not timed, nor needs most of a GPU's memory."""
        is_huge = self.launches and any(case.options.period for case in self.cases)
        return self.stage is not Stage.SPEED and not is_huge

    @property
    def _needs_gpu(self) -> bool:
        return self.launches and self.subject.device == "cuda"

    @property
    def gpu(self) -> Gpu | None:
        gpu = find_gpu(self.rank) if self._needs_gpu else None
        return gpu if isinstance(gpu, Gpu) else None

    @property
    def lacking_hardware(self) -> str:
        """Why this machine cannot run the task; empty if it can."""
        if not self._needs_gpu:
            return ""
        gpu = find_gpu(self.rank)
        needs = (
            f"needs a GPU that runs {self.subject.target} code" if self.kernel else "needs a GPU"
        )
        if isinstance(gpu, NoGpu):
            return f"{needs}: {gpu.reason}"
        if self.kernel and not self.kernel.architecture.runs_on(gpu.capability):
            return f"{needs}: the {gpu.name} is sm{gpu.capability}"
        return ""

    def result(self, verdicts: Iterable[Verdict], rerun: str) -> Result:
        subject, ran_on = self.subject, self.gpu.name if self.gpu else ""
        return Result(
            self.stage, subject.target, subject.families, tuple(verdicts), ran_on, self.id, rerun
        )
