"""A user's function as a subject."""

import abc
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pytest_cutlass.core import values
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensor, Tensors, torch
from pytest_cutlass.core.shapes import MNK, round_up
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.core.values import within
from pytest_cutlass.executors.executor import Executor, Skipped
from pytest_cutlass.executors.guards import CANARY
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, FP8, S8, TF32, U8, Bytes, Format
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.oracle.product import Inputs, Product, Storage
from pytest_cutlass.subjects.function import Function
from pytest_cutlass.subjects.subject import Capability, Raised, Subject
from pytest_cutlass.subjects.tensors import dtype

ProblemT = TypeVar("ProblemT", bound=Product)
T = TypeVar("T")

PLAIN_TYPES = TF32, F32, F16, BF16, *FP8, S8, U8, F64
_MAX_MULTIPLE = 512
_NOMINAL_TILE = 32
_TRACEBACK_FRAMES = 3


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What the declaration of any operation says, once it is read."""

    operation: type[Any]
    function: Function
    parameters: tuple[str, ...]
    """Those that the function names, of the ones that it can be given."""
    executor: Executor
    contract: Contract
    capabilities: Capability = Capability(0)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """All of the declaration's, as they were given."""

    @property
    def step(self) -> MNK:
        """Raises `BadInput`."""
        multiples = self.arguments.get("multiple_of") or {}
        names = [name.lower() for name in self.operation.step_names()]
        with within("multiple_of"):
            if not isinstance(multiples, Mapping):
                raise BadInput(f'expected a dict such as {{"k": 8}}, and got {multiples!r}')
            table = {str(key): value for key, value in multiples.items()}
            steps = values.known_keys(table, filter(None, names))
            return MNK(*(values.count(1, _MAX_MULTIPLE, steps.get(name, 1)) for name in names))

    def flag(self, key: str) -> bool:
        """Raises `BadInput`."""
        if not isinstance(value := self.arguments.get(key, False), bool):
            raise BadInput(f"`{key}` is True or False, and not {value!r}")
        return value

    def choice(self, key: str, choices: Mapping[str, T]) -> T:
        """The first is the default. Raises `BadInput`."""
        return lookup(key, str(self.arguments.get(key, next(iter(choices)))), choices)


@dataclass(frozen=True)
class Signature:
    """What a `@candidate` of one operation may declare and name, besides what all may."""

    make: "Callable[[Declared], AnyCandidate]"
    keys: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    """Parameters that the function must name, besides the tensors that it declares."""
    types: tuple[Format, ...] = PLAIN_TYPES
    """Those of the first operand."""


