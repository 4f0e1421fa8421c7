"""What `pytest_cutlass.ops` offers."""

from pytest_cutlass.ops.fused import fused_matmul
from pytest_cutlass.ops.managed import managed_empty, prefetch_tiles
from pytest_cutlass.ops.prefetch_plan import prefetch_ranges, split_tiles
from pytest_cutlass.ops.rowwise import scaled_matmul
from pytest_cutlass.ops.scaled import (
    Quantized,
    dequantize,
    quantize,
    swizzle_scales,
    unswizzle_scales,
)
from pytest_cutlass.ops.sparse import Compressed, compress, decompress, prune
from pytest_cutlass.ops.voxel.grid import VoxelGrid
from pytest_cutlass.ops.voxel.plan import ConvolutionPlan

__all__ = [
    "Compressed",
    "ConvolutionPlan",
    "Quantized",
    "VoxelGrid",
    "compress",
    "decompress",
    "dequantize",
    "fused_matmul",
    "managed_empty",
    "prefetch_ranges",
    "prefetch_tiles",
    "prune",
    "quantize",
    "scaled_matmul",
    "split_tiles",
    "swizzle_scales",
    "unswizzle_scales",
]
