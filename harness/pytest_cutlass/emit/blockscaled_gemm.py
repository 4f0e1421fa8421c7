"""Blackwell's block-scaled GEMM kernels, dense and sparse."""

import math
from dataclasses import replace
from functools import cached_property

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.scaled import ScaledKernel
from pytest_cutlass.emit.schedules import Schedule, block_scaled_schedules
from pytest_cutlass.emit.sparse_gemm import SparseGemmKernel
from pytest_cutlass.emit.targets import SCALED_CORES, SPARSE_SCALED_CORES, TensorCore
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BF16, F16, MXFP8_E4M3, NVFP4, Format
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.oracle.blockscaled_gemm import BlockScaledGemm, SparseBlockScaledGemm

_WIDENED_ALIGNMENT = 128
"""In elements, where TMA widens each to a byte."""


class BlockScaledGemmKernel(ScaledKernel):
    problem_type = BlockScaledGemm
    cores = SCALED_CORES

    @classmethod
    def core_for(cls, target: Target, a: Format, b: Format) -> TensorCore:
        """Two FP4 operands have instructions of their own, and all other pairs share one."""
        return cls.cores[target][a if a == b else MXFP8_E4M3]

    @classmethod
    def schedules_for(cls, target: Target, a: Format, b: Format) -> tuple[Schedule, ...]:
        is_sparse = cls.problem_type.sparsity > 1
        return block_scaled_schedules(target, cls.core_for(target, a, b).kind, a.bits, is_sparse)

    @classmethod
    def widest_alignment(cls, target: Target, format: Format, other: Format) -> int:
        is_widened = format.bits < 8 and cls.core_for(target, format, other).kind == "mxf8f6f4"
        return _WIDENED_ALIGNMENT if is_widened else super().widest_alignment(target, format, other)

    def validate(self, where: str) -> None:
        if self.d.scale:
            pick(f"{where} and a {self.d} output", "layout", self.layout, ["tnt"])
            pick(f"{where} and a {self.d} output", "epilogue", self.epilogue, ["tma"])

    @property
    def core(self) -> TensorCore:
        return self.core_for(self.target, self.a, self.b)

    @cached_property
    def contract(self) -> Contract:
        a, b, d = (
            replace(each, scale_vector=each.scale_vector * self.sparsity)
            for each in (self.a, self.b, self.d)
        )
        return replace(super().contract, a=a, b=b, d=d)

    def scale_layout(self, tensor: str, format: Format, shape: tuple[int, ...]) -> Interleaved:
        return Interleaved(format, shape)

    def operand_alignment(self, format: Format) -> int:
        return self.widest_alignment(self.target, format, self.b if format == self.a else self.a)

    @property
    def needed_stage_bytes(self) -> int:
        m, n, k = self.tile
        bits = 8 if self.core.kind == "mxf8f6f4" else 4
        elements = (m // self.sparsity + n) * k * bits // 8
        return (elements + (m + n) * k // self.contract.a.scale_vector) // self.schedule.sms

    @property
    def step(self) -> MNK:
        step = super().step
        return step._replace(n=math.lcm(step.n, self.contract.d.scale_vector or 1))

    @property
    def launcher(self) -> Launcher:
        launcher = super().launcher
        if self.target is Target.SM120 and self.a != self.b:
            return launcher._replace(
                files=("launchers/blockscaled/algorithms_first.cuh", *launcher.files)
            )
        return launcher

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.emit import emitter

        return emitter.block_scaled_gemm(self)


class SparseBlockScaledGemmKernel(BlockScaledGemmKernel, SparseGemmKernel):
    problem_type = SparseBlockScaledGemm
    cores = SPARSE_SCALED_CORES

    def validate(self, where: str) -> None:
        super().validate(where)
        pick(where, "compressor", self.compressor, [False])
        if self.a.is_paired:  # beside another type, FP4 is not sparse in pairs
            pick(where, "b", self.b, [self.a])
        if self.d.scale:  # otherwise CUTLASS's epilogue tile is narrower than a block of d
            pick(where, "d", self.d, [NVFP4])
            pick(f"{where} and a {self.d} output", "c", self.c, [F16, BF16])
