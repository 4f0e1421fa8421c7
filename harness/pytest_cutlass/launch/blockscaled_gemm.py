"""Block-scaled GEMM kernels."""

from dataclasses import replace

from pytest_cutlass.launch.gemm import GemmKernel
from pytest_cutlass.launch.kernel import Launcher
from pytest_cutlass.launch.schedules import tcgen05
from pytest_cutlass.launch.targets import BLACKWELL_4, TensorCore
from pytest_cutlass.numerics import scaling
from pytest_cutlass.numerics.formats import NVFP4, Bytes
from pytest_cutlass.operations.blockscaled_gemm import BlockScaledGemm
from pytest_cutlass.operations.product import Inputs, Storage
from pytest_cutlass.terms import Target


class BlockScaledGemmKernel(GemmKernel):
    problem_type = BlockScaledGemm
    cores = {Target.SM100: {NVFP4: TensorCore("UTCOMMA.4X", BLACKWELL_4)}}
    schedules = {
        Target.SM100: tuple(
            replace(
                tcgen05(sms, (128 * sms,), "Nvf4"), tile_n=(64, 128, 192, 256), tile_k_bits=(1024,)
            )
            for sms in (1, 2)
        )
    }

    @property
    def plain_launcher(self) -> Launcher:
        return Launcher("BlockScaledGemm<{}>", ("gemm_3x.cuh",))

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.launch import emitter

        return emitter.gemm_3x(self, "BlockScaledUniversal3x", "BlockScaledTensorOp")

    def pack(self, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        assert inputs.a.scales and inputs.b.scales and self.a.scale  # noqa: PT018
        return super().pack(storage, inputs) | {
            "scale_a": scaling.swizzle(inputs.a.scales.values, self.a.scale),
            "scale_b": scaling.swizzle(inputs.b.scales.values, self.a.scale),
        }
