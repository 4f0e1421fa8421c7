"""Checks in the worker: its crashes, its hangs and the sanitizer's findings become verdicts."""

import os
from collections import Counter
from typing import Any

from pytest_cutlass.core.child import Child, Fatal, Hang
from pytest_cutlass.core.terms import BadInput, Rank, Stage
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.cuda.sanitizer import Sanitizer
from pytest_cutlass.runner.stages import CaseCheck
from pytest_cutlass.subjects.subject import AnyCase, Capability, Component
from pytest_cutlass.toolchain.machine import usable_cores

_SLOW_IMPORTS = (
    *("pytest_cutlass.runner.stages", "pytest_cutlass.numerics.tensor_core"),
    *("ml_dtypes", "scipy.sparse", "torch"),
)
_PATIENCE = 5  # times the limit, for a call that may compile, is huge or is simulated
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
        self._child = Child((), wrapper, _share(rank) if rank.of > 1 else {})
        self.is_in_process = in_process
        self.calls: list[Any] = []
        """What `EarlierCalls` has run in its present process."""
        self._called: set[str] = set()
        self.hangs: Counter[str] = Counter()

    def start(self) -> None:
        """Let the worker do its slow imports while pytest does its own."""
        if not self.is_in_process:
            self._child.start(*_SLOW_IMPORTS)

    def renew(self, spawns: bool = False) -> None:
        """Go on in another process. One that it `spawns` has other addresses too."""
        self._child.close() if spawns else self._child.renew()
        self.calls.clear()
        self._called.clear()  # a candidate may compile again
        self.start()

    def close(self) -> None:
        for each in self._child, self._sanitizer:
            if each is not None:
                each.close()

    def check_kernel(self, check: CaseCheck, case: AnyCase) -> list[Verdict]:
        try:
            return self._call(check, case, self._timeout)
        except Fatal as fatal:
            return [_verdict(case.subject.id, fatal)]

    def check_case(self, check: CaseCheck, case: AnyCase) -> list[Verdict]:
        subject, is_candidate = case.subject.id, Capability.FOREIGN in case.subject.capabilities
        if is_candidate and self.hangs[subject] >= _MOST_HANGS:
            reason = f"{subject} has hung {_MOST_HANGS} times in this run"
            return [Verdict.skipped(case.id, reason)]
        may_compile = (is_candidate or _is_from_ptx(case.subject)) and subject not in self._called
        is_slow = case.is_large or may_compile or case.subject.executor.stage is Stage.SIM
        self._called.add(subject)
        try:
            verdicts = self._call(check, case, self._timeout * (_PATIENCE if is_slow else 1))
        except Fatal as fatal:
            self.hangs[subject] += isinstance(fatal, Hang)
            verdicts = fatal.answer or [_verdict(case.id, fatal)]
            self.renew()
        if self._sanitizer is not None:
            if findings := self._sanitizer.new_findings():
                verdicts.append(Verdict.of(case.id, Check.SANITIZER, Finding(findings)))
            elif case.subject.executor.is_gpu and any(v.check == Check.EXACT for v in verdicts):
                verdicts.append(Verdict(case.id, Check.SANITIZER, Outcome.PASSED))
        return verdicts

    def _call(self, check: CaseCheck, case: AnyCase, limit: float) -> list[Verdict]:
        return check(case) if self.is_in_process else self._child.call(check, case, timeout=limit)


def _is_from_ptx(subject: Component) -> bool:
    kernel, gpu = subject.kernel, subject.kernel and subject.executor.gpu
    return bool(kernel and gpu and kernel.architecture.needs_ptx(gpu.capability))


def _share(rank: Rank) -> dict[str, str]:
    """The environment that confines a worker to its GPU and its part of the processor."""
    cores = max(usable_cores() // rank.of, 1)
    threads = "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"  # OpenBLAS reads the first too
    variables = {name: os.getenv(name, str(cores)) for name in threads}
    if gpu := Cuda(rank.number).gpu:
        variables["CUDA_VISIBLE_DEVICES"] = gpu.address
    return variables


def _verdict(id: str, fatal: Fatal) -> Verdict:
    return Verdict.of(id, fatal.check or Check.COMPLETES, fatal.finding)
