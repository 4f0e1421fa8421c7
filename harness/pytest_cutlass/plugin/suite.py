"""One run's registry, binaries and worker."""

import importlib.metadata
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import pytest

from pytest_cutlass.checks.search import search, warm_up
from pytest_cutlass.launch.builder import Binaries, Builder, default_cache
from pytest_cutlass.launch.kernel import AnyKernel
from pytest_cutlass.plugin.isolation import Isolation
from pytest_cutlass.plugin.tasks import Task
from pytest_cutlass.plugin.workers import seat_of
from pytest_cutlass.records import Case, Check, Expect, Outcome, Topic, Verdict, overall
from pytest_cutlass.registry.faults import apply_faults
from pytest_cutlass.registry.files import BUILT_IN, BUILT_IN_FAULTS, load_cases, load_faults
from pytest_cutlass.registry.space import Search, Space
from pytest_cutlass.reporting.progress import show_progress
from pytest_cutlass.reporting.report import Setup
from pytest_cutlass.runtime.device import Gpu, driver_release, find_gpu
from pytest_cutlass.spelling import dotted
from pytest_cutlass.subjects.compiled import AnyCompiled, CompiledKernel
from pytest_cutlass.subjects.protocol import AnyCase, Subject
from pytest_cutlass.terms import Family, Stage
from pytest_cutlass.toolchain.binary import Binary, NotBuilt
from pytest_cutlass.toolchain.cutlass import find_cutlass

KernelCheck = Callable[[AnyCompiled], list[Verdict]]
CaseCheck = Callable[[Case[Any, Any]], list[Verdict]]


