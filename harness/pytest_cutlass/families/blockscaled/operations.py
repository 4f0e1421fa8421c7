"""The records of `blockscaled_gemm`, `sparse_blockscaled_gemm` and `blockwise_gemm`."""

from dataclasses import replace
from functools import partial

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.configure import MmaKeys, MmaKind
from pytest_cutlass.families.blockscaled import blockwise, kernel, problem
from pytest_cutlass.families.blockscaled.host_reference import REFERENCE
from pytest_cutlass.families.gemm.candidate import SIGNATURE
from pytest_cutlass.families.gemm.peer import gemm_peers
from pytest_cutlass.families.gemm.sweep import scheduling_sweep
from pytest_cutlass.families.operation import Operation
from pytest_cutlass.families.sparse.layout import LAYOUT
from pytest_cutlass.families.sparse.peer import sparse_peers
from pytest_cutlass.families.streamk.partition import PARTITION
from pytest_cutlass.numerics.formats import BLOCK_SCALED
from pytest_cutlass.subjects.subject import Subject


def _make(kind: MmaKind, keys: MmaKeys) -> Subject:
    if keys.arch in blockwise.BLOCKWISE.targets and keys.arch not in kind.targets:
        advice = f'use {kind.targets[0]} or "blockwise_gemm"'
        raise BadInput(f"{keys.arch} has no block-scaled MMA; {advice}")
    return kernel.configure_block_scaled(kind, keys)


BLOCK_SCALED_GEMM = Operation(
    problem=problem.BlockScaledGemm,
    keys=MmaKeys,
    make=partial(_make, kernel.DENSE_KIND),
    oracle=product_oracle(gemm_peers),
    signature=replace(SIGNATURE, types=BLOCK_SCALED),
    checkers=(LAYOUT, PARTITION, REFERENCE),
    sweep=scheduling_sweep,
    generators=(kernel.generator("BlockScaledUniversal3x", kernel.DENSE_KIND),),
)
OPERATIONS = (
    BLOCK_SCALED_GEMM,
    replace(
        BLOCK_SCALED_GEMM,
        problem=problem.SparseBlockScaledGemm,
        make=partial(_make, kernel.SPARSE_KIND),
        oracle=product_oracle(sparse_peers),
        signature=None,
        generators=(kernel.generator("BlockScaledSparseUniversal3x", kernel.SPARSE_KIND),),
    ),
    replace(
        BLOCK_SCALED_GEMM,
        problem=problem.BlockwiseGemm,
        keys=blockwise.BlockwiseKeys,
        make=blockwise.configure_blockwise,
        signature=None,
        generators=(blockwise.GENERATOR,),
    ),
)
