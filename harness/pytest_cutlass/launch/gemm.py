"""Dense GEMM kernels, and what sparse and block-scaled ones share with them."""

import ctypes
import math
from collections.abc import Mapping

from pytest_cutlass.launch import streamk
from pytest_cutlass.launch.kernel import Launcher
from pytest_cutlass.launch.library import GemmCall, Tensor
from pytest_cutlass.launch.mma import MmaKernel
from pytest_cutlass.launch.schedules import DENSE_SCHEDULES
from pytest_cutlass.launch.targets import DENSE_CORES
from pytest_cutlass.numerics.formats import TF32, Format
from pytest_cutlass.operations.gemm import LAYOUTS, Gemm
from pytest_cutlass.operations.problem import MNK
from pytest_cutlass.operations.product import Storage
from pytest_cutlass.records import Options
from pytest_cutlass.terms import Target


class GemmKernel(MmaKernel[Gemm]):
    problem_type = Gemm
    cores = DENSE_CORES
    schedules = DENSE_SCHEDULES

    @classmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        # Only sm100 can transpose 8-bit operands, and no target narrower ones.
        k_major_only = a.bits < 8 or (a.bits == 8 and target is not Target.SM100)
        return tuple(each for each in LAYOUTS if each.startswith("tn") or not k_major_only)

    @property
    def transposed(self) -> bool:
        if self.is_2x:
            return self.layout[2] == "n"
        # wgmma reads tf32 only K-major, so CUTLASS swaps a K-major a with a b that is not.
        return self.target is Target.SM90 and self.a == TF32 and self.layout.startswith("tt")

    @property
    def plain_launcher(self) -> Launcher:
        """Without Stream-K."""
        if self.is_2x:
            return Launcher("Gemm2x<{}>", ("gemm_2x.cuh",))
        return Launcher("DenseGemm<{}>", ("gemm_3x.cuh",))

    @property
    def launcher(self) -> Launcher:
        plain = self.plain_launcher
        return streamk.around(plain, self.is_2x) if self.streamk else plain

    def objection(self, problem: Gemm, options: Options) -> str:
        return streamk.objection(self, problem.batch, options) if self.streamk else ""

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.launch import emitter

        if self.is_2x:
            return emitter.gemm_2x(self)
        return emitter.gemm_3x(self, "Universal3x", "TensorOp")

    @property
    def alignments(self) -> tuple[int, int, int, int]:
        """Of a, b, c and d, in elements."""
        c, d = map(self.output_alignment, (self.c, self.d))
        return self.operand_alignment(self.a), self.operand_alignment(self.b), c, d

    @property
    def step(self) -> MNK:
        steps = dict.fromkeys("mnk", 1)
        layouts = self.layout + self.layout[2]
        for extents, layout, alignment in zip(
            ("mk", "kn", "mn", "mn"), layouts, self.alignments, strict=True
        ):
            contiguous = extents[layout == "t"]
            steps[contiguous] = math.lcm(steps[contiguous], alignment)
        return MNK(**steps)

    def storage(self, problem: Gemm, options: Options) -> Storage:
        return problem.storage(self.contract, self.layout, self.alignments, options)

    def call(
        self, problem: Gemm, options: Options, addresses: Mapping[str, int]
    ) -> ctypes.Structure:
        matrices, m, n = self.storage(problem, options).matrices, problem.m, problem.n
        if self._adapter_transposes and not self.transposed:
            # It wants a column-major d, so this transposes too: d' = b' a'.
            matrices, m, n = {name: matrices[name].transposed() for name in "bacd"}, n, m
        call = GemmCall(
            *map(Tensor.at, map(addresses.get, matrices), matrices.values()),
            *map(addresses.get, ("metadata", "scale_a", "scale_b")),
            problem.alpha,
            problem.beta,
            m,
            n,
            problem.k,
            problem.batch,
            self.promotion_interval,
        )
        return streamk.StreamKCall.of(call, options) if self.streamk else call

    @property
    def _adapter_transposes(self) -> bool:
        return self.is_2x and self.sparsity == 1
