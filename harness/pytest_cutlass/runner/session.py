"""One run's registry, binaries and workers."""

import importlib.metadata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import msgspec

from pytest_cutlass.checks.search import warm_up
from pytest_cutlass.core.spelling import dotted
from pytest_cutlass.core.terms import Level, Rank, Simulate, Stage, Target
from pytest_cutlass.core.verdicts import Check, Finding, Kind, Outcome, Verdict, overall
from pytest_cutlass.emit.builder import Binaries, Builder, Deliver, default_cache
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.executors.cuda.device import driver_release, find_gpu
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.registry import files
from pytest_cutlass.registry.names import Match, find_kernels
from pytest_cutlass.registry.sources import Sources
from pytest_cutlass.report.progress import show_progress
from pytest_cutlass.report.schema import Setup
from pytest_cutlass.runner.earlier import EarlierCalls
from pytest_cutlass.runner.pool import Pool, count_workers, starting_order
from pytest_cutlass.runner.runner import Runner
from pytest_cutlass.runner.simulation import is_left_to_nightly, most_configurations
from pytest_cutlass.runner.stages import CaseCheck
from pytest_cutlass.runner.tasks import Task, stages_of
from pytest_cutlass.runner.worker import Worker
from pytest_cutlass.subjects.search_space import Search
from pytest_cutlass.subjects.subject import AnyCase
from pytest_cutlass.toolchain.binary import Binary, NotBuilt
from pytest_cutlass.toolchain.cutlass import find_cutlass

