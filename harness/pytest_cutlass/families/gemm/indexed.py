"""GEMM kernels that gather the lines of their operands, or scatter the rows of c and d."""

import ctypes
import json
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.structures import fields
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.storage import Indexed
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.subjects.mma import Addresses, MmaKernel, Wrapper


class IndexedCall(ctypes.Structure):
    _fields_ = (("base", GemmCall), *fields(void_p="gather_a gather_b scatter_d"))


def with_index(subject: MmaKernel, gather: str, scatter: bool) -> MmaKernel:
    """`gather` names those of a and b that are read through an index. Raises `BadInput`."""
    mma, kernel = subject.mma, subject.kernel
    gather = pick(str(mma), "gather", gather, ["", "a", "b", "ab"])
    # An indexed line is contiguous, and d's are rows.
    a, b = "t" if "a" in gather else "tn", "n" if "b" in gather else "tn"
    pick(f"{mma} and an index", "layout", mma.layout, [f"{x}{y}t" for x in a for y in b])
    flags = map(json.dumps, ["a" in gather, "b" in gather, scatter])
    more = ", ".join(["cutlass::gemm::SharedMemoryClearOption::kNone", *flags])
    kernel = replace(
        kernel,
        launcher=kernel.launcher.replace("Gemm2x", "Indexed2x"),
        files=("launchers/gemm/indexed_2x.cuh",),
        swaps=((">::GemmKernel", f"  , {more}\n>::GemmKernel"),),
    )
    name = "-".join(filter(None, [gather and f"gather{gather}", "scatter" if scatter else ""]))
    launcher = _Index(subject.launcher, f"{gather}cd" if scatter else gather)
    return subject.extended(name, kernel, launcher=launcher)


@dataclass(frozen=True)
class _Index(Wrapper):
    tensors: str
    """Those that have one."""

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if options.period:
            return "a huge problem cannot have an index"
        return self.inner.why_unsupported(subject, problem, options)

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        matrices = self.inner.storage(subject, problem, options).matrices
        for name in self.tensors:
            axis, extent = (2, "n") if name == "b" else (1, "m")
            larger = replace(problem, **{extent: 2 * getattr(problem, extent) + 1})
            among = self.inner.storage(subject, larger, options).matrices[name]
            matrices[name] = Indexed.among(among, axis, matrices[name].shape[axis])
        return Storage(matrices["a"], matrices["b"], matrices["c"], matrices["d"])

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        """c shares d's index. An empty one has an element, so that it has an address."""
        buffers = self.inner.pack(subject, storage, inputs)
        for name in self.tensors.replace("c", ""):
            index = cast(Indexed, storage.matrices[name]).index
            words = np.array(index if len(index) else [0], np.int32)
            buffers[f"index_{name}"] = words.view(np.uint8)
        return buffers

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        """The adapter is given the transposed problem, in which b comes first."""
        gemm = self.inner.call(subject, problem, options, addresses)
        return IndexedCall(gemm, *(addresses.get(f"index_{name}") for name in "bad"))
