"""The batched matrix product: a [L, M, K] times b [L, K, N]."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import MNK, round_up, spell_extents
from pytest_cutlass.core.terms import Family, Level
from pytest_cutlass.core.values import Batch
from pytest_cutlass.numerics.bounds import Contract, ReductionLength
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.numerics.products import matmul
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices, Pattern
from pytest_cutlass.oracle.problem import Choose, Edge, Tiling, parse_batched
from pytest_cutlass.oracle.product import (
    HUGE_ELEMENTS,
    MOST_POOLED_LENGTH,
    POOLED_MATRICES,
    Inputs,
    Pick,
    Picks,
    Product,
    Shapes,
    Storage,
    View,
)

_HUGE_SIDE = 520  # keeps a huge problem's rows of tiles within a grid's 65,535
_INNER = 16
_ATOM_ROWS = 128  # of metadata and of scales
_WORKLOADS = {
    True: {Level.SMOKE: (2048, 2048, 4096), Level.NIGHTLY: (16, 4096, 4096)},
    False: {Level.SMOKE: (256, 256, 512), Level.NIGHTLY: (16, 1024, 1024)},
}
"""On a GPU and on a processor: one that is bound by arithmetic, and one by memory."""


@dataclass(frozen=True)
class Gemm(Product):
    operation: ClassVar[str] = "gemm"
    families: ClassVar[tuple[Family, ...]] = (Family.DENSE,)
    settings: ClassVar[tuple[str, ...]] = ("batch", *Product.settings)

    m: int
    n: int
    k: int
    batch: Batch = 1

    @classmethod
    def parse(cls, shape: str, **settings: Any) -> Self:
        return cls(*parse_batched(shape, "MxNxK", settings), **settings)

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        (tm, tn, tk), (sm, sn, sk) = tiling.tile, tiling.step
        short_m, short_n, short_k = tiling.short_of_a_tile
        cm, cn = tiling.cluster
        wave_m, wave_n = tiling.past_one_wave

        def edge(m: int, n: int, k: int, pad: int = 0, **settings: Any) -> Edge:
            # Equal extents hide a swapped index. Whole tiles keep the remainders.
            while n == m != 0:
                n += 2 * tn
            while k in (m, n) and k != 0:
                k += tk
            return Edge(cls(m, n, k, **settings), Options(ld_pad=pad))

        def odd(m: int, n: int, k: int, expect: Expect, **settings: Any) -> Edge:
            return Edge(cls(m, n, k, **settings), expect=expect)

        m, n, k = tm + sm, 2 * tn + sn, 2 * tk + sk
        whole_m = 3 * tm if tm == tk else tm
        whole_n = next(tn * count for count in (1, 2, 4) if tn * count not in (whole_m, tk))
        small_m, small_n = (s * (3 if 3 * s < t else 1) for s, t in ((sm, tm), (sn, tn)))
        return [
            # Smaller than a tile: the least that alignment allows, and a little more.
            Edge(cls(sm, sn, sk)),
            Edge(cls(small_m, small_n, short_k, beta=1), Options(ld_pad=1)),
            # Whole tiles, with one K tile; then one step either side, in opposite directions too.
            edge(whole_m, whole_n, tk),
            edge(short_m, short_n, short_k, alpha=2, beta=-1),
            edge(tm + sm, tn + sn, tk + sk, pad=1, alpha=-1),
            edge(short_m, tn + sn, 2 * tk, beta=2),
            edge(tm + sm, short_n, 2 * tk - sk, pad=3, alpha=3, beta=2),
            # Odd tile counts, which leave a cluster partly idle.
            edge((2 * cm + 1) * tm, 4 * cn * tn + short_n, k, beta=1),
            # K goes round the pipeline twice, so that every barrier flips back.
            edge(m, n, (2 * tiling.stages + 1) * tk + sk),
            # More than one wave: persistent blocks take a second tile.
            edge(wave_m, wave_n, k, alpha=2, beta=1),
            # Batches, packed and padded.
            edge(m, n, k, batch=3),
            edge(short_m, n, tk + sk, pad=2, batch=2, alpha=-2, beta=3),
            # Alpha 0 leaves beta * c.
            edge(m, short_n, k, alpha=0, beta=2),
            # A subject may refuse an empty extent, but must get it right if it accepts.
            odd(0, n, k, Expect.EITHER),
            odd(m, 0, k, Expect.EITHER),
            odd(m, n, 0, Expect.EITHER, beta=2),
            # Half a step off its alignment, in each extent that has one.
            *(
                odd(m + dm, n + dn, k + dk, Expect.REFUSE)
                for dm, dn, dk in ((sm // 2, 0, 0), (0, sn // 2, 0), (0, 0, sk // 2))
                if dm or dn or dk
            ),
        ]

    @classmethod
    def inner_edges(cls, tiling: Tiling) -> list[Edge]:
        """Every count of K tiles up to 16, and so every way for a pipeline to fill and drain.

        M and N end on each eighth of two tiles or just past it, where warps and epilogues divide.
        """
        (tm, tn, tk), (sm, sn, sk) = tiling.tile, tiling.step
        return [
            Edge(
                cls(
                    round_up((_INNER - i) * tm // 8, sm) + sm * (i % 2),
                    round_up((5 * i % _INNER + 1) * tn // 8, sn) + sn * (i // 2 % 2),
                    round_up(i * tk + (tk, tk // 2, 1)[i % 3], sk),
                    beta=i // 4 % 2 if "beta" in cls.settings else 0,
                )
            )
            for i in range(_INNER)
        ]

    @classmethod
    def huge(cls, tiling: Tiling) -> Edge:
        n = round_up(_HUGE_SIDE, tiling.step.n)
        k = round_up(n + 1, tiling.step.k)
        k *= cls.sparsity  # so that the stored part of a is huge
        # With an odd factor in the period, an offset that wraps lands on other data.
        period = 3 * math.lcm(tiling.step.m, _ATOM_ROWS)
        problem = cls(round_up(HUGE_ELEMENTS // n, period), n, k, beta=1)
        return Edge(problem, Options(period=period), Expect.EITHER)

    @classmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        tiles = *(1 + min(each, 4) for each in tiling.cluster), tiling.stages + 2
        m, n, k = (tiling.drawn_extent(axis, most, choose) for axis, most in enumerate(tiles))
        return cls(m, n, k, batch=(1, 1, 1, 2, 3)[choose(5)])

    @classmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        return [(level, cls(*map(round_up, it, step))) for level, it in _WORKLOADS[on_gpu].items()]

    def with_length(self, length: int) -> Self:
        return replace(self, k=length)

    def with_outer(self, extent: int) -> Self:
        return replace(self, m=extent)

    @property
    def can_pool(self) -> bool:
        return self.k <= MOST_POOLED_LENGTH and not self.is_empty

    def pooled(self, pick: Pick) -> tuple[Self, Picks]:
        batches, rows, columns = (
            np.arange(self.batch) % POOLED_MATRICES,
            pick(0, self.m),
            pick(1, self.n),
        )
        batch, m, n = (int(each.max()) + 1 for each in (batches, rows, columns))
        return replace(self, m=m, n=n, batch=batch), Picks(batches, batches, rows, columns)

    def in_steps(self, step: MNK) -> Self:
        m, n, k = map(round_up, (self.m, self.n, self.k), step)
        return replace(self, m=m, n=n, k=k)

    @property
    def view(self) -> View:
        return View(self.batch, self.m, self.n)

    @property
    def shape_id(self) -> str:
        return spell_extents((self.m, self.n, self.k))

    @property
    def shapes(self) -> Shapes:
        batch, m, n, k = self.batch, self.m, self.n, self.k
        return Shapes((batch, m, k), (batch, k, n), (batch, m, n))

    @property
    def reduction_length(self) -> ReductionLength:
        return ReductionLength(self.k)

    def product(self, a: Operand, b: Operand) -> Values:
        return matmul(a.scaled, b.scaled)

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        a, b = pattern.factors()
        return Operand(a.reshape(self.shapes.a)), Operand(b[:, 0].mT)

    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        return inputs.a.scaled[batch, rows, None], inputs.b.scaled.mT[batch, columns, None]

    def storage(
        self, contract: Contract, layout: str, alignments: tuple[int, ...], options: Options
    ) -> Storage:
        return self._storage(contract, layout, alignments, options)

    @lru_cache(maxsize=4)  # noqa: B019 (each launch asks)
    def _storage(
        self, contract: Contract, layout: str, alignments: tuple[int, ...], options: Options
    ) -> Storage:
        formats = contract.a, contract.b, contract.c, contract.d
        shapes = *self.shapes, self.shapes.d
        tensors = zip("abcd", formats, shapes, layout + layout[2], alignments, strict=True)
        a, b, c, d = (
            Strided.in_order(format, shape, major == "t", alignment, options.padding(name))
            for name, format, shape, major, alignment in tensors
        )
        return Storage(a, b, c, d, bias=self.bias_storage(contract))
