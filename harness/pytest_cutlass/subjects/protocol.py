"""What checks may ask of a subject."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.oracle.product import Product, Storage

if TYPE_CHECKING:
    from torch import Tensor


class LaunchError(Exception):
    """The subject reported that it could not run a problem that it had accepted."""


class Raised(LaunchError):
    """A function raised, or returned no usable result. That is also its only way to refuse."""


class Skipped(Exception):
    """The case cannot run here, for the reason in the message."""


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
    def tiling(self) -> Tiling: ...

    @property
    def deterministic(self) -> bool:
        """It promises the same bits from the same inputs, unless the options say otherwise."""

    @property
    def capturable(self) -> bool:
        """It promises to work in a CUDA graph."""

    def skip_reason(self) -> str:
        """Why it cannot run on this machine; empty if it can."""

    def refusal(self, problem: Any, options: Options) -> str:
        """Why it will not take the problem; empty if it will."""

    def workspace_bytes(self, problem: Any, options: Options) -> int: ...

    def pack(self, problem: Any, options: Options, inputs: Any) -> dict[str, Bytes]:
        """Its input buffers, by name."""

    def launch(self, problem: Any, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        """Raises `LaunchError` or `Skipped`.

        `tensors` are the inputs, the outputs and any "workspace", as uint8. Inputs must not change.
        """

    def bind(
        self, problem: Any, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> Callable[[], object]:
        """What is timed: the launch, with nothing of ours around it on the device."""


class Multiplier(Subject, Protocol):
    """The subject of a `Product`. Its output is "d", with "scale_d" if that has scales."""

    @property
    def contract(self) -> Contract: ...

    def storage(self, problem: Any, options: Options) -> Storage: ...

    def summation(self, problem: Any, options: Options) -> Summation | None:
        """How it adds, on this machine; None if that is unknown."""


AnyCase = Case[Subject, Problem]
ProductCase = Case[Multiplier, Product]
