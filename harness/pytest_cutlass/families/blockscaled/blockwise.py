"""fp8 GEMM kernels that apply f32 scales as they move each K tile's sum into fp32."""

from dataclasses import replace
from functools import partial
from typing import Any

from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.emit.configure import MmaKeys, MmaKind, Tile, configure
from pytest_cutlass.emit.emitter import gemm_3x
from pytest_cutlass.emit.mma import VECTOR_BITS, Mma
from pytest_cutlass.families.blockscaled.problem import BlockwiseGemm
from pytest_cutlass.families.blockscaled.scales import with_float_scales, with_scales
from pytest_cutlass.families.gemm.kernel import dense_kernel, gemm_subject, with_features
from pytest_cutlass.families.operation import Generator
from pytest_cutlass.numerics.formats import F32, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Scaling
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.subjects.mma import MmaKernel, refuse

BLOCKWISE = MmaKind(BlockwiseGemm.operation, "blockwise")
_SIZES = [f"ScaleFactor{axis}VecSize" for axis in "MNK"]  # as the emitter names a block's
_WARP = 32


class BlockwiseKeys(MmaKeys, frozen=True):
    scale_block: Tile | None = None
    """The rows of a, the columns of b, and the stretch of K that share a scale."""


def configure_blockwise(keys: BlockwiseKeys) -> MmaKernel:
    """By default, a has a scale for each row and b one for each tile. Raises `BadInput`."""
    mma = configure(BLOCKWISE, keys)
    refuse(mma, keys, "fast_accum")
    tile, where = mma.tile, f"blockwise_gemm with a {spell_extents(mma.tile)} tile"
    wanted = keys.scale_block or tile._replace(m=1)
    sides = mma.block_tile[:2]
    m, n = ([size for size in range(1, side + 1) if side % size == 0] for side in sides)
    block = MNK(
        pick(where, "scale_block M", wanted.m, m),
        pick(where, "scale_block N", wanted.n, n),
        pick(where, "scale_block K", wanted.k, [tile.k]),
    )
    return blockwise_subject(mma, block, keys)


def _generated(mma: Mma, operation: Any) -> MmaKernel:
    return blockwise_subject(mma, MNK(*(getattr(operation, name) for name in _SIZES)))


GENERATOR = Generator(("BlockwiseUniversal3x",), BLOCKWISE, _generated)


def blockwise_subject(
    mma: Mma, block: MNK, keys: MmaKeys | None = None, k_major: str = ""
) -> MmaKernel:
    """`k_major` names the operands whose scales are contiguous along K."""
    sizes: dict[str, Any] = dict(zip(_SIZES, block, strict=True))
    # From 4.3.0, Hopper takes 256 rows in halves, and a half's only scale then joins b's first.
    is_halved = mma.tile.m == 256 and mma.architecture.instruction is Instruction.WGMMA
    if is_halved and block.m == 128 and block.n < mma.tile.n:
        mma = replace(mma, generated=replace(mma.generated, is_modelled=False))
    kernel = dense_kernel(mma, f"block{spell_extents(block)}")
    kernel = replace(kernel, define=partial(gemm_3x, mma, "BlockwiseUniversal3x", **sizes))
    subject = with_features(gemm_subject(BlockwiseGemm, mma, kernel), keys)
    sums = subject.contract.accumulator
    contract = replace(subject.contract, accumulator=replace(sums, chain=block.k // sums.block))
    subject = with_float_scales(replace(subject, contract=contract), block, _scaling(mma, block))
    step = _steps(mma, block, k_major)
    return with_scales(subject, subject.contract, step, partial(_lay_out, k_major))


def _scaling(mma: Mma, block: MNK) -> Scaling:
    is_apart = block.m < mma.tile.m and block.n < mma.tile.n
    is_tcgen05 = mma.architecture.instruction is Instruction.TCGEN05
    return Scaling.APART if is_apart and not is_tcgen05 else Scaling.TOGETHER


def _steps(mma: Mma, block: MNK, k_major: str) -> MNK:
    """What the extents must be multiples of, for the way in which the kernel loads its scales."""
    if mma.architecture.instruction is Instruction.MMA_SYNC:
        return block
    counts = [side // size for side, size in zip(mma.block_tile[:2], block, strict=False)]
    widest = VECTOR_BITS // F32.bits
    if mma.architecture.instruction is Instruction.TCGEN05:  # one warp copies each side's at once
        m, n = (min(count // _WARP, widest) for count in counts)
    else:  # TMA loads those of one side, if only that side has a warp's worth
        m, n = (widest * (x >= _WARP > y) for x, y in (counts, counts[::-1]))
    sides = zip("ab", (m, n), block, strict=False)
    m, n = (count * size if count > 1 and name not in k_major else 1 for name, count, size in sides)
    return MNK(m, n, 1)


def _lay_out(k_major: str, name: str, format: Format, shape: Shape) -> Strided:
    return Strided.in_order(format, shape, row_major=name in k_major)