@dataclass(frozen=True, kw_only=True)
class Candidate(Subject, Generic[ProblemT]):
    """Each kind of operation has a subclass, which knows its problems and its tensors."""

    operation: type[ProblemT]
    function: Function
    parameters: tuple[str, ...]
    variant: str
    """What tells one function's declarations apart."""
    is_batched: bool = False
    is_contiguous: bool = False
    variations: tuple[dict[str, Any], ...] = ({},)
    """The options that its cases take in turn, such as each layout."""
    other_forms: tuple[dict[str, Any], ...] = ()
    """Keys that would give it its tensors in another form."""
    redeclare: "Callable[[Mapping[str, Any]], AnyCandidate] | None" = None
    """Makes it with those further keys, if it is a user's. Raises `BadInput`."""

    @classmethod
    def of(
        cls,
        declared: Declared,
        step: MNK,
        details: Iterable[str] = (),
        fixed: Mapping[str, tuple[int, ...]] | None = None,
        offered: Mapping[str, tuple[Any, ...]] | None = None,
        **fields: Any,
    ) -> Self:
        """`details` join its id. Its tiling is nominal, since the function does not say."""
        operation, contract = declared.operation, declared.contract
        parts = [declared.executor.target, contract.id]
        if declared.arguments.get("accumulate") is not None:
            parts.append(f"acc_{contract.accumulator.format}")
        variant = "-".join([*parts, *contract.terms, *details])
        tile = MNK(*(round_up(_NOMINAL_TILE, each) for each in step))
        nominal = Tiling(tile, step, cluster=(4, 4), stages=8, wave=16)
        # Known faults list CUTLASS's kernels by such globs as "gemm-sm100-*", which must not fit.
        place = f"sim_{variant}" if declared.executor.target.is_architecture else variant
        names = operation.operation, place, declared.function.choice, declared.function.name
        return cls(
            id="-".join(filter(None, names)),
            target=declared.executor.target,
            families=operation.families,
            executor=declared.executor,
            capabilities=declared.capabilities | Capability.MULTIPLIES | Capability.FOREIGN,
            tiling=replace(nominal, fixed=fixed or {}, offered=offered or {}),
            contract=contract,
            operation=operation,
            function=declared.function,
            parameters=declared.parameters,
            variant=variant,
            is_contiguous=declared.flag("contiguous"),
            **fields,
        )

    @abc.abstractmethod
    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        """Its problems, besides the drawn, the huge and the timed ones."""

    def huge_shapes(self) -> list[Edge]:
        return [
            *filter(None, [self.operation.huge(self.tiling)]),
            *self.operation.other_huge(self.tiling),
        ]

    def redeclared(self, keys: Mapping[str, Any]) -> "AnyCandidate":
        """Raises `BadInput`."""
        assert self.redeclare is not None
        return replace(self.redeclare(keys), executor=self.executor)

    def named_problem(self, shape: str) -> ProblemT:
        """Raises `BadInput` if the function cannot take it."""
        kind, fixed = self.operation, self.tiling.fixed
        problem = kind.parse(shape, **{name: fixed[name] for name in fixed.keys() & kind.settings})
        if "batch" in problem.changed_settings and not self.is_batched:
            raise BadInput(f"{shape} ends in a batch count, which needs batched=True")
        if problem.why_invalid:
            raise BadInput(f"{shape}: {problem.why_invalid}")
        if (nearest := self.fitted(problem)).shape_id != problem.shape_id:
            raise BadInput(f"the function cannot take {shape}; try {nearest.shape_text}")
        if nearest.excess:
            raise BadInput(nearest.excess)
        return nearest

    def fitted(self, problem: ProblemT) -> ProblemT:
        """The nearest problem that the declaration allows."""
        offered = self.tiling.offered.items()
        instead = {name: valid[0] for name, valid in offered if getattr(problem, name) not in valid}
        return replace(problem, **instead)

    @abc.abstractmethod
    def storage(self, problem: ProblemT, options: Options) -> Storage: ...

    @abc.abstractmethod
    def offer(self, problem: ProblemT, options: Options, tensors: Tensors) -> dict[str, Any]:
        """The buffers as it takes them, under their own names, and any other arguments."""

    @abc.abstractmethod
    def explain_shape(self, shape: list[int]) -> str:
        """Completes "d is ", for a function that has returned another shape."""

    def pack(self, problem: ProblemT, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        packed = (storage := self.storage(problem, options)).encode(inputs)
        if options.in_place:
            packed["d"] = storage.d.encode(inputs.c, CANARY)
            del packed["c"]
        return {name: each for name, each in packed.items() if self._known(name) in self.parameters}

    def bind(self, problem: ProblemT, options: Options, tensors: Tensors) -> Callable[[], object]:
        offered = self._arguments(problem, options, tensors)
        named = {name: offered[name] for name in self.parameters}
        return partial(self._call_on, tensors, named, settle=False)

    def relaunch(
        self, problem: ProblemT, options: Options, tensors: Tensors
    ) -> Callable[[], object]:
        call: Callable[[], Any] = self.bind(problem, options, tensors)
        if "d" in self.parameters:
            return call
        d = self.offer(problem, options, tensors)["d"]
        return lambda: self.store(problem, call().detach(), d)

    def launch(self, problem: ProblemT, options: Options, tensors: Tensors) -> None:
        offered, names = self._arguments(problem, options, tensors), map(self._known, tensors)
        layouts = {name: (offered[name].shape, offered[name].stride()) for name in names}
        result = self._call_on(tensors, {x: offered[x] for x in self.parameters}, settle=True)
        for name, layout in layouts.items():
            if (offered[name].shape, offered[name].stride()) != layout:
                raise Raised(f"changed the shape or the strides of {name} in place; use a view")
        if "d" not in self.parameters:
            _validate(result, offered["d"], self.explain_shape)
            self.store(problem, result.detach(), offered["d"])

    def store(self, problem: ProblemT, result: Tensor, d: Tensor) -> None:
        d.copy_(result)

    def _known(self, buffer: str) -> str:
        """Its name among the function's parameters."""
        return dict(zip("ab", self.operation.operand_names, strict=True)).get(buffer, buffer)

    def _arguments(self, problem: ProblemT, options: Options, tensors: Tensors) -> dict[str, Any]:
        number = int if self.contract.epilogue.is_integer else float
        scalars = {"alpha": number(problem.alpha), "beta": number(problem.beta)}
        offered = self.offer(problem, options, tensors) | {"out_dtype": dtype(self.contract.d)}
        if options.in_place:
            offered["c"] = offered["d"]
        return scalars | {self._known(name): value for name, value in offered.items()}

    def _call_on(self, tensors: Tensors, arguments: dict[str, Any], settle: bool) -> Any:
        with self.executor.calling({self._known(name): it for name, it in tensors.items()}):
            return self._call(arguments, settle)

    def _call(self, arguments: dict[str, Any], settle: bool) -> Any:
        try:
            result = self.function.load()(**arguments)
            if settle:  # torch reports a failed launch only at its next one
                torch.ones(1, device=self.executor.device)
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
    return Raised(f"raised {headline}\n{where}".rstrip())


def _validate(result: object, like: Tensor, explain_shape: Callable[[list[int]], str]) -> None:
    if not isinstance(result, torch.Tensor):
        found = "None" if result is None else f"a {type(result).__name__}"
        raise Raised(f"returned {found}; return a torch tensor, or name `d` and write into it")
    if result.shape != like.shape:
        expected = explain_shape(list(like.shape))
        raise Raised(f"returned shape {list(result.shape)}, and d is {expected}")
    if result.dtype != like.dtype:
        raise Raised(
            f"returned dtype {result.dtype}, and d is declared as {like.dtype};"
            ' convert the result, or change `d=` in @candidate; d="a" is the first operand\'s type'
        )
    if result.device != like.device:
        raise Raised(
            f"returned a tensor on device {result.device}, and its inputs are on {like.device};"
            " make the result there, or change `device=` in @candidate"
        )
    if result.layout != torch.strided:
        raise Raised(f"returned a {result.layout} tensor; call `.to_dense()` on it")
