import pytest

from pytest_cutlass.toolchain import processes


@pytest.mark.parametrize(
    ("limits", "jobs"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "1000 100000"}, 1),
        ({"cpu.max": "9900000 100000"}, 64),
        ({"cpu.max": "800000 100000", "memory.max": "5000"}, 5),
    ],
)
def test_a_container_on_a_large_host_gets_the_jobs_that_its_limits_allow(
    limits, jobs, tmp_path, monkeypatch
):
    monkeypatch.setattr(processes.os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(processes, "_CGROUP", tmp_path)
    for name, text in limits.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert processes.parallel_jobs(bytes_each=1000) == jobs
