"""Scales as a feature of a dense or sparse GEMM kernel, under any tile scheduler."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.structures import derived, fields
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F32, Format
from pytest_cutlass.numerics.summation import Scaling, Summation
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.oracle.product import Layout, Storage
from pytest_cutlass.subjects.mma import Addresses, MmaKernel, Wrapper

LayOut = Callable[[str, Format, Shape], Layout]
"""Places the [L, lines, blocks] scales of "a", "b" or "d"."""


def with_scales(subject: MmaKernel, contract: Contract, step: MNK, lay_out: LayOut) -> MmaKernel:
    """`contract` has the scales' blocks."""
    # CUTLASS's host reference must know its elements' types, and ours has d's blocks in its rows.
    queries = () if subject.mma.runtime_type or contract.d.scale_lines > 1 else ("reference",)
    kernel = replace(
        subject.kernel,
        launcher=f"Scaled<pytest_cutlass::{subject.kernel.launcher}>",
        files=(*subject.kernel.files, "launchers/blockscaled/scaled.cuh"),
        queries=(*subject.kernel.queries, *queries),
    )
    tiling = replace(subject.tiling, step=MNK(*map(math.lcm, subject.tiling.step, step)))
    launcher = _Scales(subject.launcher, lay_out)
    return replace(subject, kernel=kernel, contract=contract, tiling=tiling, launcher=launcher)


@dataclass(frozen=True)
class _Scales(Wrapper):
    lay_out: LayOut

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if options.period and subject.contract.d.scale:
            return "a huge problem cannot have a block-scaled d"
        return self.inner.why_unsupported(subject, problem, options)

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        """The padding of the scales is zero, since the tensor cores multiply by it."""
        storage = self.inner.storage(subject, problem, options)
        return storage.with_scales(problem, subject.contract, self.lay_out)

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        gemm = self.inner.call(subject, problem, options, addresses)
        return scaled_call(gemm.__class__)(gemm, *map(addresses.get, ("scale_d", "norm")))


def scaled_call(gemm: type) -> type[ctypes.Structure]:
    return derived("ScaledCall", gemm, *fields(void_p="scale_d norm"))


def with_float_scales(subject: MmaKernel, block: MNK, scaling: Scaling) -> MmaKernel:
    """The arithmetic of f32 scales. One covers that many rows of a or columns of b, and of K."""
    contract = subject.contract
    a, b = (
        replace(format, scale=F32, scale_vector=block.k, scale_lines=lines)
        for format, lines in ((contract.a, block.m), (contract.b, block.n))
    )
    contract = replace(contract, a=a, b=b, accumulator=replace(contract.accumulator, scalings=2))
    return replace(subject, contract=contract, launcher=_FloatScales(subject.launcher, scaling))


@dataclass(frozen=True)
class _FloatScales(Wrapper):
    scaling: Scaling

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> Summation | None:
        whole = self.inner.summation(subject, problem, options)
        return whole and replace(whole, scaling=self.scaling)
