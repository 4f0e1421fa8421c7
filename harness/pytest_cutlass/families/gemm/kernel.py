"""Dense GEMM kernels, and the features that any GEMM kernel may have."""

import math
from dataclasses import replace
from typing import Any

from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.cases import TILE_ORDER, Options, Raster
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.emit import library
from pytest_cutlass.emit.configure import MmaKeys, MmaKind
from pytest_cutlass.emit.emitter import gemm_2x, gemm_3x
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.gemm.indexed import with_index
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.streamk.kernel import with_split_k, with_streamk
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.mma import Addresses, Launcher, MmaKernel, refuse, with_flags

DENSE = MmaKind(Gemm.operation, "dense")


class GemmLauncher(Launcher):
    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if not subject.mma.generated.has_batches and problem.batch > 1:
            return "the kernel's type has no batches"
        return super().why_unsupported(subject, problem, options)

    def storage(self, subject: MmaKernel, problem: Gemm, options: Options) -> Storage:
        mma = subject.mma
        return problem.storage(subject.contract, mma.layout, mma.alignments, options)

    def call(
        self, subject: MmaKernel, problem: Gemm, options: Options, addresses: Addresses
    ) -> Any:
        mma, m, n = subject.mma, problem.m, problem.n
        matrices = subject.storage(problem, options).matrices
        if mma.schedule.is_2x and mma.sparsity == 1 and not mma.transposed:
            # This adapter wants a column-major d, so we transpose too: d' = b' a'.
            matrices, m, n = {name: matrices[name].transposed() for name in "bacd"}, n, m
        return GemmCall(
            *map(library.Tensor.at, map(addresses.get, matrices), matrices.values()),
            *map(addresses.get, ("metadata", "scale_a", "scale_b")),
            *(problem.alpha, problem.beta),
            *(m, n, problem.k, problem.shapes.b[0]),
            mma.promotion_interval,
            options.splits,
            *(list(Raster).index(options.raster), options.swizzle),
        )


def dense_kernel(mma: Mma, detail: str = "") -> Kernel:
    if mma.schedule.is_2x:
        return mma.kernel("Gemm2x", "launchers/gemm/gemm_2x.cuh", _define_2x, detail)
    if not mma.schedule.mainloop:
        return mma.kernel("BareMma", "launchers/gemm/bare_mma.cuh", _define_bare, detail)
    return mma.kernel("DenseGemm", "launchers/gemm/gemm_3x.cuh", gemm_3x, detail)


def dense_subject(mma: Mma, keys: MmaKeys | None = None) -> MmaKernel:
    return with_features(gemm_subject(Gemm, mma, dense_kernel(mma)), keys)


def gemm_subject(problem: type[Problem], mma: Mma, kernel: Kernel) -> MmaKernel:
    """With no feature yet. Each tensor's alignment holds along its contiguous extent."""
    steps, tensors = dict.fromkeys("mnk", 1), ("mk", "kn", "mn", "mn")
    majors = mma.layout + mma.layout[2]
    for extents, major, alignment in zip(tensors, majors, mma.alignments, strict=True):
        contiguous = extents[major == "t"]
        steps[contiguous] = math.lcm(steps[contiguous], alignment)
    subject = MmaKernel.of(problem, mma, kernel, GemmLauncher(), MNK(**steps))
    if not mma.schedule.persistent:
        return subject
    # Under launch control, the grid has every tile. Only Stream-K then counts clusters.
    counts = mma.streamk or mma.architecture.instruction is not Instruction.TCGEN05
    clusters = ("max_active_clusters",) if counts and mma.cluster != (1, 1) else ()
    return replace(subject, scheduling=(*subject.scheduling, *TILE_ORDER, *clusters))


def with_features(subject: MmaKernel, keys: MmaKeys | None = None) -> MmaKernel:
    """In the order of their names in an id. A generator's kernel has no keys. Raises `BadInput`."""
    mma = subject.mma
    if keys:
        if not mma.schedule.is_2x or mma.streamk:
            refuse(mma, keys, "split_k", "gather", "scatter")
        if mma.sparsity > 1:
            refuse(mma, keys, "gather", "scatter")
        is_bytes = mma.contract.a.bits >= 8 and not mma.runtime_type
        if mma.sparsity == 1 or mma.schedule.is_2x or mma.streamk or not is_bytes:
            refuse(mma, keys, "compressor")
        if keys.split_k:
            subject = with_split_k(subject)
        if keys.gather or keys.scatter:
            subject = with_index(subject, keys.gather, keys.scatter)
        subject = with_flags(subject, keys.flags)
    return with_streamk(subject) if mma.streamk else subject


def _define_bare(mma: Mma) -> tuple[str, str]:
    shape = ", ".join(map(str, mma.core.shape))
    return "Kernel", f"struct Kernel : pytest_cutlass::DoubleMma<{shape}> {{}};"


def _define_2x(mma: Mma) -> tuple[str, str]:
    a, b, d = list(mma.layout)
    if d == "t":  # only a column-major output is emitted: see `GemmLauncher.call`
        a, b = ({"t": "n", "n": "t"}[each] for each in (b, a))
        mma = replace(mma, contract=replace(mma.contract, a=mma.contract.b, b=mma.contract.a))
    return gemm_2x(mma, "Universal", a + b + "n")
