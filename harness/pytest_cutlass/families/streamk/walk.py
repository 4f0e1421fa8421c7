"""The work of each thread block, from CUTLASS's own scheduler. Mirrors `partition.cuh`."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.structures import fields
from pytest_cutlass.emit import library
from pytest_cutlass.numerics.summation import Cuts
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.subjects.mma import MmaKernel

_PIECE = "block batch row column first count writes slot lock awaited added"
_SIZES = "slot_bytes lock_bytes locks_offset workspace_bytes cleared_offset cleared_bytes own_slots"

Pieces = np.recarray[Any, Any]


class _Piece(ctypes.Structure):
    _fields_ = fields(int=_PIECE)


class _Answer(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        *fields(int64=_SIZES, void_p="pieces"),
        ("count", ctypes.c_int64),
    )


@dataclass(frozen=True, eq=False)
class Partition:
    grid: tuple[int, ...]
    pieces: Pieces
    """With the fields of `Piece`. Rows and columns are the problem's."""
    slot_bytes: int
    lock_bytes: int
    locks_offset: int
    workspace_bytes: int
    cleared_offset: int
    cleared_bytes: int
    own_slots: int

    @property
    def cuts(self) -> Cuts:
        cuts: dict[tuple[int, ...], list[int]] = {}
        later = self.pieces[self.pieces.first > 0][["batch", "row", "column", "first"]]
        for *tile, first in sorted(later.tolist()):
            cuts.setdefault(tuple(tile), []).append(first)
        return cuts


def walk(subject: MmaKernel, problem: Problem, options: Options, occupancy: int = 0) -> Partition:
    """With that many blocks an SM; 0 for as many as the GPU holds."""
    call = subject.call(problem, options, {})
    function = library.function(subject.binary, "partition", _Answer)
    with subject.context({}, options) as context:
        answer = function(ctypes.byref(call), ctypes.byref(context), occupancy)
    swapped = {"row": "column", "column": "row"} if subject.mma.transposed else {}
    dtype = np.dtype([(swapped.get(name, name), kind) for name, kind in _Piece._fields_])
    pieces = np.frombuffer(ctypes.string_at(answer.pieces, answer.count * dtype.itemsize), dtype)
    sizes = (getattr(answer, name) for name in _SIZES.split())
    return Partition(tuple(answer.grid), pieces.view(np.recarray), *sizes)
