"""Stream-K and serial split-K as features of a GEMM kernel."""

import ctypes
import math
from dataclasses import replace
from typing import Any, Self

from pytest_cutlass.core.cases import SCHEDULING, TILE_ORDER, Decomposition, Options, Reduction
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.structures import fields
from pytest_cutlass.core.terms import Family
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.streamk.walk import walk
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.subjects.mma import Addresses, MmaKernel, Wrapper

_NUMBERS = "decomposition splits deterministic sm_count"


class StreamKCall(ctypes.Structure):
    _fields_ = (("base", GemmCall), *fields(int=_NUMBERS))

    @classmethod
    def of(cls, gemm: GemmCall, options: Options) -> Self:
        return cls(
            gemm,
            list(Decomposition).index(options.decomposition),
            options.splits,
            options.reduction is Reduction.DETERMINISTIC,
            options.sm_count,
        )


def with_streamk(subject: MmaKernel) -> MmaKernel:
    kernel, api = subject.kernel, "2x" if subject.mma.schedule.is_2x else "3x"
    template, _, arguments = kernel.launcher.partition("<")
    files = f"launchers/streamk/streamk_{api}.cuh", "launchers/streamk/scheduler_walk.cpp"
    kernel = replace(
        kernel,
        launcher=f"StreamK{api}<pytest_cutlass::{template}, {arguments}",
        files=kernel.files + files,
        queries=(*kernel.queries, "partition"),
        hints=kernel.hints.heavier(1.4),
    )
    return subject.extended(
        "streamk",
        kernel,
        families=(*subject.families, Family.STREAMK),
        contract=_in_parts(subject),
        scheduling=(*subject.scheduling, *SCHEDULING, "must_split"),
        launcher=_StreamK(subject.launcher),
    )


def with_split_k(subject: MmaKernel) -> MmaKernel:
    """Thread blocks take turns at adding their slices of K into d. Raises `BadInput`."""
    kernel, contract = subject.kernel, _in_parts(subject)
    pick(f"{subject.mma} and split_k", "d", contract.d, [contract.accumulator.format])
    if subject.mma.sparsity > 1:  # only that kernel is told so when it is compiled
        kernel = replace(kernel, swaps=(("false,", "true,"),))
    return subject.extended(
        "splitk",
        kernel,
        contract=replace(contract, open_epilogue=True),
        scheduling=("splits",),
        launcher=_SplitK(subject.launcher),
    )


def _in_parts(subject: MmaKernel) -> Contract:
    contract, mma = subject.contract, subject.mma
    accumulator = replace(contract.accumulator, split=mma.tile.k // mma.sparsity)
    return replace(contract, accumulator=accumulator)


class _StreamK(Wrapper):
    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        inner = self.inner.why_unsupported(subject, problem, options)
        return inner or _why_unsupported(subject.mma, problem.batch, options)

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        # Blocks that wait for each other must all be running.
        options = replace(options, sm_count=min(options.sm_count, subject.sm_count))
        return StreamKCall.of(self.inner.call(subject, problem, options, addresses), options)

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> Summation | None:
        if not (whole := self.inner.summation(subject, problem, options)):
            return None
        cuts = walk(subject, problem, options).cuts
        # Two parts add up to the same in either order, and the last part always comes last.
        most = max(map(len, cuts.values()), default=0)
        is_ordered = options.reduction is Reduction.DETERMINISTIC or most <= 2
        return replace(whole, cuts=cuts, tile=subject.mma.block_tile[:2]) if is_ordered else None


class _SplitK(Wrapper):
    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if not options.splits or (options.splits > 1 and problem.batch > 1):
            return "serial split-K takes `splits` from 1, and only 1 with batches"
        return self.inner.why_unsupported(subject, problem, options)

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> Summation | None:
        """Each slice has an epilogue of its own, which the model lacks."""
        return None if options.splits > 1 else self.inner.summation(subject, problem, options)


def _why_unsupported(mma: Mma, batch: int, options: Options) -> str:
    if 0 < options.sm_count < (blocks := math.prod(mma.cluster)):
        return f"a cluster needs {blocks} SMs, and sm_count is {options.sm_count}"
    if not mma.schedule.is_2x:
        return ""
    where = "the multistage Stream-K kernel"
    if lacking := [it for it in ("reduction", *TILE_ORDER) if it in options.scheduling]:
        return f"{where} has no choice of `{lacking[0]}`"
    if options.decomposition is Decomposition.STREAM_K:
        return f"{where} chooses stream_k only by its heuristic"
    if options.splits != 1 and (batch > 1 or options.decomposition is Decomposition.DATA_PARALLEL):
        return f"{where} takes `splits` with neither batches nor data_parallel"
    return "" if options.splits else f"{where} takes `splits` from 1"
