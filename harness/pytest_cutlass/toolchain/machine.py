"""The cores and the memory that this process may use, within all of its control groups."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _CGROUP = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free_bytes() -> int:
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def usable_cores() -> int:
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    shares = (math.ceil(quota / period) for quota, period in quotas if quota > 0)
    return min([len(os.sched_getaffinity(0)), *shares])


def parallel_jobs(bytes_each: int) -> int:
    return max(1, min(usable_cores(), free_bytes() // bytes_each))


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in those files, for our group and each one above it that has a limit.

    Version 2 names no controller. A container may see only its own group, as the root.
    """
    own = PurePosixPath()
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
    for group in own, *own.parents:
        with contextlib.suppress(OSError, ValueError):  # no such group, or "max"
            texts = [(_CGROUP / controller / group / name).read_text() for name in files]
            yield [int(word) for text in texts for word in text.split()]
