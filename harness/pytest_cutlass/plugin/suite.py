"""One run's registry, binaries and worker."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import platformdirs
import pytest

from pytest_cutlass.launch.builder import Binaries, Builder
from pytest_cutlass.launch.kernel import AnyKernel
from pytest_cutlass.records import Check, Expect, Outcome, Result, Verdict
from pytest_cutlass.registry.faults import apply_faults
from pytest_cutlass.registry.files import BUILT_IN, BUILT_IN_FAULTS, load_cases, load_faults
from pytest_cutlass.reporting.progress import build_progress
from pytest_cutlass.runtime.child import Child, Fatal
from pytest_cutlass.runtime.device import Gpu, NoGpu, find_gpu
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.protocol import AnyCase, Subject
from pytest_cutlass.terms import Stage, Target
from pytest_cutlass.toolchain.binary import NotBuilt
from pytest_cutlass.toolchain.cutlass import find_cutlass

T = TypeVar("T")
KernelCheck = Callable[[EmittedKernel], list[Verdict]]
CaseCheck = Callable[[AnyCase], list[Verdict]]


@dataclass(frozen=True, repr=False)
class Task:
    """What one test item covers: a kernel with all its cases, or one case."""

    id: str
    stage: Stage
    subject: Subject
    cases: Sequence[AnyCase]

    @property
    def markers(self) -> list[str]:
        target = [] if self.subject.target is Target.CPU else [self.subject.target]
        return [each.value for each in (*target, *self.subject.families)]

    @property
    def kernel(self) -> AnyKernel | None:
        return self.subject.kernel if isinstance(self.subject, EmittedKernel) else None

    @property
    def gpu(self) -> Gpu | None:
        gpu = find_gpu() if self.stage is Stage.GPU else None
        return gpu if isinstance(gpu, Gpu) else None

    @property
    def lacking_hardware(self) -> str:
        """Why this machine cannot run the task; empty if it can."""
        if self.stage is not Stage.GPU:
            return ""
        gpu, needs = find_gpu(), f"needs a GPU that runs {self.subject.target} code"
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


class Suite:
    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        registry = option.cutlass_cases or BUILT_IN
        self.cases = [
            replace(case, run_seed=option.cutlass_seed)
            for case in load_cases(registry)
            if case.level <= option.cutlass_level
        ]
        fault_files = option.cutlass_faults, option.cutlass_cases, BUILT_IN_FAULTS
        self.faults = load_faults([path for path in fault_files if path and not option.runxfail])
        cache = option.cutlass_cache or platformdirs.user_cache_path("pytest-cutlass")
        self.builder = Builder(find_cutlass(option.cutlass_dir), cache, option.cutlass_prebuilt)
        self.binaries: Binaries = {}
        self._worker = None if option.usepdb else Child(option.cutlass_timeout)

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def tasks(self, stage: Stage) -> Iterator[Task]:
        if stage in (Stage.BUILD, Stage.HOST):
            by_kernel: dict[Subject, list[AnyCase]] = {}
            for case in self.cases:
                if isinstance(case.subject, EmittedKernel):
                    by_kernel.setdefault(case.subject, []).append(case)
            return (Task(subject.id, stage, subject, cases) for subject, cases in by_kernel.items())
        on_cpu = stage is Stage.CPU
        return (
            Task(case.id, stage, case.subject, [case])
            for case in self.cases
            # The host stage has shown all there is to show of a problem that must be refused.
            if (case.subject.device == "cpu") == on_cpu and (on_cpu or case.expect != Expect.REFUSE)
        )

    def build(self, kernels: Iterable[AnyKernel]) -> None:
        """Raises `BadInput`."""
        if missing := list(dict.fromkeys(each for each in kernels if each not in self.binaries)):
            with build_progress() as progress:
                self.binaries |= self.builder.build(missing, progress)

    def run(
        self, task: Task, kernel_check: KernelCheck | None, case_check: CaseCheck | None
    ) -> list[Verdict]:
        ready = self._prepare(task)
        if isinstance(ready, Verdict):
            verdicts = [ready]
        else:
            verdicts = []
            if kernel_check and isinstance(ready, EmittedKernel):
                verdicts += self._isolated(ready.id, kernel_check, ready)
            if case_check:
                for case in task.cases:
                    verdicts += self._isolated(case.id, case_check, replace(case, subject=ready))
        return [apply_faults(each, self.faults, self.builder.cutlass.version) for each in verdicts]

    def _prepare(self, task: Task) -> Subject | Verdict:
        """The subject ready to run, or why it cannot be."""
        if reason := task.lacking_hardware:
            return Verdict(task.id, Check.COMPLETES, Outcome.SKIPPED, reason)
        if task.kernel is None:
            return task.subject
        self.build([task.kernel])
        binary = self.binaries[task.kernel]
        if not isinstance(binary, NotBuilt):
            return EmittedKernel(task.kernel, binary, task.gpu)
        outcome = Outcome.FAILED if binary.attempted else Outcome.SKIPPED
        return Verdict(task.subject.id, Check.COMPILES, outcome, binary.reason)

    def _isolated(self, id: str, check: Callable[[T], list[Verdict]], argument: T) -> list[Verdict]:
        try:
            return self._worker.call(check, argument) if self._worker else check(argument)
        except Fatal as fatal:
            return [Verdict(id, fatal.check or Check.COMPLETES, Outcome.FAILED, fatal.what)]
