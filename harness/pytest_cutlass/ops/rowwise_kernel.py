"""Hopper's fp8 GEMM kernels with the epilogue of `kernels/ops/rowwise/rowwise.cuh`."""

from functools import cache

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.configure import MmaKeys, MmaKind, configure
from pytest_cutlass.emit.emitter import element, gemm_3x
from pytest_cutlass.emit.kernel import Kernel, swapped
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.numerics.formats import Format

ROWWISE = MmaKind("rowwise_gemm", "rowwise")
OVERLAPPED = "overlapped"


def rowwise_kernel(mma: Mma) -> Kernel:
    return mma.kernel("rowwise::Gemm", "ops/rowwise/rowwise.cuh", _define)


def _define(mma: Mma) -> tuple[str, str]:
    """The emitter knows only CUTLASS's own parts: emit the plain kernel, and swap ours in."""
    name, text = gemm_3x(mma)
    tile = ", ".join(f"cute::Int<{side}>" for side in mma.tile)
    d, c = element(mma.contract.d), element(mma.contract.c)
    ours = f"pytest_cutlass::rowwise::Epilogue<cute::Shape<{tile}>, {d}, {c}>"
    swaps = {"cutlass::epilogue::fusion::LinearCombination<[^>]*>": ours}
    if mma.schedule.name == OVERLAPPED:
        swaps[f"({name}_mainloop),"] = r"pytest_cutlass::Overlapped<\1>,"
    return name, swapped(text, swaps.items())


@cache
def fastest(
    target: Target, a: Format, b: Format, d: Format, fast_accum: bool, is_large: bool
) -> tuple[Mma, Kernel]:
    """On an H100. A wider tile loads less, and pingpong hides the epilogue of a short K."""
    schedule, width = OVERLAPPED, 128
    if fast_accum:
        schedule, width = ("cooperative", 256) if is_large else ("pingpong", 128)
    tile = MNK(128, width, 128)
    keys = MmaKeys(
        target, a, b, d=d, tile=tile, cluster=(2, 1), schedule=schedule, fast_accum=fast_accum
    )
    return (mma := configure(ROWWISE, keys)), rowwise_kernel(mma)
