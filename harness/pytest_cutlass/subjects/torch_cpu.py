"""torch's CPU matrix product as a subject, so that the numerical checks run without a GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, FP8, S8, S32, Bytes, Format
from pytest_cutlass.oracle.gemm import LAYOUTS, Gemm
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.oracle.types import operand_types
from pytest_cutlass.subjects.tensors import dtype, view

if TYPE_CHECKING:
    from torch import Tensor

_ACCUMULATORS = {
    **dict.fromkeys((F32, F16, BF16, *FP8), PLAIN[F32]),
    F64: PLAIN[F64],
    S8: PLAIN[S32],
}


@dataclass(frozen=True)
class TorchGemm:
    contract: Contract
    layout: str

    target = Target.CPU
    families = (Family.DENSE,)
    device = "cpu"
    deterministic = capturable = False
    tiling = Tiling(MNK(32, 32, 32), step=MNK(1, 1, 1), cluster=(1, 1), stages=4, wave=16)
    """Nominal: the BLAS behind torch chooses its own blocks."""

    @classmethod
    def configure(
        cls,
        a: Format,
        b: Format | None = None,
        c: Format | None = None,
        d: Format | None = None,
        layout: str | None = None,
    ) -> Self:
        where = "gemm on cpu"
        accumulator = _ACCUMULATORS[pick(where, "a", a, _ACCUMULATORS)]
        contract = Contract(a, *operand_types(Gemm, a, b, c, d), accumulator)
        return cls(contract, pick(where, "layout", layout, LAYOUTS))

    @property
    def id(self) -> str:
        return f"gemm-cpu-{self.contract.id}-{self.layout}-torch"

    def skip_reason(self) -> str:
        return ""

    def refusal(self, problem: Gemm, options: Options) -> str:
        return ""

    def storage(self, problem: Gemm, options: Options) -> Storage:
        return problem.storage(self.contract, self.layout, (1, 1, 1, 1), options)

    def summation(self, problem: Gemm, options: Options) -> None:
        return None

    def workspace_bytes(self, problem: Gemm, options: Options) -> int:
        return 0

    def pack(self, problem: Gemm, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        return self.storage(problem, options).encode(inputs)

    def bind(
        self, problem: Gemm, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> Callable[[], object]:
        return partial(self.launch, problem, options, tensors)

    def launch(self, problem: Gemm, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        matrices = self.storage(problem, options).matrices
        a, b, c, d = (view(tensors[name], where) for name, where in matrices.items())
        # How often torch rounds a narrow product depends on the processor, so widen first.
        summed, scaled = dtype(self.contract.accumulator.format), dtype(self.contract.epilogue)
        number = int if self.contract.epilogue.is_integer else float
        result = number(problem.alpha) * (a.to(summed) @ b.to(summed)).to(scaled)
        if problem.beta:
            result += number(problem.beta) * c.to(scaled)
        if self.contract.d.saturates:
            result = result.clamp(-self.contract.d.largest, self.contract.d.largest)
        d.copy_(result)
