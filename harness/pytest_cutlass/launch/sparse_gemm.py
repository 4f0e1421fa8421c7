"""2:4 sparse GEMM kernels. Our own compressor packs their operands."""

from dataclasses import replace

from pytest_cutlass.launch.gemm import GemmKernel
from pytest_cutlass.launch.schedules import COOPERATIVE, PINGPONG, WARPSPECIALIZED
from pytest_cutlass.launch.targets import HOPPER_16, TensorCore
from pytest_cutlass.numerics import sparsity
from pytest_cutlass.numerics.formats import BF16, F16, Bytes, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.problem import Inputs, Operand, Storage
from pytest_cutlass.operations.sparse_gemm import SparseGemm
from pytest_cutlass.records import Options
from pytest_cutlass.terms import Target


class SparseGemmKernel(GemmKernel):
    problem_type = SparseGemm
    cores = {
        Target.SM90: {
            F16: TensorCore("HGMMA.SP.64x*x32.F32", HOPPER_16),
            BF16: TensorCore("HGMMA.SP.64x*x32.F32.BF16", HOPPER_16),
        }
    }
    schedules = {
        Target.SM90: tuple(
            replace(each, tile_k_bits=(1024, 2048))
            for each in (COOPERATIVE, PINGPONG, WARPSPECIALIZED)
        )
    }

    @classmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        return tuple(each for each in super().layouts(target, a) if each.startswith("t"))

    @property
    def launcher(self) -> tuple[str, str]:
        return "gemm_3x.cuh", "SparseGemm"

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.launch import emitter

        return emitter.gemm_3x(self, "SparseUniversal3x", "SparseTensorOp")

    @property
    def alignments(self) -> tuple[int, int, int, int]:
        a, b, c, d = super().alignments
        return a * sparsity.GROUP // sparsity.KEPT, b, c, d

    @property
    def stage_bytes(self) -> int:
        m, n, k = self.tile
        return (m * self.a.bits * sparsity.KEPT // sparsity.GROUP + n * self.b.bits) * k // 8

    def summation(self, capability: int) -> Summation | None:
        """A block counts stored products. Zeros change no sum, so it spans twice as much of K."""
        dense = super().summation(capability)
        factor = sparsity.GROUP // sparsity.KEPT
        return dense and replace(dense, unit=replace(dense.unit, block=dense.unit.block * factor))

    def storage(self, problem: Gemm, options: Options) -> Storage:
        """CUTLASS fixes the compressed operand's strides, so it is never padded."""
        a = Strided.row_major(self.a, (problem.batch, problem.m, problem.depth.length))
        return super().storage(problem, options)._replace(a=a)

    def pack(self, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        values, nibbles = sparsity.compress(inputs.a.values)
        buffers = super().pack(storage, replace(inputs, a=Operand(values)))
        return buffers | {"metadata": sparsity.sm90_metadata(nibbles, self.tile.k)}
