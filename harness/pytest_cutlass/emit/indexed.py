"""GEMM kernels that gather and scatter. Mirrors `indexed_2x.cuh`."""

import ctypes
from collections.abc import Mapping
from typing import Self

import numpy as np

from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import Indexed
from pytest_cutlass.oracle.product import Storage

LAUNCHER = Launcher("Indexed2x<{}>", ("launchers/gemm/indexed_2x.cuh",))


class IndexedCall(ctypes.Structure):
    mirrors = "IndexedCall"
    _fields_ = (
        ("base", GemmCall),
        *((name, ctypes.c_void_p) for name in ("gather_a", "gather_b", "scatter_d")),
    )

    @classmethod
    def of(cls, gemm: GemmCall, addresses: Mapping[str, int]) -> Self:
        """The adapter is given the transposed problem, in which b comes first."""
        return cls(gemm, *(addresses.get(f"index_{name}") for name in "bad"))


def index_buffers(storage: Storage) -> dict[str, Bytes]:
    """c shares d's. An empty one has an element, so that it has an address."""
    return {
        f"index_{name}": np.array(each.index if len(each.index) else [0], np.int32).view(np.uint8)
        for name, each in storage.matrices.items()
        if isinstance(each, Indexed) and name != "c"
    }
