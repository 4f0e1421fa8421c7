"""A built kernel as Python calls. Mirrors `kernels/abi/`.

Each ctypes structure of the package names the C++ type that it `mirrors`, and has that type's
fields. A first field called `base` stands for its base class. A test compares the two layouts.
"""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pytest_cutlass.numerics.sparsity import Offsets
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.toolchain.binary import Binary


class Tensor(ctypes.Structure):
    mirrors = "Tensor"
    _fields_ = (("data", ctypes.c_void_p), ("strides", ctypes.c_int64 * 4))

    @classmethod
    def at(cls, address: int | None, storage: Strided) -> "Tensor":
        return cls(address, storage.strides)


class GemmCall(ctypes.Structure):
    mirrors = "GemmCall"
    _fields_ = (
        *((name, Tensor) for name in ("a", "b", "c", "d")),
        *((name, ctypes.c_void_p) for name in ("metadata", "scale_a", "scale_b")),
        *((name, ctypes.c_double) for name in ("alpha", "beta")),
        *((name, ctypes.c_int) for name in ("m", "n", "k", "batch", "promotion_interval")),
        ("slices", ctypes.c_int),
    )


class Context(ctypes.Structure):
    mirrors = "Context"
    _fields_ = (
        ("workspace", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("sm_count", ctypes.c_int),
    )


class Traits(ctypes.Structure):
    mirrors = "Traits"
    _fields_ = (("stages", ctypes.c_int), ("shared_bytes", ctypes.c_int))


class Answer(ctypes.Structure):
    mirrors = "Answer"
    _fields_ = (
        ("error", ctypes.c_char_p),
        ("workspace_bytes", ctypes.c_int64),
    )

    @property
    def message(self) -> str:
        """Empty on success."""
        return str(self.error or b"", errors="replace")


def traits(binary: Binary) -> Traits:
    result: Traits = function(binary, "traits", Traits)()
    return result


def query(binary: Binary, call: ctypes.Structure, context: Context) -> Answer:
    """`can_implement`, and if it accepts, `get_workspace_size`."""
    answer: Answer = function(binary, "query", Answer)(ctypes.byref(call), ctypes.byref(context))
    return answer


def run(binary: Binary, call: ctypes.Structure, context: Context) -> Answer:
    """Returns once the kernel is queued."""
    answer: Answer = function(binary, "run", Answer)(ctypes.byref(call), ctypes.byref(context))
    return answer


def locate(binary: Binary, call: ctypes.Structure, groups: Offsets) -> Offsets:
    """Mirrors `sparse.cuh`: from [count, 3] places to [count, 2] offsets."""
    places = np.pad(groups, [(0, 0), (0, 2)]).astype(np.int64, order="C")
    function(binary, "locate", None)(ctypes.byref(call), places.ctypes, ctypes.c_int64(len(places)))
    return places[:, 3:]


def reference(binary: Binary, call: ctypes.Structure) -> None:
    """Mirrors `host_reference.cuh`. The call's buffers are in host memory."""
    function(binary, "reference", None)(ctypes.byref(call))


def function(binary: Binary, name: str, result: type[ctypes.Structure] | None) -> Any:
    found = getattr(_load(binary.library), f"{binary.symbol}_{name}")
    found.restype = result
    return found


@cache
def _load(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))
