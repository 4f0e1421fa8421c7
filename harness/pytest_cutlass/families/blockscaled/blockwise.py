"""Hopper's fp8 GEMM kernels that apply f32 scales as they move each K tile's sum into fp32."""

from dataclasses import replace
from functools import partial
from typing import Any

from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.emit.configure import MmaKeys, Tile, configure
from pytest_cutlass.emit.emitter import gemm_3x
from pytest_cutlass.emit.mma import VECTOR_BITS, Mma
from pytest_cutlass.families.blockscaled.problem import BlockwiseGemm
from pytest_cutlass.families.blockscaled.scales import ScaledKind, with_float_scales, with_scales
from pytest_cutlass.families.gemm.kernel import dense_kernel, gemm_subject, with_features
from pytest_cutlass.families.operation import Generator
from pytest_cutlass.numerics.formats import F32, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Scaling
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.subjects.mma import MmaKernel, refuse

BLOCKWISE = ScaledKind(BlockwiseGemm.operation, "blockwise")
_SIZES = [f"ScaleFactor{axis}VecSize" for axis in "MNK"]  # as the emitter names a block's
_TMA_SCALES = 32
"""With that many along one side of a tile, and fewer along the other, TMA loads the former."""


class BlockwiseKeys(MmaKeys, frozen=True):
    scale_block: Tile | None = None
    """The rows of a, the columns of b, and the stretch of K that share a scale."""


def configure_blockwise(keys: BlockwiseKeys) -> MmaKernel:
    """By default, a has a scale for each row and b one for each tile. Raises `BadInput`."""
    mma = configure(BLOCKWISE, keys)
    refuse(mma, keys, "fast_accum")
    tile, where = mma.tile, f"blockwise_gemm with a {spell_extents(mma.tile)} tile"
    wanted = keys.scale_block or tile._replace(m=1)
    m, n = ([size for size in range(1, side + 1) if side % size == 0] for side in tile[:2])
    block = MNK(
        pick(where, "scale_block M", wanted.m, m),
        pick(where, "scale_block N", wanted.n, n),
        pick(where, "scale_block K", wanted.k, [tile.k]),
    )
    return _subject(mma, block, keys)


def _generated(mma: Mma, operation: Any) -> MmaKernel:
    return _subject(mma, MNK(*(getattr(operation, name) for name in _SIZES)))


GENERATOR = Generator(("BlockwiseUniversal3x",), BLOCKWISE, _generated)


def _subject(mma: Mma, block: MNK, keys: MmaKeys | None = None) -> MmaKernel:
    sizes: dict[str, Any] = dict(zip(_SIZES, block, strict=True))
    kernel = dense_kernel(mma, f"block{spell_extents(block)}")
    kernel = replace(kernel, define=partial(gemm_3x, mma, "BlockwiseUniversal3x", **sizes))
    subject = with_features(gemm_subject(BlockwiseGemm, mma, kernel), keys)
    is_apart = block.m < mma.tile.m and block.n < mma.tile.n
    subject = with_float_scales(subject, block, Scaling.APART if is_apart else Scaling.TOGETHER)
    many_m, many_n = (mma.tile[axis] // block[axis] >= _TMA_SCALES for axis in (0, 1))
    aligned = VECTOR_BITS // F32.bits
    m = aligned * block.m if many_m and not many_n else 1
    n = aligned * block.n if many_n and not many_m else 1
    return with_scales(subject, subject.contract, MNK(m, n, 1), _column_major)


def _column_major(format: Format, shape: Shape) -> Strided:
    return Strided.in_order(format, shape, row_major=False)
