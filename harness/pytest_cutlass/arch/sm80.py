"""Ampere: the A100. Later GPUs run its code too."""

from dataclasses import replace

from pytest_cutlass.arch.accumulators import AMPERE_16, AMPERE_32
from pytest_cutlass.arch.record import Architecture, Instruction, TensorCore
from pytest_cutlass.arch.schedules import MULTISTAGE, sparse
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.numerics.bounds import PLAIN
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, S4, S8, S32, TF32
from pytest_cutlass.numerics.sparsity import Metadata
from pytest_cutlass.numerics.types import INT8

_SIDES = 64, 128, 256
_DENSE = (MULTISTAGE,)
_SIMT = (replace(MULTISTAGE, tile_k_bits=(256, 512), narrow_loads=False, streamk=False),)
_SPARSE = sparse(MULTISTAGE, tile_m=_SIDES, tile_n=_SIDES, narrow_loads=False, streamk=False)
_FLOATS = {
    F16: TensorCore("HMMA.16816.F32", AMPERE_16, _DENSE, MNK(16, 8, 16)),
    BF16: TensorCore("HMMA.16816.F32.BF16", AMPERE_16, _DENSE, MNK(16, 8, 16)),
    TF32: TensorCore("HMMA.1688.F32.TF32", AMPERE_32, _DENSE, MNK(16, 8, 8)),
}
_INTEGERS = TensorCore("IMMA.16832.{a}.{b}*", PLAIN[S32], _DENSE, MNK(16, 8, 32))

ARCHITECTURE = Architecture(
    capability=80,
    aliases=("ampere", "a100"),
    first_cuda=(11, 8),
    portable=True,
    shared_bytes=163 * 1024,
    sm_count=192,
    instruction=Instruction.MMA_SYNC,
    has_tma=False,
    metadata=Metadata.SM80,
    cores={
        "dense": {
            **{
                a: it.also_shaped(it.shape._replace(k=it.shape.k // 2)) for a, it in _FLOATS.items()
            },
            **dict.fromkeys(INT8, _INTEGERS.also_shaped(MNK(8, 8, 16))),
            F64: TensorCore("DMMA.884", PLAIN[F64], _DENSE, MNK(8, 8, 4)),
            F32: TensorCore("", PLAIN[F32], _SIMT, MNK(1, 1, 1)),
        },
        # A sparse instruction takes twice the K, and adds the stored products as a dense one does.
        "sparse": {
            F16: TensorCore("HMMA.SP.16832.F32", AMPERE_16, _SPARSE, MNK(16, 8, 32)),
            BF16: TensorCore("HMMA.SP.16832.F32.BF16", AMPERE_16, _SPARSE, MNK(16, 8, 32)),
            TF32: TensorCore("HMMA.SP.16816.F32.TF32", AMPERE_32, _SPARSE, MNK(16, 8, 16)),
            S8: TensorCore("IMMA.SP.16864.S8.S8*", PLAIN[S32], _SPARSE, MNK(16, 8, 64)),
            S4: TensorCore("IMMA.SP.168128.S4.S4*", PLAIN[S32], _SPARSE, MNK(16, 8, 128)),
        },
        "conv": _FLOATS,
    },
    unsplit_widths=(),
    foreign_headers=(),
    compile_seconds=0,
)
