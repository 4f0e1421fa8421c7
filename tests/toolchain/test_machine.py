import pytest

from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.toolchain import machine

NESTED = "0::/pods/job"
VERSION_1 = "5:memory:/pods/job\n4:cpu,cpuacct:/pods/job\n0::/"


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def confine(membership, limits):
        monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64))
        monkeypatch.setattr(machine, "_CGROUP", tmp_path)
        monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
        for name, text in (limits | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return confine


@pytest.mark.parametrize(
    ("membership", "limits", "jobs"),
    [
        ("0::/", {}, 64),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/", {"cpu.max": "800000 100000", "memory.max": "5000"}, 5),
        (NESTED, {"pods/job/cpu.max": "400000 100000", "pods/other/cpu.max": "1 1"}, 4),
        (NESTED, {"pods/job/cpu.max": "400000 100000", "pods/cpu.max": "200000 100000"}, 2),
        (NESTED, {"pods/job/memory.max": "max", "pods/memory.max": "7000"}, 7),
        (NESTED, {"memory.max": "6000"}, 6),
        (VERSION_1, {"memory/pods/memory.limit_in_bytes": "9000"}, 9),
        (VERSION_1, {"cpu/pods/cpu.cfs_quota_us": "300", "cpu/pods/cpu.cfs_period_us": "100"}, 3),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_a_container_on_a_large_host_gets_the_jobs_that_its_limits_allow(
    confine, membership, limits, jobs
):
    confine(membership, limits)
    assert machine.parallel_jobs(bytes_each=1000) == jobs


def test_a_huge_problem_on_the_cpu_is_held_to_the_containers_memory(confine):
    confine(NESTED, {"pods/memory.max": "7000"})
    assert Cpu().free_bytes() == 7000
