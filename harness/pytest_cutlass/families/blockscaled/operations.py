"""The records of `blockscaled_gemm`, `sparse_blockscaled_gemm` and `blockwise_gemm`."""

from dataclasses import replace
from functools import partial
from typing import Any

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.configure import MmaKeys, MmaKind
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.blockscaled.blockwise import (
    BLOCKWISE,
    BlockwiseKeys,
    configure_blockwise,
    generated_blockwise,
)
from pytest_cutlass.families.blockscaled.emulated import emulated
from pytest_cutlass.families.blockscaled.host_reference import REFERENCE
from pytest_cutlass.families.blockscaled.kernel import (
    BLOCK_SCALED_KIND,
    SPARSE_BLOCK_SCALED_KIND,
    block_scaled_subject,
    configure_block_scaled,
)
from pytest_cutlass.families.blockscaled.problem import (
    BlockScaledGemm,
    BlockwiseGemm,
    SparseBlockScaledGemm,
)
from pytest_cutlass.families.gemm.candidate import GemmCandidate
from pytest_cutlass.families.gemm.peer import gemm_peers
from pytest_cutlass.families.operation import Generator, Operation
from pytest_cutlass.families.sparse.layout import LAYOUT
from pytest_cutlass.families.sparse.peer import sparse_peers
from pytest_cutlass.families.streamk.partition import PARTITION
from pytest_cutlass.families.streamk.sweep import splitting_sweep
from pytest_cutlass.subjects.candidate import Signature
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.subject import Subject


class _Keys(MmaKeys, frozen=True):
    emulated: bool = False


def _make(kind: MmaKind, keys: _Keys) -> Subject:
    if keys.emulated:
        return emulated(kind, keys)
    if keys.arch in BLOCKWISE.targets and keys.arch not in kind.targets:
        advice = f'use {kind.targets[0]}, emulated = true, or "blockwise_gemm"'
        raise BadInput(f"{keys.arch} has no block-scaled MMA; {advice}")
    return configure_block_scaled(kind, keys)


def _generated(mma: Mma, operation: Any) -> MmaKernel:
    return block_scaled_subject(mma)


BLOCK_SCALED_GEMM = Operation(
    problem=BlockScaledGemm,
    keys=_Keys,
    make=partial(_make, BLOCK_SCALED_KIND),
    oracle=product_oracle(gemm_peers),
    signature=Signature(
        GemmCandidate.declared, ("scale_layout", "scale_padding"), scales=("scale_a", "scale_b")
    ),
    checkers=(LAYOUT, PARTITION, REFERENCE),
    sweep=splitting_sweep,
    generator=Generator(("BlockScaledUniversal3x",), BLOCK_SCALED_KIND, _generated),
)
OPERATIONS = (
    BLOCK_SCALED_GEMM,
    replace(
        BLOCK_SCALED_GEMM,
        problem=SparseBlockScaledGemm,
        make=partial(_make, SPARSE_BLOCK_SCALED_KIND),
        oracle=product_oracle(sparse_peers),
        signature=None,
        generator=Generator(
            ("BlockScaledSparseUniversal3x",), SPARSE_BLOCK_SCALED_KIND, _generated
        ),
    ),
    replace(
        BLOCK_SCALED_GEMM,
        problem=BlockwiseGemm,
        keys=BlockwiseKeys,
        make=configure_blockwise,
        signature=None,
        generator=Generator(("BlockwiseUniversal3x",), BLOCKWISE, generated_blockwise),
    ),
)