class Suite:
    """Raises `BadInput` for a mistake in the user's files."""

    def __init__(self, config: pytest.Config) -> None:
        self._option = option = config.option
        # The built-in registry is read only if its tests are collected.
        self._listed = option.cutlass_cases and load_cases(option.cutlass_cases)
        fault_files = option.cutlass_faults, option.cutlass_cases, BUILT_IN_FAULTS
        self.faults = load_faults([path for path in fault_files if path and not option.runxfail])
        cache = option.cutlass_cache or default_cache()
        self._seat = seat = seat_of(config)
        cutlass = find_cutlass(option.cutlass_dir)
        self.builder = Builder(cutlass, cache, option.cutlass_prebuilt, seat.run)
        self.binaries: Binaries = {}
        self.isolation = Isolation(
            option.cutlass_timeout, option.cutlass_sanitizer, option.usepdb, seat
        )
        self.outcomes: dict[str, Outcome] = {}
        """Of the cases that have had all their checks, by id."""

    def close(self) -> None:
        self.isolation.close()

    def selected(self, cases: Iterable[AnyCase | Search]) -> list[AnyCase | Search]:
        """Those of this run's level, with its seed."""
        level, seed = self._option.cutlass_level, self._option.cutlass_seed
        return [replace(case, run_seed=seed) for case in cases if case.level <= level]

    @cached_property
    def _cases(self) -> list[AnyCase | Search]:
        return self.selected(self._listed or load_cases(BUILT_IN))

    def tasks(self, stage: Stage, cases: Iterable[AnyCase | Search] | None = None) -> list[Task]:
        """Of the registry's cases, unless others are given."""
        is_timed = stage is Stage.SPEED
        if is_timed and not self._option.cutlass_speed:
            return []
        groups: dict[str, list[AnyCase | Search]] = {}
        for case in self._cases if cases is None else cases:
            if stage in _stages(case):
                id = case.subject.id if stage in (Stage.BUILD, Stage.HOST) else case.id
                changed = replace(case, timed=is_timed) if case.timed else case
                groups.setdefault(id, []).append(changed)
        seat = self._seat.number
        return [Task(id, stage, group[0].subject, group, seat) for id, group in groups.items()]

    @property
    def setup(self) -> Setup:
        built = (each.cuda for each in self.binaries.values() if isinstance(each, Binary))
        return msgspec.structs.replace(self._setup, nvcc=dotted(next(built, ())))

    @cached_property
    def _setup(self) -> Setup:
        cutlass, gpu = self.builder.cutlass, find_gpu(self._seat.number)
        releases = map(importlib.metadata.version, ("pytest-cutlass", "torch"))
        level, seed = self._option.cutlass_level.name.lower(), self._option.cutlass_seed
        setup = Setup(
            cutlass.version, cutlass.digest[:12], next(releases), next(releases), level, seed
        )
        if not isinstance(gpu, Gpu):
            return setup
        hardware = {"gpu": gpu.name, "driver": driver_release(), "cuda": dotted(gpu.cuda)}
        return msgspec.structs.replace(setup, **hardware)

    def prepare(self, tasks: Iterable[Task]) -> None:
        """Do what is slow before the first test, and all at once. Raises `BadInput`."""
        runnable = [task for task in tasks if not task.lacking_hardware]
        if any(task.launches for task in runnable):
            self.isolation.start()
        if any(isinstance(case.problem, Space) for task in runnable for case in task.cases):
            warm_up()
        self.build(task.kernel for task in runnable if task.kernel)

    def build(self, kernels: Iterable[AnyKernel]) -> None:
        """Raises `BadInput`."""
        if missing := list(dict.fromkeys(each for each in kernels if each not in self.binaries)):
            with show_progress("compiling kernels") as progress:
                self.binaries |= self.builder.build(missing, progress)

    def run(
        self, task: Task, kernel_check: KernelCheck | None, case_check: CaseCheck | None
    ) -> list[Verdict]:
        ready = self._ready(task)
        if isinstance(ready, Verdict):
            verdicts = [ready]
        else:
            verdicts = []
            if kernel_check and isinstance(ready, CompiledKernel):
                verdicts += self.isolation.check_kernel(kernel_check, ready)
            if case_check:
                for case in task.cases:
                    verdicts += self._check(case_check, replace(case, subject=ready))
        verdicts = [apply_faults(it, self.faults, self.builder.cutlass.version) for it in verdicts]
        if task.stage in (Stage.GPU, Stage.CPU):
            self.outcomes[task.id] = overall(verdicts)
        return verdicts

    def _check(self, check: CaseCheck, case: AnyCase | Search) -> list[Verdict]:
        if not isinstance(case.problem, Space):
            return self.isolation.check_case(check, case)

        def run(drawn: AnyCase) -> list[Verdict]:
            version = self.builder.cutlass.version
            verdicts = self.isolation.check_case(check, drawn)
            failures = (each for each in verdicts if each.outcome is Outcome.FAILED)
            known = (apply_faults(each, self.faults, version) for each in failures)
            return [] if any(each.outcome is Outcome.KNOWN_FAULT for each in known) else verdicts

        return [search(case, self._option.cutlass_level, run)]

    def _ready(self, task: Task) -> Subject | Topic | Verdict:
        """The subject ready to run, or why it cannot be."""
        if reason := task.lacking_hardware:
            return Verdict(task.id, Check.COMPLETES, Outcome.SKIPPED, reason)
        if not isinstance(subject := task.subject, CompiledKernel):
            return subject
        self.build([subject.kernel])
        binary = self.binaries[subject.kernel]
        if not isinstance(binary, NotBuilt):
            return replace(subject, built=binary, gpu=task.gpu)
        outcome = Outcome.FAILED if binary.attempted else Outcome.SKIPPED
        return Verdict(
            task.subject.id, Check.COMPILES, outcome, binary.reason, setup_fault=binary.is_absent
        )


def _stages(case: AnyCase | Search) -> tuple[Stage, ...]:
    running = Stage.CPU if case.subject.device == "cpu" else Stage.GPU
    if isinstance(case.problem, Space):
        is_emulated = Family.EMULATED in case.subject.families
        return (Stage.HOST,) * (not is_emulated) if case.problem.on_host else (running,)
    if Family.EMULATED in case.subject.families:  # its binary and its speed would say nothing
        return (running,) * (case.checked and case.expect is not Expect.REFUSE)
    if not case.checked:
        return (Stage.SPEED,)
    stages = [Stage.BUILD, Stage.HOST] * isinstance(case.subject, CompiledKernel)
    # The host stage shows all there is to show of a problem that must be refused.
    stages += [running] * (case.expect is not Expect.REFUSE or not stages)
    return *stages, *[Stage.SPEED] * case.timed
