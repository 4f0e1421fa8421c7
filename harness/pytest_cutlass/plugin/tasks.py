"""What one test item covers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_cutlass.launch.kernel import AnyKernel
from pytest_cutlass.records import Result, Verdict
from pytest_cutlass.registry.space import Search
from pytest_cutlass.runtime.device import Gpu, NoGpu, find_gpu
from pytest_cutlass.subjects.compiled import CompiledKernel
from pytest_cutlass.subjects.protocol import AnyCase, Subject
from pytest_cutlass.terms import Stage


@dataclass(frozen=True, repr=False)
class Task:
    """What one test item covers: a kernel with all its cases, or one case."""

    id: str
    stage: Stage
    subject: Subject
    cases: Sequence[AnyCase | Search]

    @property
    def markers(self) -> list[str]:
        target = [self.subject.target] if self.subject.target.is_architecture else []
        return [each.value for each in (*target, *self.subject.families)]

    @property
    def kernel(self) -> AnyKernel | None:
        return self.subject.kernel if isinstance(self.subject, CompiledKernel) else None

    @property
    def gpu(self) -> Gpu | None:
        gpu = find_gpu() if self.stage is Stage.GPU else None
        return gpu if isinstance(gpu, Gpu) else None

    @property
    def lacking_hardware(self) -> str:
        """Why this machine cannot run the task; empty if it can."""
        if self.stage is not Stage.GPU:
            return ""
        gpu = find_gpu()
        needs = (
            f"needs a GPU that runs {self.subject.target} code" if self.kernel else "needs a GPU"
        )
        if isinstance(gpu, NoGpu):
            return f"{needs}: {gpu.reason}"
        if self.kernel and not self.kernel.architecture.runs_on(gpu.capability):
            return f"{needs}: the {gpu.name} is sm{gpu.capability}"
        return ""

    def result(self, verdicts: Iterable[Verdict]) -> Result:
        ran_on = self.gpu.name if self.gpu else ""
        return Result(
            self.stage, self.subject.target, self.subject.families, tuple(verdicts), ran_on
        )
