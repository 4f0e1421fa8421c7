"""The subjects of the fused-input GEMM: our two kernels, and functions on torch tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Level, Target
from pytest_cutlass.emit.fused_gemm import Strategy, input_kernel
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, Format
from pytest_cutlass.oracle.fused_gemm import FusedGemm, Pad
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.problem import Edge, Tiling
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.oracle.transforms import Transform
from pytest_cutlass.subjects.candidate import Function
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.gemm_candidate import GemmCandidate
from pytest_cutlass.subjects.protocol import Subject

if TYPE_CHECKING:
    from torch import Tensor


def configure(arch: Target, a: Format, strategy: Strategy | None = None) -> Subject:
    """Raises `BadInput` with the nearest choice that works."""
    if pick(FusedGemm.operation, "arch", arch, (Target.SM90, Target.CPU)) is Target.SM90:
        return EmittedKernel(input_kernel(arch, a, strategy or Strategy.FUSED))
    where = f"{FusedGemm.operation} on {arch}"
    pick(where, "strategy", strategy, [Strategy.STAGED])
    pick(where, "x", a, (F32, F16, BF16))
    return FusedCandidate(
        operation=FusedGemm,
        function=Function(Path(__file__), __name__, staged.__name__),
        parameters=(*FusedGemm.operand_names, *FusedGemm.settings),
        device="cpu",
        names_accumulator=False,
        contract=Contract(a, a, a, a, PLAIN[F32]),
        step=MNK(1, 1, 1),
        deterministic=False,
        capturable=False,
        transforms=tuple(Transform),
    )


def staged(**arguments: Any) -> "Tensor":
    from pytest_cutlass.ops.fused import fused_matmul

    return fused_matmul(**arguments, strategy=Strategy.STAGED)


@dataclass(frozen=True, kw_only=True)
class FusedCandidate(GemmCandidate):
    transforms: tuple[Transform, ...]

    @property
    def tiling(self) -> Tiling:
        unnamed = {"pad": (Pad(),), "border": (0,)}
        offered = {name: only for name, only in unnamed.items() if name not in self.parameters}
        return replace(super().tiling, offered={"transform": self.transforms, **offered})

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        return ((Level.SMOKE, edge) for edge in self.operation.edges(self.tiling))

    def timed_problem(self, shape: str) -> Gemm:
        return self.fitted(super().timed_problem(shape))

    def storage(self, problem: Gemm, options: Options) -> Storage:
        """y has any width, whatever the padded one is a multiple of."""
        _, n, k = self.step
        return problem.storage(self.contract, "ttt", (k, 1, n, n), options)

    def offer(
        self, problem: Gemm, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> dict[str, Any]:
        assert isinstance(problem, FusedGemm)
        transform = None if problem.transform is Transform.NONE else problem.transform.value
        settings = {"pad": (*problem.pad,), "border": float(problem.border), "transform": transform}
        return super().offer(problem, options, tensors) | settings

    def explain_shape(self, shape: list[int]) -> str:
        return f"[M, N] = {shape}; x is [M, K], and y is [K, N] once it is padded"
