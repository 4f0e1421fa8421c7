"""A user's function as a subject."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cutlass.launch.targets import modelled_unit
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Bytes, Format
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.numerics.storage import POISON, Strided, round_up
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.problem import MNK, Tiling
from pytest_cutlass.operations.product import Inputs, Layout, Storage
from pytest_cutlass.records import Options
from pytest_cutlass.runtime.device import Gpu, find_gpu
from pytest_cutlass.subjects.protocol import Raised, Skipped
from pytest_cutlass.subjects.tensors import dtype, view
from pytest_cutlass.terms import Family, Target

if TYPE_CHECKING:
    from torch import Tensor

PARAMETERS = "a", "b", "c", "d", "alpha", "beta"
SCALES = "scale_a", "scale_b"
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


@dataclass(frozen=True)
class GemmCandidate:
    operation: type[Gemm]
    function: Function
    parameters: tuple[str, ...]
    """Those of `PARAMETERS` and `SCALES` that it names."""
    device: str
    names_accumulator: bool
    contract: Contract
    step: MNK
    deterministic: bool
    capturable: bool
    swizzled: bool = False
    """It takes its scales, if it has any, in Blackwell's layout."""
    scale_padding: int = POISON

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
        scales = "-swizzled" * self.swizzled + "-zeros" * (self.scale_padding == 0)
        return f"{self.device}-{self.contract.id}{sums}{scales}"

    @property
    def target(self) -> Target:
        return Target(self.device)

    @property
    def tiling(self) -> Tiling:
        """Nominal: the function does not say."""
        tile = MNK(*(round_up(_NOMINAL_TILE, step) for step in self.step))
        return Tiling(tile, self.step, cluster=(4, 4), stages=8, wave=16)

    def obstacle(self) -> str:
        return ""

    def refusal(self, problem: Gemm, options: Options) -> str:
        return ""

    def summation(self, problem: Gemm, options: Options) -> Summation | None:
        """That of a plain loop over K on this GPU's tensor cores, which the function may be."""
        gpu = find_gpu() if self.device == "cuda" else None
        unit = modelled_unit(gpu.capability, self.contract.a) if isinstance(gpu, Gpu) else None
        if unit is None:
            return None
        block = unit.block * self.operation.sparsity
        return Summation(replace(unit, block=block), block)

    def storage(self, problem: Gemm, options: Options) -> Storage:
        """A leading dimension is a multiple of whatever its row's length is a multiple of."""
        _, n, k = self.step
        if not self.contract.a.scale:
            return problem.storage(self.contract, "ttt", (k, n, n, n), options)

        def lay_out(tensor: str, format: Format, shape: tuple[int, ...]) -> Layout:
            if self.swizzled:
                return Interleaved(format, shape)
            blocks = k // self.contract.a.scale_vector
            return Strided.row_major(format, shape, blocks, options.padding(tensor))

        storage = problem.storage(self.contract, "tnt", (k, k, n, n), options)
        return storage.with_scales(problem, self.contract, lay_out, self.scale_padding)

    def workspace_bytes(self, problem: Gemm, options: Options) -> int:
        return 0

    def pack(self, problem: Gemm, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        packed = self.storage(problem, options).encode(inputs)
        return {name: memory for name, memory in packed.items() if name in self.parameters}

    def bind(
        self, problem: Gemm, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> Callable[[], object]:
        offered = self._offered(problem, options, tensors)
        return partial(self._call, {name: offered[name] for name in self.parameters}, settle=False)

    def launch(self, problem: Gemm, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        offered = self._offered(problem, options, tensors)
        layouts = {name: (offered[name].shape, offered[name].stride()) for name in tensors}
        result = self._call({name: offered[name] for name in self.parameters}, settle=True)
        for name, layout in layouts.items():
            if (offered[name].shape, offered[name].stride()) != layout:
                raise Raised(f"changed the shape or the strides of {name} in place; use a view")
        if "d" not in self.parameters:
            _validate(result, offered["d"], "[N, K]" if self.contract.a.scale else "[K, N]")
            offered["d"].copy_(result.detach())

    def _offered(
        self, problem: Gemm, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> dict[str, Any]:
        storage = self.storage(problem, options)
        places: dict[str, Layout] = {**storage.matrices, **storage.scales}
        if storage.scales:
            places["b"] = storage.b.transposed()
        number = int if self.contract.epilogue.is_integer else float
        offered = {name: _offer(buffer, places[name]) for name, buffer in tensors.items()}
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


def _offer(buffer: "Tensor", place: Layout) -> "Tensor":
    if isinstance(place, Interleaved):
        return buffer[: place.size].view(dtype(place.format))
    return view(buffer, place)[0]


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
    hint = "if that is a limit of the function, declare it with `multiple_of=` or `contiguous=True`"
    return Raised(f"raised {headline}\n{where}{hint * may_be_a_limit}".rstrip())


def _validate(result: object, like: "Tensor", b: str) -> None:
    import torch

    if not isinstance(result, torch.Tensor):
        found = "None" if result is None else f"a {type(result).__name__}"
        raise Raised(f"returned {found}; return a torch tensor, or name `d` and write into it")
    if result.shape != like.shape:
        shapes = f"shape {list(result.shape)}, and d is [M, N] = {list(like.shape)}"
        raise Raised(f"returned {shapes}; a is [M, K], and b is {b}")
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
