"""Format helpers for ordinary torch code, on CPU and CUDA tensors. The submodules are internal."""

from pytest_cutlass.ops.sparse import Compressed, compress, decompress, prune

__all__ = ["Compressed", "compress", "decompress", "prune"]
