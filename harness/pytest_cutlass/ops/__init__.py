"""Format helpers for ordinary torch code, on CPU and CUDA tensors. The submodules are internal."""

from pytest_cutlass.ops.scaled import (
    Quantized,
    dequantize,
    quantize,
    swizzle_scales,
    unswizzle_scales,
)
from pytest_cutlass.ops.sparse import Compressed, compress, decompress, prune

__all__ = [
    "Compressed",
    "Quantized",
    "compress",
    "decompress",
    "dequantize",
    "prune",
    "quantize",
    "swizzle_scales",
    "unswizzle_scales",
]
