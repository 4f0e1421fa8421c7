"""Sparse GEMM kernels. Our own compressor packs their operand, so that no two faults cancel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_cutlass.arch.record import Architecture, Instruction
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Family
from pytest_cutlass.emit.configure import MmaKind
from pytest_cutlass.emit.emitter import gemm_2x, gemm_3x
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.gemm.kernel import gemm_subject
from pytest_cutlass.families.sparse.problem import SparseGemm
from pytest_cutlass.numerics.compression import compressed_bytes
from pytest_cutlass.numerics.formats import TF32, Bytes, Format
from pytest_cutlass.numerics.sparsity import SPARSITY, SparseLayout
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.subjects.mma import MmaKernel, Wrapper


class SparseKind(MmaKind):
    def layouts(self, architecture: Architecture, a: Format) -> Sequence[str]:
        dense = super().layouts(architecture, a)
        if not architecture.has_tma:
            return [each for each in dense if each.endswith("t")]
        is_tf32_wgmma = architecture.instruction is Instruction.WGMMA and a == TF32
        return dense[:2] if is_tf32_wgmma or a.bits < 8 or a.scale else dense


SPARSE = SparseKind(SparseGemm.operation, "sparse", sparsity=SPARSITY)


def sparse_subject(
    problem: type[Problem], mma: Mma, compressor: bool = False, is_universal: bool = False
) -> MmaKernel:
    """With `compressor`, CUTLASS's own packs a, in the same launch."""
    name = "Compressing3x" if compressor else "Sparse2x" if mma.schedule.is_2x else "Sparse3x"
    kernel = mma.kernel(name, f"launchers/sparse/{name[:-2].lower()}_{name[-2:]}.cuh", _define)
    dense = gemm_subject(problem, mma, replace(kernel, queries=("locate",)))
    style = mma.architecture.metadata
    assert style is not None
    layout = SparseLayout(mma.contract.a, style, mma.tile.k, mma.layout.startswith("t"))
    m, n, k = dense.tiling.step
    if mma.schedule.is_2x:
        more = 1 if is_universal else mma.alignment  # which `SparseGemm` asks of every extent
        m, n, k = math.lcm(m, layout.atom[0], more), math.lcm(n, more), mma.tile.k
    elif layout.row_major:
        k = math.lcm(k, mma.alignment * SPARSITY)
    else:
        k = math.lcm(k, layout.group if compressor else SPARSITY)
    subject = replace(dense, tiling=replace(dense.tiling, step=MNK(m, n, k)), sparse_layout=layout)
    if compressor:
        return subject.extended("compressor", families=(*subject.families, Family.COMPRESS))
    return replace(subject, launcher=_Compressed(subject.launcher, layout))


@dataclass(frozen=True)
class _Compressed(Wrapper):
    layout: SparseLayout

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if subject.mma.schedule.is_2x and problem.batch > 1:
            return f"{subject.target}'s sparse kernel has no batches"
        return self.inner.why_unsupported(subject, problem, options)

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        """The layout fixes the strides of the stored values."""
        shape = self.layout.stored_shape(problem.shapes.a)
        a = Strided.in_order(self.layout.format, shape, self.layout.row_major)
        return replace(self.inner.storage(subject, problem, options), a=a)

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        a, metadata = compressed_bytes(self.layout.format.codes(inputs.a.values), self.layout)
        return {"a": a, "metadata": metadata, **storage.encode_all_but_a(inputs)}


def _define(mma: Mma) -> tuple[str, str]:
    if mma.schedule.is_2x:
        return gemm_2x(mma, "Sparse", mma.layout)
    return gemm_3x(mma, "SparseUniversal3x", "SparseTensorOp")
