"""The description of one CUTLASS kernel. Each operation has a subclass and a launcher."""

import abc
import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit.headers import unused_headers
from pytest_cutlass.emit.targets import ARCHITECTURES, Architecture
from pytest_cutlass.numerics.sparsity import SparseLayout
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.toolchain.unit import Hints

ProblemT = TypeVar("ProblemT", bound=Problem)


class Launcher(NamedTuple):
    template: str
    """A class template of the kernel's type, with {} in that type's place."""
    files: tuple[str, ...]
    """In `kernels/`."""
    queries: tuple[str, ...] = ()
    """Its entry points besides those that all have, such as "locate" or "extents"."""


@dataclass(frozen=True)
class Kernel(abc.ABC, Generic[ProblemT]):
    problem_type: ClassVar[type[Problem]]

    target: Target

    @property
    @abc.abstractmethod
    def id(self) -> str:
        """Parts at their defaults are left out, so that a new option renames no kernel."""

    @property
    @abc.abstractmethod
    def launcher(self) -> Launcher: ...

    @abc.abstractmethod
    def emit(self) -> tuple[str, str]:
        """The name and the C++ definition of the kernel's type."""

    def definition(self) -> tuple[str, str]:
        """What is compiled: by default, what `emit` makes."""
        return self.emit()

    @property
    @abc.abstractmethod
    def tiling(self) -> Tiling: ...

    @abc.abstractmethod
    def call(
        self, problem: ProblemT, options: Options, addresses: Mapping[str, int]
    ) -> ctypes.Structure:
        """The launcher's `Call`. A buffer without an address is null."""

    def why_unsupported(self, problem: ProblemT, options: Options) -> str:
        """Why the kernel cannot even be asked; empty if it can."""
        return ""

    @property
    def descriptive_id(self) -> str:
        """The id in our own words, where `id` is CUTLASS's name. Known faults match either."""
        return self.id

    @property
    def families(self) -> tuple[Family, ...]:
        return self.problem_type.families

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.target]

    @property
    def nvcc_flags(self) -> tuple[str, ...]:
        return self.architecture.flags

    @property
    def is_2x(self) -> bool:
        """Whether it takes the headers of CUTLASS's 2.x API, and not those of 3.x."""
        return self.target is Target.SM80

    @property
    def hints(self) -> Hints:
        return Hints(likeness=self.id, unused=unused_headers(self.target, self.is_2x))

    @property
    def sparse_layout(self) -> SparseLayout | None:
        """Of the compressed operand, if there is one."""
        return None


AnyKernel = Kernel[Any]
