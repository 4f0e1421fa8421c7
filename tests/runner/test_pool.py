import itertools
import threading
from types import SimpleNamespace

import pytest

from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.runner import pool


@pytest.mark.parametrize(
    ("cases", "memory_gib", "is_shared", "count"),
    [(10_000, 80, True, 10), (450, 80, True, 4), (10_000, 8, True, 2), (10_000, 80, False, 1)],
)
def test_workers_are_as_many_as_the_work_repays_and_the_gpu_allows(
    monkeypatch, cases, memory_gib, is_shared, count
):
    monkeypatch.setattr(pool, "usable_cores", lambda: 8)
    monkeypatch.setattr(pool, "free_bytes", lambda: 2**40)
    gpu = Gpu("", 90, 132, 0, (13, 0), "0", memory_gib * 2**30, is_shared)
    assert pool.count_workers(cases, gpu) == count


def test_no_worker_is_waited_for_until_all_are_told_to_stop(monkeypatch):
    """A process with a CUDA context is slow to end, and twenty should not end one by one."""
    told, all_told, ends = [], threading.Event(), []

    class SlowToEnd(pool.Child):
        def start(self, *modules):
            pass

        def interrupt(self):
            told.append(self)
            if len(told) == 3:
                all_told.set()

        def close(self):
            ends.append(all_told.wait(5))

    monkeypatch.setattr(pool, "Child", SlowToEnd)
    three = pool.Pool(3, runner=None, timeout=1)
    three.open()
    three.close()
    assert ends == [True] * 3


def test_searches_start_spread_among_the_other_tasks_which_keep_their_order():
    tasks = [SimpleNamespace(number=number, searches=number >= 980) for number in range(1000)]
    order = pool.starting_order(tasks)
    assert [task for task in order if not task.searches] == tasks[:980]
    places = [place for place, task in enumerate(order) if task.searches]
    assert places[-1] < 850
    assert all(10 < later - earlier < 100 for earlier, later in itertools.pairwise(places))
