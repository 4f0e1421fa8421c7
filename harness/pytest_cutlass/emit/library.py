"""A built kernel as Python calls. Mirrors `kernels/abi/`.

Each ctypes structure of the package has the name and the fields of a C++ type. A first field called
`base` stands for its base class. A test compares the two layouts.
"""

import ctypes
from functools import cache
from typing import Any, cast

import numpy as np

from pytest_cutlass.core.structures import fields
from pytest_cutlass.numerics.sparsity import Offsets
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.toolchain.binary import Binary


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("strides", ctypes.c_int64 * 4))

    @classmethod
    def at(cls, address: int | None, storage: Strided) -> "Tensor":
        return cls(address, storage.strides)


class GemmCall(ctypes.Structure):
    _fields_ = (
        *((name, Tensor) for name in "abcd"),
        *fields(void_p="metadata scale_a scale_b", double="alpha beta"),
        *fields(int="m n k batch promotion_interval slices raster swizzle"),
    )


class Choices(ctypes.Structure):
    _fields_ = (
        *fields(int="max_active_clusters"),
        *((name, ctypes.c_int * 2) for name in ("cluster", "fallback_cluster")),
        *fields(int="a b"),
    )


class Context(ctypes.Structure):
    _fields_ = (
        *fields(void_p="workspace stream", int="sm_count"),
        *fields(void_p="runtime"),
        ("choices", Choices),
    )


class Traits(ctypes.Structure):
    _fields_ = fields(int="stages shared_bytes")


class Answer(ctypes.Structure):
    _fields_ = fields(char_p="error", int64="workspace_bytes")

    @property
    def message(self) -> str:
        """Empty on success."""
        return str(self.error or b"", errors="replace")


def traits(binary: Binary) -> Traits:
    return cast(Traits, function(binary, "traits", Traits)())


def query(binary: Binary, call: ctypes.Structure, context: Context) -> Answer:
    """`can_implement`, and if it accepts, `get_workspace_size`."""
    return cast(Answer, function(binary, "query", Answer)(*map(ctypes.byref, (call, context))))


def run(binary: Binary, call: ctypes.Structure, context: Context) -> Answer:
    """Returns once the kernel is queued."""
    return cast(Answer, function(binary, "run", Answer)(ctypes.byref(call), ctypes.byref(context)))


def locate(binary: Binary, call: ctypes.Structure, groups: Offsets) -> Offsets:
    """Mirrors `sparse.cuh`: from [count, 3] places to [count, 2] offsets."""
    places = np.pad(groups, [(0, 0), (0, 2)]).astype(np.int64, order="C")
    function(binary, "locate", None)(ctypes.byref(call), places.ctypes, ctypes.c_int64(len(places)))
    return places[:, 3:]


def reference(binary: Binary, call: ctypes.Structure) -> None:
    """Mirrors `host_reference.cuh`. The call's buffers are in host memory."""
    function(binary, "reference", None)(ctypes.byref(call))


def function(binary: Binary, name: str, result: type[ctypes.Structure] | None) -> Any:
    return _load(str(binary.library), f"{binary.symbol}_{name}", result)


@cache
def _load(path: str, name: str, result: type[ctypes.Structure] | None) -> Any:
    found = getattr(ctypes.CDLL(path), name)
    found.restype = result
    return found
