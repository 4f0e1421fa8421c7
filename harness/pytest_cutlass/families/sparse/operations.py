"""The records of `sparse_gemm` and `compress`."""

from pytest_cutlass.checks.driver import Oracle
from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.emit.configure import configure
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.gemm.candidate import SIGNATURE
from pytest_cutlass.families.gemm.fusion import with_fusion
from pytest_cutlass.families.gemm.kernel import with_features
from pytest_cutlass.families.gemm.keys import ScaleKeys
from pytest_cutlass.families.gemm.sweep import scheduling_sweep
from pytest_cutlass.families.operation import Generator, Operation
from pytest_cutlass.families.sparse.compress import Compress
from pytest_cutlass.families.sparse.compressor import Compressor, CompressorKeys
from pytest_cutlass.families.sparse.kernel import SPARSE, sparse_subject
from pytest_cutlass.families.sparse.layout import LAYOUT
from pytest_cutlass.families.sparse.packing import PACKING, Packing
from pytest_cutlass.families.sparse.peer import compress_peers, sparse_peers
from pytest_cutlass.families.sparse.problem import SparseGemm
from pytest_cutlass.families.streamk.partition import PARTITION
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.subject import Subject


def _make(keys: ScaleKeys) -> Subject:
    plain = sparse_subject(SparseGemm, configure(SPARSE, keys), keys.compressor)
    return with_fusion(with_features(plain, keys), keys)


def _generated(mma: Mma, operation: object) -> MmaKernel:
    return with_features(sparse_subject(SparseGemm, mma))


SPARSE_GEMM = Operation(
    problem=SparseGemm,
    keys=ScaleKeys,
    make=_make,
    oracle=product_oracle(sparse_peers),
    signature=SIGNATURE,
    checkers=(LAYOUT, PARTITION),
    sweep=scheduling_sweep,
    generators=(Generator(("Sparse", "SparseUniversal3x"), SPARSE, _generated),),
)
COMPRESS = Operation(
    problem=Compress,
    keys=CompressorKeys,
    make=Compressor.configure,
    oracle=Oracle(Packing.draw, lambda _, packing, output: packing.examine(output), compress_peers),
    checkers=(LAYOUT, PACKING),
)
OPERATIONS = SPARSE_GEMM, COMPRESS
