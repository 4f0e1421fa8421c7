"""A user's function as a subject."""

import abc
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK, round_up
from pytest_cutlass.core.terms import Family, Level, Target
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.oracle.product import Inputs, Product, Storage
from pytest_cutlass.subjects.protocol import Raised, Skipped

if TYPE_CHECKING:
    from torch import Tensor

ProblemT = TypeVar("ProblemT", bound=Product)

_NOMINAL_TILE = 32
_TRACEBACK_FRAMES = 3


@dataclass(frozen=True)
class Function:
    """Where a worker finds it."""

    file: Path
    module: str
    name: str

    @cache  # noqa: B019 (a worker keeps its candidates for good)
    def load(self) -> Callable[..., Any]:
        module = sys.modules.get(self.module)
        if module is None or Path(module.__file__ or "") != self.file:
            if "." in self.module:  # under --import-mode=importlib, its package is not on the path
                sys.path += map(str, self.file.parents[self.module.count(".") :][:1])
            spec = importlib.util.spec_from_file_location(self.module, self.file)
            assert spec is not None and spec.loader is not None  # noqa: PT018
            module = sys.modules[self.module] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[self.module]
                raise
        function: Callable[..., Any] = getattr(module, self.name)
        return function


@dataclass(frozen=True, kw_only=True)
class Candidate(abc.ABC, Generic[ProblemT]):
    """Each kind of operation has a subclass, which knows its problems and its tensors."""

    operation: type[ProblemT]
    function: Function
    parameters: tuple[str, ...]
    """Those that it names, of the ones that it can be given."""
    device: str
    names_accumulator: bool
    contract: Contract
    step: MNK
    deterministic: bool
    capturable: bool

    @property
    def id(self) -> str:
        return f"{self.operation.operation}-{self.variant}-{self.function.name}"

    @property
    def families(self) -> tuple[Family, ...]:
        return self.operation.families

    @property
    def variant(self) -> str:
        """What tells one function's declarations apart."""
        sums = f"-acc_{self.contract.accumulator.format}" * self.names_accumulator
        return f"{self.device}-{self.contract.id}{sums}"

    @property
    def target(self) -> Target:
        return Target(self.device)

    @property
    def tiling(self) -> Tiling:
        """Nominal: the function does not say."""
        tile = MNK(*(round_up(_NOMINAL_TILE, step) for step in self.step))
        return Tiling(tile, self.step, cluster=(4, 4), stages=8, wave=16)

    @abc.abstractmethod
    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        """Its problems, besides the drawn, the huge and the timed ones."""

    @abc.abstractmethod
    def timed_problem(self, shape: str) -> ProblemT:
        """Raises `BadInput` if the function cannot take it."""

    def fitted(self, problem: ProblemT) -> ProblemT:
        """The nearest problem that the declaration allows."""
        offered = self.tiling.offered.items()
        instead = {name: valid[0] for name, valid in offered if getattr(problem, name) not in valid}
        return replace(problem, **instead)

    @abc.abstractmethod
    def storage(self, problem: ProblemT, options: Options) -> Storage: ...

    @abc.abstractmethod
    def offer(
        self, problem: ProblemT, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> dict[str, Any]:
        """The buffers as it takes them, under their own names, and any other arguments."""

    @abc.abstractmethod
    def explain_shape(self, shape: list[int]) -> str:
        """Completes "d is ", for a function that has returned another shape."""

    def skip_reason(self) -> str:
        return ""

    def refusal(self, problem: ProblemT, options: Options) -> str:
        return ""

    def summation(self, problem: ProblemT, options: Options) -> Summation | None:
        return None

    def workspace_bytes(self, problem: ProblemT, options: Options) -> int:
        return 0

    def pack(self, problem: ProblemT, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        packed = self.storage(problem, options).encode(inputs)
        return {name: each for name, each in packed.items() if self._known(name) in self.parameters}

    def bind(
        self, problem: ProblemT, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> Callable[[], object]:
        offered = self._arguments(problem, options, tensors)
        return partial(self._call, {name: offered[name] for name in self.parameters}, settle=False)

    def launch(self, problem: ProblemT, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        offered, names = self._arguments(problem, options, tensors), map(self._known, tensors)
        layouts = {name: (offered[name].shape, offered[name].stride()) for name in names}
        result = self._call({name: offered[name] for name in self.parameters}, settle=True)
        for name, layout in layouts.items():
            if (offered[name].shape, offered[name].stride()) != layout:
                raise Raised(f"changed the shape or the strides of {name} in place; use a view")
        if "d" not in self.parameters:
            _validate(result, offered["d"], self.explain_shape)
            offered["d"].copy_(result.detach())

    def _known(self, buffer: str) -> str:
        """Its name among the function's parameters."""
        return dict(zip("ab", self.operation.operand_names, strict=True)).get(buffer, buffer)

    def _arguments(
        self, problem: ProblemT, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> dict[str, Any]:
        number = int if self.contract.epilogue.is_integer else float
        offered = {
            self._known(name): x for name, x in self.offer(problem, options, tensors).items()
        }
        return {"alpha": number(problem.alpha), "beta": number(problem.beta), **offered}

    def _call(self, arguments: dict[str, Any], settle: bool) -> Any:
        import torch

        try:
            result = self.function.load()(**arguments)
            if settle and self.device == "cuda":
                torch.ones(1, device="cuda")  # torch reports a failed launch only at its next one
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise _as_outcome(error) from None
        return result


AnyCandidate = Candidate[Any]


def _as_outcome(error: BaseException) -> Exception:
    import pytest

    if isinstance(error, pytest.skip.Exception):
        return Skipped(error.msg)
    ours = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not Path(frame.filename).is_relative_to(ours)]
    shown = theirs[:1] + theirs[1:][1 - _TRACEBACK_FRAMES :]
    headline = "".join(traceback.format_exception_only(error)).strip()
    where = "".join(traceback.format_list(shown))
    may_be_a_limit = isinstance(error, AssertionError | ValueError | RuntimeError)
    hint = "if that is a limit of the function, declare it, as with `multiple_of=` or `contiguous=`"
    return Raised(f"raised {headline}\n{where}{hint * may_be_a_limit}".rstrip())


def _validate(result: object, like: "Tensor", explain_shape: Callable[[list[int]], str]) -> None:
    import torch

    if not isinstance(result, torch.Tensor):
        found = "None" if result is None else f"a {type(result).__name__}"
        raise Raised(f"returned {found}; return a torch tensor, or name `d` and write into it")
    if result.shape != like.shape:
        expected = explain_shape(list(like.shape))
        raise Raised(f"returned shape {list(result.shape)}, and d is {expected}")
    if result.dtype != like.dtype:
        raise Raised(
            f"returned dtype {result.dtype}, and d is declared as {like.dtype};"
            " convert the result, or change `d=` in @candidate"
        )
    if result.device != like.device:
        raise Raised(
            f"returned a tensor on device {result.device}, and its inputs are on {like.device};"
            " make the result there, or change `device=` in @candidate"
        )
    if result.layout != torch.strided:
        raise Raised(f"returned a {result.layout} tensor; call `.to_dense()` on it")
