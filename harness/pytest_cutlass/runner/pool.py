"""Tasks that run ahead of their tests, side by side, so that references fill every core.

Each member of the pool is a process that does what pytest's own would: it runs searches, and sends
cases to a worker of its own.
"""

import contextlib
import io
import queue
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cache

from pytest_cutlass.core.child import Child
from pytest_cutlass.core.terms import Rank
from pytest_cutlass.core.verdicts import Verdict
from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.runner.runner import Runner
from pytest_cutlass.runner.tasks import Task
from pytest_cutlass.runner.worker import Worker
from pytest_cutlass.toolchain.machine import free_bytes, usable_cores

_MOST_WORKERS = 20  # they take turns on one GPU
_WORKERS_A_CORE = 1.25  # some are asleep until their turn
_BYTES_A_WORKER = 3 * 2**30  # of the host's memory, and of the GPU's
_CASES_A_WORKER = 100  # that repay its start
_LATEST_SEARCH = 0.8  # as a share of its own place: one is as long as dozens of cases
_GOLDEN = (5**0.5 - 1) / 2  # the fractions of its multiples are evenly spread

_Answer = tuple[list[Verdict], str]
"""With what the worker printed."""
_Job = tuple[Task, Future[_Answer]]


def count_workers(cases: int, gpu: Gpu | None) -> int:
    """As many as that many cases repay, and as the machine has room for."""
    if gpu and not gpu.is_shared:
        return 1
    on_gpu = gpu.memory_bytes // _BYTES_A_WORKER if gpu else _MOST_WORKERS
    busy = usable_cores() * (1 if gpu is None else _WORKERS_A_CORE)
    on_host = free_bytes() // _BYTES_A_WORKER
    return max(min(cases // _CASES_A_WORKER, int(busy), on_host, on_gpu, _MOST_WORKERS), 1)


def starting_order(tasks: Sequence[Task]) -> list[Task]:
    """Searches start early, or the last would run alone, and are spread among the other tasks.

    A family's searches, side by side, would keep the GPU busy and the cores idle, or the reverse.
    """

    def start(place: int) -> float:
        return place * (_LATEST_SEARCH * (place * _GOLDEN % 1) if tasks[place].searches else 1)

    return [tasks[place] for place in sorted(range(len(tasks)), key=start)]


class Pool:
    def __init__(self, count: int, runner: Runner, timeout: float) -> None:
        self._count, self._runner, self._timeout = count, runner, timeout
        self._waiting: queue.PriorityQueue[tuple[int, _Job | None]] = queue.PriorityQueue()
        self._answers: dict[int, Future[_Answer]] = {}
        self._open: list[tuple[threading.Thread, Child]] = []

    def __contains__(self, place: int) -> bool:
        return place in self._answers

    def submit(self, place: int, task: Task) -> None:
        """Tasks start in the order of their places. The subject must be ready to run."""
        self._answers[place] = Future()
        self._waiting.put((place, (task, self._answers[place])))

    def open(self, busy_cores: int = 0) -> None:
        """Start the members for which compilers leave a core."""
        free = int((usable_cores() - busy_cores) * _WORKERS_A_CORE) if busy_cores else self._count
        while len(self._open) < min(self._count, free):
            child = Child()
            child.start(__name__)
            self._open.append((threading.Thread(target=self._serve, args=[child]), child))
            self._open[-1][0].start()

    def take(self, place: int) -> list[Verdict]:
        """Waits for them. Raises `ChildError`."""
        verdicts, printed = self._answers.pop(place).result()
        sys.stderr.write(printed)
        return verdicts

    def close(self) -> None:
        """Drops what has not been taken."""
        self._answers.clear()
        for number in range(len(self._open)):
            self._waiting.put((-1 - number, None))
        for _, child in self._open:
            child.interrupt()
        for thread, _ in self._open:
            thread.join()
        self._open.clear()

    def _serve(self, child: Child) -> None:
        with contextlib.closing(child):
            while job := self._waiting.get()[1]:
                task, answer = job
                try:
                    settings = self._timeout, self._count
                    answer.set_result(child.call(_check, self._runner, task, *settings))
                except Exception as error:
                    answer.set_exception(error)


def _check(runner: Runner, task: Task, timeout: float, size: int) -> _Answer:
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        verdicts = runner.check(task, _worker(timeout, size))
    return verdicts, printed.getvalue()


@cache
def _worker(timeout: float, size: int) -> Worker:
    worker = Worker(timeout, None, in_process=False, rank=Rank(0, size))
    worker.start()
    return worker
