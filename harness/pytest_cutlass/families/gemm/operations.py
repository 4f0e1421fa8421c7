"""The record of `gemm`."""

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.configure import MmaKeys, configure
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.gemm.candidate import SIGNATURE
from pytest_cutlass.families.gemm.kernel import DENSE, dense_kernel, gemm_subject, with_features
from pytest_cutlass.families.gemm.peer import gemm_peers
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.sweep import scheduling_sweep
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.families.operation import Generator, Operation
from pytest_cutlass.families.streamk.partition import PARTITION
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.subject import Subject


def _subject(mma: Mma, keys: MmaKeys | None = None) -> MmaKernel:
    return with_features(gemm_subject(Gemm, mma, dense_kernel(mma)), keys)


def _make(keys: MmaKeys) -> Subject:
    if keys.arch is Target.CPU:
        return TorchGemm.configure(keys)
    return _subject(configure(DENSE, keys), keys)


GEMM = Operation(
    problem=Gemm,
    keys=MmaKeys,
    make=_make,
    oracle=product_oracle(gemm_peers),
    signature=SIGNATURE,
    checkers=(PARTITION,),
    sweep=scheduling_sweep,
    generators=(Generator(("Universal", "Universal3x"), DENSE, lambda mma, _: _subject(mma)),),
)
OPERATIONS = (GEMM,)
