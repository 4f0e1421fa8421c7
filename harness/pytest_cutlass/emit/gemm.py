"""Dense GEMM kernels, and what sparse and block-scaled ones share with them."""

import ctypes
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit import indexed, streamk
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.library import GemmCall, Tensor
from pytest_cutlass.emit.mma import MmaKernel
from pytest_cutlass.emit.schedules import DENSE_SCHEDULES
from pytest_cutlass.emit.targets import DENSE_CORES, SIMT_CORE, TensorCores
from pytest_cutlass.numerics.formats import F32, TF32, Bytes, Format
from pytest_cutlass.numerics.storage import Indexed
from pytest_cutlass.oracle.gemm import LAYOUTS, Gemm
from pytest_cutlass.oracle.product import Inputs, Storage


class GemmKernel(MmaKernel[Gemm]):
    problem_type = Gemm
    cores: ClassVar[TensorCores] = {
        **DENSE_CORES,
        Target.SM80: {**DENSE_CORES[Target.SM80], F32: SIMT_CORE},
    }
    schedules = DENSE_SCHEDULES

    @classmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        # Only sm100 can transpose 8-bit operands, and no target narrower ones.
        k_major_only = a.bits < 8 or (a.bits == 8 and target is not Target.SM100)
        return tuple(each for each in LAYOUTS if each.startswith("tn") or not k_major_only)

    def validate(self, where: str) -> None:
        if self.split_k:  # the partial sums pass through d
            pick(f"{where} and split_k", "d", self.d, [self.contract.accumulator.format])
        if self._indexed_axes:  # an indexed line is contiguous, and d's are rows
            a, b = "t" if "a" in self.gather else "tn", "n" if "b" in self.gather else "tn"
            possible = [each + other + "t" for each in a for other in b]
            pick(f"{where} and an index", "layout", self.layout, possible)

    @property
    def _indexed_axes(self) -> dict[str, int]:
        return {name: 1 + (name == "b") for name in self.gather + "cd" * self.scatter}

    @property
    def transposed(self) -> bool:
        if self.is_2x:
            return self.layout[2] == "n"
        # wgmma reads tf32 only K-major, so CUTLASS swaps a K-major a with a b that is not.
        return self.target is Target.SM90 and self.a == TF32 and self.layout.startswith("tt")

    @property
    def plain_launcher(self) -> Launcher:
        """Without Stream-K."""
        if self._indexed_axes:
            return indexed.LAUNCHER
        if self.is_2x:
            return Launcher("Gemm2x<{}>", ("launchers/gemm/gemm_2x.cuh",))
        return Launcher("DenseGemm<{}>", ("launchers/gemm/gemm_3x.cuh",))

    @property
    def launcher(self) -> Launcher:
        plain = self.plain_launcher
        return streamk.around(plain, self.is_2x) if self.streamk else plain

    def why_unsupported(self, problem: Gemm, options: Options) -> str:
        if self.split_k and (not options.splits or (options.splits > 1 and problem.batch > 1)):
            return "serial split-K takes `splits` from 1, and only 1 with batches"
        if self._indexed_axes and options.period:
            return "a huge problem cannot have an index"
        return super().why_unsupported(problem, options) or (
            streamk.why_unsupported(self, problem.batch, options) if self.streamk else ""
        )

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.emit import emitter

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
        storage = problem.storage(self.contract, self.layout, self.alignments, options)
        if not self._indexed_axes:
            return storage
        larger = replace(problem, m=2 * problem.m + 1), replace(problem, n=2 * problem.n + 1)
        matrices = storage.matrices
        for name, axis in self._indexed_axes.items():
            among = larger[axis - 1].storage(self.contract, self.layout, self.alignments, options)
            matrices[name] = Indexed.among(among.matrices[name], axis, matrices[name].shape[axis])
        return Storage(matrices["a"], matrices["b"], matrices["c"], matrices["d"])

    def pack(self, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        return super().pack(storage, inputs) | indexed.index_buffers(storage)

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
            options.splits,
        )
        if self._indexed_axes:
            return indexed.IndexedCall.of(call, addresses)
        return streamk.StreamKCall.of(call, options) if self.streamk else call

    @property
    def _adapter_transposes(self) -> bool:
        return self.is_2x and self.sparsity == 1
