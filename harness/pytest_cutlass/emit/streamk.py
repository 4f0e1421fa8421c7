"""Stream-K's run-time options as a launcher takes them. Mirrors `streamk.cuh`."""

import ctypes
import math
from typing import Self

from pytest_cutlass.core.cases import Decomposition, Options, Raster, Reduction
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.emit.mma import AnyMma

_NUMBERS = "decomposition", "raster", "splits", "swizzle", "deterministic", "sm_count"


class StreamKCall(ctypes.Structure):
    mirrors = "StreamKCall"
    _fields_ = (("base", GemmCall), *((name, ctypes.c_int) for name in _NUMBERS))

    @classmethod
    def of(cls, gemm: GemmCall, options: Options) -> Self:
        return cls(
            gemm,
            list(Decomposition).index(options.decomposition),
            list(Raster).index(options.raster),
            options.splits,
            options.swizzle,
            options.reduction is Reduction.DETERMINISTIC,
            options.sm_count,
        )


def around(plain: Launcher, is_2x: bool) -> Launcher:
    api, template = "2x" if is_2x else "3x", plain.template.removesuffix("<{}>")
    return Launcher(
        f"StreamK{api}<pytest_cutlass::{template}, {{}}>",
        (
            *plain.files,
            f"launchers/streamk/streamk_{api}.cuh",
            "launchers/streamk/scheduler_walk.cpp",
        ),
        (*plain.queries, "partition"),
    )


def why_unsupported(kernel: AnyMma, batch: int, options: Options) -> str:
    if 0 < options.sm_count < (blocks := math.prod(kernel.cluster)):
        return f"a cluster needs {blocks} SMs, and sm_count is {options.sm_count}"
    if not kernel.is_2x:
        return ""
    where = "the multistage Stream-K kernel"
    if lacking := [
        name for name in ("reduction", "raster", "swizzle") if name in options.scheduling
    ]:
        return f"{where} has no choice of `{lacking[0]}`"
    if options.decomposition is Decomposition.STREAM_K:
        return f"{where} chooses stream_k only by its heuristic"
    if options.splits != 1 and (batch > 1 or options.decomposition is Decomposition.DATA_PARALLEL):
        return f"{where} takes `splits` with neither batches nor data_parallel"
    return "" if options.splits else f"{where} takes `splits` from 1"
