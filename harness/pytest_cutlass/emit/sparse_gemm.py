"""Sparse GEMM kernels. Our own compressor packs their operand, so that no two faults cancel."""

import math
from dataclasses import replace

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.gemm import GemmKernel
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.schedules import SPARSE_SCHEDULES
from pytest_cutlass.emit.targets import SPARSE_CORES
from pytest_cutlass.numerics.formats import TF32, Bytes, Format
from pytest_cutlass.numerics.sparsity import SPARSITY, SparseLayout
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.oracle.sparse_gemm import SparseGemm


class SparseGemmKernel(GemmKernel):
    problem_type = SparseGemm
    cores = SPARSE_CORES
    schedules = SPARSE_SCHEDULES

    @classmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        dense = super().layouts(target, a)
        if target is Target.SM80:
            return tuple(each for each in dense if each.endswith("t"))
        k_major_only = target is Target.SM90 and a == TF32
        return tuple(each for each in dense if each.startswith("tn") or not k_major_only)

    @property
    def sparse_layout(self) -> SparseLayout:
        return SparseLayout(self.a, self.target, self.tile.k, self.layout.startswith("t"))

    @property
    def plain_launcher(self) -> Launcher:
        name = "Compressing3x" if self.compressor else "Sparse2x" if self.is_2x else "Sparse3x"
        return Launcher(
            f"{name}<{{}}>", (f"launchers/sparse/{name[:-2].lower()}_{name[-2:]}.cuh",), ("locate",)
        )

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.emit import emitter

        if self.is_2x:
            return emitter.sparse_gemm_2x(self)
        return emitter.gemm_3x(self, "SparseUniversal3x", "SparseTensorOp")

    def why_unsupported(self, problem: Gemm, options: Options) -> str:
        if self.is_2x and problem.batch > 1:
            return "sm80's sparse kernel has no batches"
        return super().why_unsupported(problem, options)

    @property
    def step(self) -> MNK:
        (m, n, k), layout = super().step, self.sparse_layout
        if self.is_2x:  # it asks for b's alignment along both extents
            return MNK(layout.atom[0], math.lcm(n, self.alignment), self.tile.k)
        if layout.row_major:
            return MNK(m, n, math.lcm(k, self.operand_alignment(self.a) * SPARSITY))
        return MNK(m, n, math.lcm(k, layout.group if self.compressor else SPARSITY))

    def storage(self, problem: Gemm, options: Options) -> Storage:
        """The layout fixes the strides of the stored values."""
        storage, layout = super().storage(problem, options), self.sparse_layout
        if self.compressor:
            return storage
        shape = layout.stored_shape(problem.shapes.a)
        return replace(storage, a=Strided.in_order(self.a, shape, layout.row_major))

    def pack(self, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        from pytest_cutlass.numerics.compression import compressed_bytes

        if self.compressor:
            return super().pack(storage, inputs)
        a, metadata = compressed_bytes(self.a.codes(inputs.a.values), self.sparse_layout)
        return {"a": a, "metadata": metadata, **storage.encode_all_but_a(inputs)}
