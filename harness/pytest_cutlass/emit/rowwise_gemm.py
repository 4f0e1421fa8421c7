"""Hopper's fp8 GEMM kernels with the epilogue of `rowwise.cuh`."""

from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.gemm import GemmKernel
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.emit.mma import AnyMma
from pytest_cutlass.emit.options import configure
from pytest_cutlass.emit.schedules import COOPERATIVE, OVERLAPPED, PINGPONG, ROWWISE_SCHEDULES
from pytest_cutlass.emit.targets import HOPPER_FP8_CORES
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Format, with_line_scales
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Scaling, Summation
from pytest_cutlass.oracle.blockscaled_gemm import RowwiseGemm
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.product import Storage


class RowwiseGemmKernel(GemmKernel):
    problem_type = RowwiseGemm
    cores = HOPPER_FP8_CORES
    schedules = ROWWISE_SCHEDULES

    def validate(self, where: str) -> None:
        pick(where, "fast_accum", self.fast_accum, {False, self.schedule != OVERLAPPED})

    @property
    def plain_launcher(self) -> Launcher:
        return Launcher("rowwise::Gemm<{}>", ("ops/rowwise/rowwise.cuh",))

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.emit import emitter

        return emitter.rowwise_gemm(self)

    @cached_property
    def contract(self) -> Contract:
        contract = super().contract
        a, b = map(with_line_scales, (self.a, self.b))
        return replace(contract, a=a, b=b, accumulator=replace(contract.accumulator, scalings=2))

    def summation(self, capability: int) -> Summation | None:
        whole = super().summation(capability)
        return whole and replace(whole, scaling=Scaling.AT_THE_END)

    def storage(self, problem: Gemm, options: Options) -> Storage:
        storage = super().storage(problem, options)
        return storage.with_scales(problem, self.contract, _vectors, padding=0)


def _vectors(tensor: str, format: Format, shape: tuple[int, ...]) -> Strided:
    return Strided.row_major(format, shape)


@cache
def fastest(a: Format, b: Format, d: Format, fast_accum: bool, is_large: bool) -> AnyMma:
    """On an H100. A wider tile loads less, and pingpong hides the epilogue of a short K."""
    schedule, width = OVERLAPPED, 128
    if fast_accum:
        schedule, width = (COOPERATIVE, 256) if is_large else (PINGPONG, 128)
    choices: dict[str, Any] = {"tile": MNK(128, width, 128), "schedule": schedule.name}
    return configure(
        RowwiseGemmKernel, Target.SM90, a, b, d=d, cluster=(2, 1), fast_accum=fast_accum, **choices
    )
