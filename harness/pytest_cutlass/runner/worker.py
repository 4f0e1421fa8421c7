"""Checks in the worker: its crashes, its hangs and the sanitizer's findings become verdicts."""

import os
from collections import Counter, deque
from collections.abc import Callable
from typing import TypeVar

from pytest_cutlass.core.child import Child, Fatal, Hang
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.executors.cuda.device import Gpu, find_gpu
from pytest_cutlass.executors.cuda.sanitizer import Sanitizer
from pytest_cutlass.runner.rank import Rank
from pytest_cutlass.subjects.candidate import Candidate
from pytest_cutlass.subjects.compiled import AnyCompiled, CompiledKernel
from pytest_cutlass.subjects.protocol import AnyCase
from pytest_cutlass.toolchain.machine import usable_cores

T = TypeVar("T")

_SLOW_IMPORTS = "pytest_cutlass.checks.results", "ml_dtypes", "torch"
_MOST_SPARES = 3
_PATIENCE = 5  # times the limit, for a call that may compile or is huge
_MOST_HANGS = 3  # of one candidate: each costs the whole limit
_ALONE = Rank()


class Worker:
    def __init__(
        self, timeout: float, sanitizer: str | None, in_process: bool, rank: Rank = _ALONE
    ) -> None:
        """Raises `BadInput`."""
        if sanitizer and in_process:
            raise BadInput("--cutlass-sanitizer needs the worker, and --pdb runs without one")
        self._timeout = timeout
        self._sanitizer = Sanitizer(sanitizer) if sanitizer else None
        wrapper = self._sanitizer.command if self._sanitizer else ()
        cores = max(usable_cores() // rank.of, 1)
        variables = _share(rank, cores) if rank.of > 1 else {}
        count = 0 if in_process else 1 + min(cores // 2, _MOST_SPARES)
        self._workers = deque(Child((), wrapper, variables) for _ in range(count))
        """The first does the work."""
        self._called: set[str] = set()
        self._hangs: Counter[str] = Counter()

    def start(self) -> None:
        """Let the worker do its slow imports while pytest does its own."""
        if self._workers:
            self._workers[0].start(*_SLOW_IMPORTS)

    def renew(self) -> None:
        """Go on in another process. The need seldom comes once, so the next ones are kept ready."""
        if self._workers:
            self._workers[0].close()
        self._workers.rotate(-1)
        self._called.clear()  # a candidate may compile again
        for worker in self._workers:
            worker.start(*_SLOW_IMPORTS)

    def close(self) -> None:
        for each in *self._workers, self._sanitizer:
            if each is not None:
                each.close()

    def check_kernel(
        self, check: Callable[[AnyCompiled], list[Verdict]], kernel: AnyCompiled
    ) -> list[Verdict]:
        try:
            return self._call(check, kernel, self._timeout)
        except Fatal as fatal:
            return [_verdict(kernel.id, fatal)]

    def check_case(self, check: Callable[[AnyCase], list[Verdict]], case: AnyCase) -> list[Verdict]:
        subject, is_candidate = case.subject.id, isinstance(case.subject, Candidate)
        if is_candidate and self._hangs[subject] >= _MOST_HANGS:
            reason = f"{subject} has hung {_MOST_HANGS} times in this run"
            return [Verdict(case.id, Check.COMPLETES, Outcome.SKIPPED, reason)]
        may_compile = (is_candidate or _is_from_ptx(case.subject)) and subject not in self._called
        is_slow = case.options.period or may_compile
        self._called.add(subject)
        try:
            verdicts = self._call(check, case, self._timeout * (_PATIENCE if is_slow else 1))
        except Fatal as fatal:
            self._hangs[subject] += isinstance(fatal, Hang)
            verdicts = [_verdict(case.id, fatal)]
            self.renew()
        if self._sanitizer is not None:
            if findings := self._sanitizer.new_findings():
                verdicts.append(Verdict(case.id, Check.SANITIZER, Outcome.FAILED, findings))
            elif case.subject.device == "cuda" and any(v.check is Check.EXACT for v in verdicts):
                verdicts.append(Verdict(case.id, Check.SANITIZER, Outcome.PASSED))
        return verdicts

    def _call(
        self, check: Callable[[T], list[Verdict]], argument: T, limit: float
    ) -> list[Verdict]:
        return (
            self._workers[0].call(check, argument, timeout=limit)
            if self._workers
            else check(argument)
        )


def _is_from_ptx(subject: object) -> bool:
    if not isinstance(subject, CompiledKernel) or subject.gpu is None:
        return False
    return bool(subject.kernel.architecture.needs_ptx(subject.gpu.capability))


def _share(rank: Rank, cores: int) -> dict[str, str]:
    """The environment that confines a worker to its GPU and its part of the processor."""
    threads = "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"  # OpenBLAS reads the first too
    variables = {name: os.getenv(name, str(cores)) for name in threads}
    if isinstance(gpu := find_gpu(rank.number), Gpu):
        variables["CUDA_VISIBLE_DEVICES"] = gpu.address
    return variables


def _verdict(id: str, fatal: Fatal) -> Verdict:
    return Verdict(id, fatal.check or Check.COMPLETES, Outcome.FAILED, fatal.what, fatal=True)
