"""The built-in subjects of `fused_gemm`: our two kernels, and `ops.fused_matmul` on the CPU."""

from pathlib import Path
from typing import Any

from pytest_cutlass import ops
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensor
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit import library
from pytest_cutlass.emit.configure import Keys
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.families.fused.candidate import FusedCandidate
from pytest_cutlass.families.fused.problem import FusedGemm
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32
from pytest_cutlass.numerics.transforms import Transform
from pytest_cutlass.ops.fused_kernel import FUSED, SHORT, TALL, FusedCall, Strategy, fused_kernel
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.candidate import Declared
from pytest_cutlass.subjects.function import Function
from pytest_cutlass.subjects.mma import Addresses, Launcher, MmaKernel
from pytest_cutlass.subjects.subject import Subject


class FusedKeys(Keys, frozen=True):
    strategy: Strategy | None = None
    rows: int | None = None


def configure_fused(keys: FusedKeys) -> Subject:
    """Raises `BadInput` with the nearest choice that works."""
    arch, a = pick(FusedGemm.operation, "arch", keys.arch, (*FUSED.targets, Target.CPU)), keys.a
    if keys.rows and (arch is Target.CPU or keys.strategy is Strategy.STAGED):
        raise BadInput("only the fused strategy takes `rows`")
    if arch is not Target.CPU:
        strategy = keys.strategy or Strategy.FUSED
        rows = pick(FusedGemm.operation, "rows", keys.rows, [TALL, SHORT])
        mma, kernel = fused_kernel(arch, a, strategy, rows)
        return MmaKernel.of(FusedGemm, mma, kernel, _FusedLauncher(), MNK(1, mma.alignments[3], 1))
    where = f"{FusedGemm.operation} on {arch}"
    pick(where, "strategy", keys.strategy, [Strategy.STAGED])
    pick(where, "x", a, (F32, F16, BF16))
    declared = Declared(
        operation=FusedGemm,
        function=Function(Path(__file__), __name__, staged.__name__),
        parameters=(*FusedGemm.operand_names, *FusedGemm.settings),
        executor=Cpu(),
        contract=Contract(a, a, a, a, PLAIN[F32]),
        arguments={"transform": list(Transform)},
    )
    return FusedCandidate.declared(declared)


def staged(**arguments: Any) -> Tensor:
    return ops.fused_matmul(**arguments, strategy=Strategy.STAGED)


class _FusedLauncher(Launcher):
    def storage(self, subject: MmaKernel, problem: FusedGemm, options: Options) -> Storage:
        x, _, c, d = subject.mma.alignments
        return problem.storage(subject.contract, "ttt", (x, 1, c, d), options)

    def call(
        self, subject: MmaKernel, problem: FusedGemm, options: Options, addresses: Addresses
    ) -> Any:
        matrices = subject.storage(problem, options).matrices
        tensors = (library.Tensor.at(addresses.get(name), matrices[name]) for name in "abd")
        return FusedCall.of(problem.padded, *tensors)
