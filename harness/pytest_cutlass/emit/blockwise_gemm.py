"""Hopper's fp8 GEMM kernels that apply f32 scales as they move each K tile's sum into fp32."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.mma import VECTOR_BITS
from pytest_cutlass.emit.options import configure
from pytest_cutlass.emit.scaled import ScaledKernel
from pytest_cutlass.emit.schedules import BLOCKWISE_SCHEDULES
from pytest_cutlass.emit.targets import HOPPER_FP8_CORES
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F32, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Scaling, Summation
from pytest_cutlass.oracle.blockscaled_gemm import BlockwiseGemm

_TMA_SCALES = 32
"""With that many along one side of a tile, and fewer along the other, TMA loads the former."""


@dataclass(frozen=True)
class BlockwiseGemmKernel(ScaledKernel):
    problem_type = BlockwiseGemm
    cores = HOPPER_FP8_CORES
    schedules = BLOCKWISE_SCHEDULES

    scale_block: MNK = MNK(0, 0, 0)
    """The rows of a, the columns of b, and the stretch of K that share a scale."""

    @classmethod
    def configure(cls, arch: Target, scale_block: MNK | None = None, **choices: Any) -> Self:
        """By default, a has a scale for each row and b one for each tile."""
        kernel = cast(Self, configure(cls, arch, **choices))
        tile, where = kernel.tile, f"blockwise_gemm with a {spell_extents(kernel.tile)} tile"
        wanted = scale_block or tile._replace(m=1)
        m, n = ([size for size in range(1, side + 1) if side % size == 0] for side in tile[:2])
        block = MNK(
            pick(where, "scale_block M", wanted.m, m),
            pick(where, "scale_block N", wanted.n, n),
            pick(where, "scale_block K", wanted.k, [tile.k]),
        )
        return replace(kernel, scale_block=block)

    def validate(self, where: str) -> None:
        pick(where, "fast_accum", self.fast_accum, [False])

    def scale_layout(self, tensor: str, format: Format, shape: tuple[int, ...]) -> Strided:
        return Strided.in_order(format, shape, row_major=False)

    @property
    def details(self) -> list[str | bool]:
        return [f"block{spell_extents(self.scale_block)}", *super().details]

    @cached_property
    def contract(self) -> Contract:
        m, n, k = self.scale_block
        a, b = (
            replace(format, scale=F32, scale_vector=k, scale_lines=lines)
            for format, lines in ((self.a, m), (self.b, n))
        )
        contract = super().contract
        return replace(contract, a=a, b=b, accumulator=replace(contract.accumulator, scalings=2))

    def summation(self, capability: int) -> Summation | None:
        whole, block = super().summation(capability), self.scale_block
        is_apart = block.m < self.tile.m and block.n < self.tile.n
        return whole and replace(whole, scaling=Scaling.APART if is_apart else Scaling.TOGETHER)

    @property
    def step(self) -> MNK:
        (m, n, k), block = super().step, self.scale_block
        many_m, many_n = (self.tile[axis] // block[axis] >= _TMA_SCALES for axis in (0, 1))
        aligned = VECTOR_BITS // F32.bits
        if many_m and not many_n:
            m = math.lcm(m, aligned * block.m)
        if many_n and not many_m:
            n = math.lcm(n, aligned * block.n)
        return MNK(m, n, k)

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.emit import emitter

        sizes = zip("MNK", self.scale_block, strict=True)
        scales = {f"ScaleFactor{axis}VecSize": size for axis, size in sizes}
        return emitter.gemm_3x(self, "BlockwiseUniversal3x", "TensorOp", **scales)
