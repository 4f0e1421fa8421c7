"""torch's CPU matrix product as a subject, so that the numerical checks run without a GPU."""

from dataclasses import dataclass
from typing import Self

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit.configure import LAYOUTS, MmaKeys
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, FP8, S8, S32
from pytest_cutlass.numerics.types import operand_types
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.subject import Capability, Subject
from pytest_cutlass.subjects.tensors import dtype, view

_ACCUMULATORS = {
    **dict.fromkeys((F32, F16, BF16, *FP8), PLAIN[F32]),
    F64: PLAIN[F64],
    S8: PLAIN[S32],
}
_TILING = Tiling(MNK(32, 32, 32), step=MNK(1, 1, 1), cluster=(1, 1), stages=4, wave=16)
"""Nominal: the BLAS behind torch chooses its own blocks."""


@dataclass(frozen=True, kw_only=True)
class TorchGemm(Subject):
    layout: str

    @classmethod
    def configure(cls, keys: MmaKeys) -> Self:
        """Raises `BadInput`."""
        where = "gemm on cpu"
        plain = type(keys)(keys.arch, keys.a, keys.b, keys.c, keys.d, keys.layout)
        for name in keys.__struct_fields__:
            if getattr(keys, name) != getattr(plain, name):
                raise BadInput(f"torch's CPU product has no {name}; give `cpu` an entry of its own")
        accumulator = _ACCUMULATORS[pick(where, "a", keys.a, _ACCUMULATORS)]
        types = operand_types(Gemm.operation, keys.a, keys.b, keys.c, keys.d)
        contract = Contract(keys.a, *types, accumulator)
        layout = pick(where, "layout", keys.layout, LAYOUTS)
        return cls(
            id=f"gemm-cpu-{contract.id}-{layout}-torch",
            target=Target.CPU,
            families=Gemm.families,
            executor=Cpu(),
            capabilities=Capability.MULTIPLIES,
            tiling=_TILING,
            contract=contract,
            layout=layout,
        )

    def storage(self, problem: Gemm, options: Options) -> Storage:
        return problem.storage(self.contract, self.layout, (1, 1, 1, 1), options)

    def launch(self, problem: Gemm, options: Options, tensors: Tensors) -> None:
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
