"""The record of `gemm`."""

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit.configure import configure
from pytest_cutlass.families.blockscaled.by_scales import blockwise_by_scales
from pytest_cutlass.families.blockscaled.host_reference import REFERENCE
from pytest_cutlass.families.gemm.candidate import SIGNATURE
from pytest_cutlass.families.gemm.fusion import with_fusion
from pytest_cutlass.families.gemm.kernel import DENSE, dense_subject
from pytest_cutlass.families.gemm.keys import GemmKeys
from pytest_cutlass.families.gemm.peer import gemm_peers
from pytest_cutlass.families.gemm.pointer_arrays import with_pointer_array
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.sweep import scheduling_sweep
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.families.mixed import kernel as mixed
from pytest_cutlass.families.operation import Generator, Operation
from pytest_cutlass.families.streamk.partition import PARTITION
from pytest_cutlass.numerics.formats import WHOLE
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.subject import Subject


def _make(keys: GemmKeys) -> Subject:
    if keys.arch is Target.CPU:
        return TorchGemm.configure(keys)
    subject = with_fusion(_mainloop(keys), keys)
    return with_pointer_array(subject) if keys.pointer_array else subject


def _mainloop(keys: GemmKeys) -> MmaKernel:
    if mixed.is_mixed(keys):
        pick("a mixed-input kernel", "pointer_array", keys.pointer_array, [False])
        return mixed.configure_mixed(keys)
    if keys.shuffled:
        raise BadInput("`shuffled` is for a narrow operand beside a wider one")
    if any(block and block[1] != WHOLE for block in map(keys.block, "ab")):
        return blockwise_by_scales(keys)
    return dense_subject(configure(DENSE, keys), keys)


GEMM = Operation(
    problem=Gemm,
    keys=GemmKeys,
    make=_make,
    oracle=product_oracle(gemm_peers),
    signature=SIGNATURE,
    checkers=(PARTITION, REFERENCE),
    sweep=scheduling_sweep,
    generators=(
        mixed.GENERATOR,
        Generator(("Universal", "Universal3x"), DENSE, lambda mma, _: dense_subject(mma)),
    ),
)
OPERATIONS = (GEMM,)
