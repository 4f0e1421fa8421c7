"""Matrices as TMA takes them: each row contiguous, and starting on a multiple of 16 bytes."""

from torch import Tensor

from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.emit import library

ALIGNMENT = 16  # bytes
_MOST_EXTENT = 2**30  # leaves 32-bit coordinates room to pass the last tile


def check_extents(*extents: int) -> None:
    if max(extents) > _MOST_EXTENT:
        raise ValueError(f"an extent of {max(extents):,} is past the limit of {_MOST_EXTENT:,}")


def aligned(matrix: Tensor) -> Tensor:
    """Return the matrix itself if TMA can read it, or else an aligned copy."""
    (rows, columns), (pitch, step) = matrix.shape, matrix.stride()
    starts = matrix.data_ptr() | pitch * matrix.element_size()
    if step == 1 and pitch >= columns and starts % ALIGNMENT == 0:
        return matrix
    wider = matrix.new_empty(rows, round_up(columns, ALIGNMENT // matrix.element_size()))
    return wider[:, :columns].copy_(matrix)


def pointer(matrix: Tensor) -> library.Tensor:
    """Describe the matrix to a kernel as a batch of one."""
    pitch, step = matrix.stride()
    return library.Tensor(matrix.data_ptr(), (0, pitch, step if matrix.shape[1] > 1 else 1))
