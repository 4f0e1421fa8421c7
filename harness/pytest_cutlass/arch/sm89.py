"""Ada's fp8 kernels: the L4, the L40 and the RTX 40 series. For other types, Ada runs sm80's.

Later GPUs run this code too. Hopper does so by widening the operands to f16.
"""

from dataclasses import replace

from pytest_cutlass.arch.accumulators import ADA_8
from pytest_cutlass.arch.record import Architecture, Instruction, TensorCore
from pytest_cutlass.arch.schedules import MULTISTAGE, sparse
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.numerics.formats import FP8
from pytest_cutlass.numerics.sparsity import Metadata

_SIDES = 64, 128, 256
_DENSE = (replace(MULTISTAGE, promotes=True),)
_SPARSE = sparse(MULTISTAGE, tile_m=_SIDES, tile_n=_SIDES, narrow_loads=False, streamk=False)
_DENSE_CORE = TensorCore("QMMA.16832.F32.{a}.{b}", ADA_8, _DENSE, MNK(16, 8, 32))
_SPARSE_CORE = TensorCore("QMMA.SP.16864.F32.{a}.{b}", ADA_8, _SPARSE, MNK(16, 8, 64))

ARCHITECTURE = Architecture(
    capability=89,
    aliases=("ada", "l4", "l40"),
    first_cuda=(12, 4),
    portable=True,
    shared_bytes=99 * 1024,
    sm_count=192,
    instruction=Instruction.MMA_SYNC,
    has_tma=False,
    metadata=Metadata.SM80,
    cores={"dense": dict.fromkeys(FP8, _DENSE_CORE), "sparse": dict.fromkeys(FP8, _SPARSE_CORE)},
    unsplit_widths=(),
    foreign_headers=(),
    compile_seconds=0,
)
