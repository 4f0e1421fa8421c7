"""A built kernel as Python calls. Mirrors `kernels/entry.cuh`."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.toolchain.binary import Binary


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("strides", ctypes.c_int64 * 4))

    @classmethod
    def at(cls, address: int | None, storage: Strided) -> "Tensor":
        return cls(address, storage.strides)


class Context(ctypes.Structure):
    _fields_ = (
        ("workspace", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("sm_count", ctypes.c_int),
    )


class Traits(ctypes.Structure):
    _fields_ = (("stages", ctypes.c_int), ("shared_bytes", ctypes.c_int))


class Answer(ctypes.Structure):
    _fields_ = (
        ("message", ctypes.c_char_p),
        ("workspace_bytes", ctypes.c_int64),
    )

    @property
    def error(self) -> str:
        """Empty on success."""
        return str(self.message or b"", errors="replace")


def traits(binary: Binary) -> Traits:
    result: Traits = _function(binary, "traits", Traits)()
    return result


def query(binary: Binary, call: ctypes.Structure, context: Context) -> Answer:
    """`can_implement`, and if it accepts, `get_workspace_size`."""
    answer: Answer = _function(binary, "query", Answer)(ctypes.byref(call), ctypes.byref(context))
    return answer


def run(binary: Binary, call: ctypes.Structure, context: Context) -> Answer:
    """Returns once the kernel is queued."""
    answer: Answer = _function(binary, "run", Answer)(ctypes.byref(call), ctypes.byref(context))
    return answer


def _function(binary: Binary, name: str, result: type[ctypes.Structure]) -> Any:
    function = getattr(_load(binary.library), f"{binary.symbol}_{name}")
    function.restype = result
    return function


@cache
def _load(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))
