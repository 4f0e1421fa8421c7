"""What the checks and the runner may ask of the place where a launch happens."""

import abc
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from pytest_cutlass.arch.record import Architecture
from pytest_cutlass.core.deferred import Tensor, Tensors, torch
from pytest_cutlass.core.terms import Stage, Target
from pytest_cutlass.core.verdicts import Finding
from pytest_cutlass.executors.guards import Guarded
from pytest_cutlass.executors.timing import Call, Guard, Samples, interleave
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.toolchain.binary import Binary


class LaunchError(Exception):
    """The subject reported that it could not run a problem that it had accepted."""


class Skipped(Exception):
    """The case cannot run here, for the reason in the message."""


class DeviceFault(LaunchError):
    """A simulated kernel did what the ISA forbids, or cannot finish. Its process can go on."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.headline)
        self.finding = finding


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int
    """90 for compute capability 9.0."""
    sm_count: int
    shared_bytes: int
    """The most that one thread block can have."""
    cuda: tuple[int, int]
    """The latest version that the driver supports."""
    address: str = "0"
    """What `CUDA_VISIBLE_DEVICES` must be for a process to see only this GPU."""
    memory_bytes: int = 0
    is_shared: bool = True
    """Several processes may use it at once."""


class Identity(NamedTuple):
    """As a timing records it."""

    model: str
    driver: str = ""


@dataclass(frozen=True)
class Executor(abc.ABC):
    """Light and picklable. Its defaults suit a device that is the host itself."""

    device: ClassVar[str]
    """Where its tensors live, as torch names it."""
    stage: ClassVar[Stage]
    """The kind of evidence that a launch on it gives."""
    is_gpu: ClassVar[bool] = False
    """It has streams, graphs and NVIDIA's libraries, and takes larger problems in the same time."""
    headroom: ClassVar[float]
    """The free memory that a huge problem asks for, as a multiple of its buffers."""
    most_repeats: ClassVar[int] = 64
    """The most launches that are spent on the same data, in the hope of a race."""

    rank: int = 0
    """Chooses among the host's devices."""

    @property
    def gpu(self) -> Gpu | None:
        """The GPU whose code it runs. With none, host code answers for the target's largest."""
        return None

    @property
    def target(self) -> Target:
        """That of a user's function that runs on it."""
        return Target(self.device)

    @property
    @abc.abstractmethod
    def identity(self) -> Identity: ...

    @property
    def card(self) -> str:
        """What tells two devices of one model apart."""
        return ""

    @property
    def stream(self) -> int:
        """The current one, as a launcher takes it."""
        return 0

    def why_absent(self, architecture: Architecture | None) -> str:
        """Why this machine lacks the hardware for such code; empty if it has it. Needs no torch."""
        return ""

    def why_unusable(self) -> str:
        """Why torch cannot put tensors there; empty if it can."""
        return ""

    def connect(self) -> None:  # noqa: B027 (the host is always there)
        """Do now what a process's first call would, so that it is no part of a subject's time."""

    @abc.abstractmethod
    def guarded(self, size: int, tma_may_stray: bool = False) -> Guarded:
        """Room for a buffer. The flag is for one that TMA may read, and that may not be dense."""

    @abc.abstractmethod
    def free_bytes(self) -> int: ...

    def upload(self, memory: Bytes) -> Tensor:
        """Need not wait for the device, and need not copy."""
        return torch.from_numpy(memory)

    def runtime(
        self, binary: Binary, tensors: Tensors
    ) -> contextlib.AbstractContextManager[int | None]:
        """Wrap each call of a kernel's host code. Gives a `Runtime`'s address; None for CUDA's."""
        return contextlib.nullcontext()

    def calling(self, tensors: Tensors) -> contextlib.AbstractContextManager[None]:
        """Wrap each call of a user's function on those buffers."""
        return contextlib.nullcontext()

    def synchronize(self, asleep: bool = False) -> None:  # noqa: B027 (the host never runs ahead)
        """Wait for the device. Raises `Fatal` after a fault."""

    def time(self, placements: Iterator[tuple[Call, Call]], guard: Guard) -> Samples:
        return interleave(placements, guard)
