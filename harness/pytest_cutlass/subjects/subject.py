"""What checks may ask of a subject."""

import abc
import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.executors.executor import Executor, LaunchError
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.toolchain.binary import Binary


class Raised(LaunchError):
    """A function raised, or returned no usable result. That is also its only way to refuse."""


class Capability(enum.Flag):
    MULTIPLIES = enum.auto()
    """Its problems are `Product`s. Its output is "d", with "scale_d" if that has scales."""
    DETERMINISTIC = enum.auto()
    """It promises the same bits from the same inputs, unless the options say otherwise."""
    CAPTURABLE = enum.auto()
    """It promises to work in a CUDA graph."""
    DIFFERENTIABLE = enum.auto()
    PIPELINED = enum.auto()
    """It is an `MmaKernel`, whose edge shapes assume a count of stages."""
    FOREIGN = enum.auto()
    """It is a Python function, which may use any stream or device, and may be slow."""
    SIMULATED = enum.auto()
    """It is a `CompiledKernel` that can launch on the simulator, so it has a `sim` stage."""


@dataclass(frozen=True, kw_only=True)
class Component:
    """What a test is about. It is made at collection, and pickled for the worker."""

    id: str
    target: Target
    families: tuple[Family, ...]
    executor: Executor
    capabilities: Capability = Capability(0)
    kernel: Kernel | None = None
    """What must be compiled for it."""
    built: Binary | None = None
    """Set once that is compiled, after collection."""

    @property
    def binary(self) -> Binary:
        assert self.built is not None
        return self.built


@dataclass(frozen=True, kw_only=True)
class Subject(Component, abc.ABC):
    """Claims to compute an operation. Each `problem` is of that operation."""

    tiling: Tiling
    contract: Contract
    scheduling: tuple[str, ...] = ()
    """The registry's keys for ordering tiles and splitting K that it takes."""

    def skip_reason(self) -> str:
        """Why it cannot run on this machine; empty if it can."""
        return ""

    def why_unsupported(self, problem: Any, options: Options) -> str:
        """Why it cannot even be asked; empty if it can."""
        return ""

    def refusal(self, problem: Any, options: Options) -> str:
        """Why it will not take the problem; empty if it will."""
        return ""

    def workspace_bytes(self, problem: Any, options: Options) -> int:
        return 0

    def summation(self, problem: Any, options: Options) -> Summation | None:
        """How it adds, on this machine; None if that is unknown."""
        return None

    def with_scale_padding(self, byte: int) -> Self:
        """Itself, unless what pads its scales can be chosen."""
        return self

    @abc.abstractmethod
    def storage(self, problem: Any, options: Options) -> Any:
        """How its named buffers are laid out: a `Storage`, if it multiplies.

        Any has `matrices`, whose strides are known, and `outputs`. The subject may write to those
        outputs and to a "workspace", and to nothing else.
        """

    def pack(self, problem: Any, options: Options, inputs: Any) -> dict[str, Bytes]:
        """Its input buffers, by name."""
        return dict(self.storage(problem, options).encode(inputs))

    @abc.abstractmethod
    def launch(self, problem: Any, options: Options, tensors: Tensors) -> None:
        """Raises `LaunchError` or `Skipped`.

        `tensors` are the inputs, the outputs and any "workspace", as uint8. Inputs must not change.
        """

    def bind(self, problem: Any, options: Options, tensors: Tensors) -> Callable[[], object]:
        """What is timed: the launch, with nothing of ours around it on the device."""
        return partial(self.launch, problem, options, tensors)

    def relaunch(self, problem: Any, options: Options, tensors: Tensors) -> Callable[[], object]:
        """The launch again, as quick as it can be while its output still arrives in `tensors`."""
        return self.bind(problem, options, tensors)


AnyCase = Case[Subject, Problem]
ProductCase = Case[Subject, Product]