_SAMPLES = {Level.SMOKE: 8, Level.STANDARD: 32, Level.NIGHTLY: 160}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the command line asks of a run. Each is named after its `--cutlass-` option."""

    level: Level
    seed: int
    soak: int | None
    timeout: float
    cases: Sequence[Path] | None
    faults: Sequence[Path] | None
    kernels: Sequence[str]
    sample: int | None
    build_for: int
    dir: Path | None
    cache: Path | None
    cache_size: int
    prebuilt: Path | None
    workers: int | None
    sanitizer: str | None
    simulate: Simulate
    speed: bool
    applies_faults: bool
    in_process: bool
    """There is no worker, so that a debugger can stop in a check."""
    rank: Rank


class Session:
    """Raises `BadInput` for a mistake in the user's files."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rank = rank = settings.rank
        cutlass, folder = find_cutlass(settings.dir), settings.cache or default_cache()
        cache_bytes = settings.cache_size * 2**30
        self.builder = Builder(cutlass, folder, settings.prebuilt, rank.run, cache_bytes)
        self._interpreter = cache(self._build_interpreter)
        self.matches: list[Match | str] = []
        """What each glob of CUTLASS's names has matched, and what each user's type is."""
        self._listed = self._read_listed()
        fault_files = *(settings.faults or ()), *(settings.cases or ()), files.BUILT_IN_FAULTS
        faults = files.load_faults(fault_files) if settings.applies_faults else []
        self._runner = Runner(faults, cutlass.version, settings.level)
        self.binaries: Binaries = {}
        self.worker = Worker(settings.timeout, settings.sanitizer, settings.in_process, rank)
        self._simulating: dict[Target, Worker] = {}
        self.earlier = EarlierCalls()
        self._pool = Pool(0, self._runner, settings.timeout)
        self._places: dict[Task, int] = {}
        """The order in which the pool starts the tasks that may run ahead."""
        self.outcomes: dict[str, Outcome] = {}
        """The outcome of each case that has had all its checks, by its id."""

    def _read_listed(self) -> list[AnyCase | Search]:
        """What the options put in place of the built-in registry, which is read only if needed."""
        settings = self._settings
        if settings.kernels:
            sample = settings.sample or _SAMPLES[settings.level]
            table = {"name": settings.kernels, "sample": sample}
            return files.cases_of([("--cutlass-kernels", table)], self._find, {})
        with show_progress("reading the types of .cu files") as progress:
            sources = Sources(self.builder, progress, self.matches.append)
            return files.load_cases(*settings.cases or (), find=self._find, sources=sources)

    def _find(self, glob: str, most: int) -> Match:
        match = find_kernels(self.builder.cutlass, glob, most, self._settings.seed)
        self.matches.append(match)
        return match

    def close(self) -> None:
        self._pool.close()
        for worker in self.worker, *self._simulating.values():
            worker.close()

    def _worker_for(self, task: Task) -> Worker:
        """A function may remember which GPU it has seen, so each simulated one has a process."""
        if task.stage is not Stage.SIM or task.kernel:
            return self.worker
        settings, target = self._settings, task.subject.target
        if target not in self._simulating:
            worker = Worker(settings.timeout, None, settings.in_process, self._rank)
            self._simulating[target] = worker
        return self._simulating[target]

    def selected(self, cases: Iterable[AnyCase | Search]) -> list[AnyCase | Search]:
        """Those of this run's level, with its seed and its soak."""
        level, seed, soak = self._settings.level, self._settings.seed, self._settings.soak
        soak = soak if level is Level.NIGHTLY else soak or 0
        return [replace(case, run_seed=seed, soak=soak) for case in cases if case.level <= level]

    @cached_property
    def _cases(self) -> list[AnyCase | Search]:
        return self.selected(self._listed or files.load_cases(files.BUILT_IN))

    def tasks(self, stage: Stage, cases: Iterable[AnyCase | Search] | None = None) -> list[Task]:
        """The stage's tasks for the registry's cases, unless others are given."""
        is_timed = stage is Stage.SPEED
        if is_timed and not self._settings.speed:
            return []
        groups: dict[str, list[AnyCase | Search]] = {}
        for case in self._cases if cases is None else cases:
            if stage in stages_of(case):
                id = case.subject.id if stage in (Stage.BUILD, Stage.HOST) else case.id
                changed = replace(case, timed=is_timed) if case.timed else case
                groups.setdefault(id, []).append(changed)
        place = self._rank.number, self._settings.build_for
        tasks = [Task(id, stage, group[0].subject, group, *place) for id, group in groups.items()]
        return [*filter(self._simulates, tasks)] if stage is Stage.SIM else tasks

    def _simulates(self, task: Task) -> bool:
        """The host's first GPU decides, so that all of xdist's workers collect the same."""
        if self._settings.level < Level.NIGHTLY and is_left_to_nightly(task.cases[0]):
            return False
        if self._settings.simulate is not Simulate.AUTO:
            return self._settings.simulate is Simulate.ALWAYS
        if kernel := replace(task, rank=0).kernel:
            return bool(Cuda().why_absent(kernel.architecture))
        return not (gpu := Cuda().gpu) or task.subject.target != f"sm{gpu.capability}"

    @property
    def setup(self) -> Setup:
        built = (each.cuda for each in self.binaries.values() if isinstance(each, Binary))
        return msgspec.structs.replace(self._setup, nvcc=dotted(next(built, ())))

    @cached_property
    def _setup(self) -> Setup:
        cutlass, gpu = self.builder.cutlass, find_gpu(self._rank.number)
        ours, torch = map(importlib.metadata.version, ("pytest-cutlass", "torch"))
        level, seed = self._settings.level.name.lower(), self._settings.seed
        setup = Setup(cutlass.version, cutlass.digest[:12], ours, torch, level, seed)
        if not isinstance(gpu, Gpu):
            return setup
        hardware = {"gpu": gpu.name, "driver": driver_release(), "cuda": dotted(gpu.cuda)}
        return msgspec.structs.replace(setup, **hardware)

    def prepare(self, tasks: Iterable[Task], ahead: Sequence[Task]) -> None:
        """Compile, and start those of the tasks that may run `ahead`. Raises `BadInput`."""
        runnable = [task for task in tasks if not task.skip_reason]
        self._plan_pool([task for task in ahead if not task.skip_reason])
        here = [task for task in runnable if task not in self._places]
        for worker in {self._worker_for(task) for task in here if task.launches}:
            worker.start()
        if any(task.searches for task in here):
            warm_up()
        if any(task.stage is Stage.SIM for task in runnable):
            self._interpreter()
        waiting = dict(self._places)

        def submit(binaries: Binaries, busy_cores: int) -> None:
            self.binaries |= binaries
            for task in [x for x in waiting if x.kernel is None or x.kernel in self.binaries]:
                place = waiting.pop(task)
                if isinstance(ready := self._ready(task), Task):
                    self._pool.submit(place, ready)
            self._pool.open(busy_cores)

        self.build((task.kernel for task in runnable if task.kernel), submit)
        submit({}, 0)

    def _plan_pool(self, tasks: Sequence[Task]) -> None:
        settings = self._settings
        cases = sum(len(task.cases) for task in tasks if task.stage is not Stage.BUILD)
        gpu = next(filter(None, (task.gpu for task in tasks)), None)
        count = settings.workers or count_workers(cases, gpu)
        if count > 1 and not (self._rank.run or settings.in_process or settings.sanitizer):
            self._pool = Pool(min(count, len(tasks)), self._runner, settings.timeout)
            self._places = {task: i for i, task in enumerate(starting_order(tasks))}

    def build(
        self, kernels: Iterable[Kernel], deliver: Deliver = lambda binaries, busy: None
    ) -> None:
        """Raises `BadInput`."""
        if missing := list(dict.fromkeys(each for each in kernels if each not in self.binaries)):
            failing = list(filter(self._runner.is_expected_not_to_compile, missing))
            with show_progress("compiling kernels") as progress:
                self.binaries |= self.builder.build(missing, progress, deliver, failing)

    def _build_interpreter(self) -> Path:
        with show_progress("compiling the simulator") as progress:
            return self.builder.simulator(progress)

    def run(self, task: Task, instead: CaseCheck | None = None) -> list[Verdict]:
        if task.stage is Stage.SPEED:  # on a machine that does nothing else
            self._pool.close()
        if not instead and (place := self._places.get(task, -1)) in self._pool:
            verdicts = self._pool.take(place)
        elif isinstance(ready := self._ready(task), Task):
            check = partial(self._runner.check, ready, worker := self._worker_for(task), instead)
            verdicts = self.earlier.run(worker, task, check)
        else:
            verdicts = self._runner.with_faults(task, [ready])
        if task.stage is task.subject.executor.stage:
            self.outcomes[task.id] = overall(verdicts)
        return verdicts

    def _ready(self, task: Task) -> Task | Verdict:
        """With its subject ready to run, or why it cannot be."""
        if reason := task.skip_reason:
            return Verdict.skipped(task.id, reason)
        executor: Any = task.executor
        if task.stage is Stage.SIM:
            executor = replace(executor, interpreter=self._interpreter())
            if not task.kernel:
                most = most_configurations(task.cases[0], self._settings.level)
                executor = replace(executor, most_configurations=most)
                return replace(task, subject=replace(task.subject, executor=executor))
        if not task.kernel:
            return task
        self.build([task.kernel])
        binary = self.binaries[task.kernel]
        if not isinstance(binary, NotBuilt):
            ready = replace(task.subject, kernel=task.kernel, built=binary, executor=executor)
            return replace(task, subject=ready)
        kind = Kind.HARNESS_ERROR if binary.is_harness_error else Kind.OTHER
        return Verdict.of(task.subject.id, Check.COMPILES, Finding(binary.reason, kind))
