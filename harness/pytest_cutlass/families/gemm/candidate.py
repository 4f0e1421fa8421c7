"""A user's function that multiplies matrices."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from pytest_cutlass.arch import modelled_unit
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensor, Tensors
from pytest_cutlass.core.shapes import parse_extents, round_up
from pytest_cutlass.core.terms import Level
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.shapes import default_shapes
from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.numerics.sparsity import group_size
from pytest_cutlass.numerics.storage import POISON, Strided
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Layout, Storage
from pytest_cutlass.subjects.candidate import Candidate, Declared
from pytest_cutlass.subjects.tensors import dtype, view


@dataclass(frozen=True, kw_only=True)
class GemmCandidate(Candidate[Gemm]):
    swizzled: bool = False
    """It takes its scales, if it has any, in Blackwell's layout."""
    scale_padding: int = POISON

    @classmethod
    def declared(cls, declared: Declared) -> Self:
        a, step = declared.contract.a, declared.step
        whole = group_size(a) if declared.operation.sparsity > 1 else a.scale_vector or 1
        swizzled = declared.choice("scale_layout", {"plain": False, "swizzled": True})
        padding = declared.choice("scale_padding", {"poisoned": POISON, "zero": 0, "zeros": 0})
        details = itertools.compress(("swizzled", "zeros"), (swizzled, padding == 0))
        step = step._replace(k=math.lcm(step.k, whole))
        return cls.of(declared, step, details, swizzled=swizzled, scale_padding=padding)

    def with_scale_padding(self, byte: int) -> Self:
        return replace(self, scale_padding=byte)

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        return default_shapes(self.operation, self.tiling.step, self.executor.is_gpu)

    def timed_problem(self, shape: str) -> Gemm:
        parse_extents(shape, "MxNxK")  # a function has no batches
        return super().timed_problem(shape)

    def fitted(self, problem: Gemm) -> Gemm:
        m, n, k = map(round_up, (problem.m, problem.n, problem.k), self.tiling.step)
        return replace(super().fitted(problem), m=m, n=n, k=k)

    def summation(self, problem: Gemm, options: Options) -> Summation | None:
        """That of a plain loop over K on this GPU's tensor cores, which the function may be."""
        gpu = self.executor.gpu
        unit = modelled_unit(gpu.capability, self.contract.a) if gpu else None
        if unit is None:
            return None
        block = unit.block * self.operation.sparsity
        return Summation(replace(unit, block=block), block)

    def storage(self, problem: Gemm, options: Options) -> Storage:
        """A leading dimension is a multiple of whatever its row's length is a multiple of."""
        _, n, k = self.tiling.step
        if not self.contract.a.scale:
            return problem.storage(self.contract, "ttt", (k, n, n, n), options)

        def lay_out(tensor: str, format: Format, shape: tuple[int, ...]) -> Layout:
            if self.swizzled:
                return Interleaved(format, shape)
            blocks = k // self.contract.a.scale_vector
            return Strided.row_major(format, shape, blocks, options.padding(tensor))

        storage = problem.storage(self.contract, "tnt", (k, k, n, n), options)
        return storage.with_scales(problem, self.contract, lay_out, self.scale_padding)

    def offer(self, problem: Gemm, options: Options, tensors: Tensors) -> dict[str, Any]:
        storage = self.storage(problem, options)
        places: dict[str, Layout] = {**storage.matrices, **storage.scales}
        if storage.scales:
            places["b"] = storage.b.transposed()
        return {name: _matrix(buffer, places[name]) for name, buffer in tensors.items()}

    def explain_shape(self, shape: list[int]) -> str:
        b = "[N, K]" if self.contract.a.scale else "[K, N]"
        return f"[M, N] = {shape}; a is [M, K], and b is {b}"


def _matrix(buffer: Tensor, place: Layout) -> Tensor:
    if isinstance(place, Interleaved):
        return buffer[: place.size].view(dtype(place.format))
    return view(buffer, place)[0]
