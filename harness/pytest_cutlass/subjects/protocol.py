"""What checks may ask of a subject."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.operations.problem import Inputs, Problem, Storage, Tiling
from pytest_cutlass.records import Case, Options
from pytest_cutlass.runtime.memory import Buffer
from pytest_cutlass.terms import Family, Target

if TYPE_CHECKING:
    from torch import Tensor


class LaunchError(Exception):
    """The subject reported that it could not run a problem that it had accepted."""


class Subject(Protocol):
    """Light and picklable: it is made at collection, and does its work in a worker.

    Each `problem` is of the subject's own operation.
    """

    @property
    def id(self) -> str: ...

    @property
    def target(self) -> Target: ...

    @property
    def families(self) -> tuple[Family, ...]: ...

    @property
    def device(self) -> str:
        """Where its tensors live, as torch names it."""

    @property
    def contract(self) -> Contract: ...

    @property
    def tiling(self) -> Tiling: ...

    def obstacle(self) -> str:
        """Why it cannot run on this machine; empty if it can."""

    def refusal(self, problem: Any, options: Options) -> str:
        """Why it will not take the problem; empty if it will."""

    def storage(self, problem: Any, options: Options) -> Storage: ...

    def buffers(self, problem: Any, options: Options, inputs: Inputs) -> dict[str, Buffer]:
        """All the memory that it may touch, by name."""

    def launch(self, problem: Any, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        """Compute d in `tensors`, which hold the buffers as uint8. Raises `LaunchError`."""


AnyCase = Case[Subject, Problem]
