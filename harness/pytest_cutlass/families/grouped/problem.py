"""The grouped matrix product: each group of the rows of a [T, K] times its own b of [G, K, N]."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import MNK, parse_extents, round_up
from pytest_cutlass.core.terms import BadInput, Family, Level
from pytest_cutlass.core.values import between
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import Contract, ReductionLength
from pytest_cutlass.numerics.formats import WHOLE, Values
from pytest_cutlass.numerics.products import matmul
from pytest_cutlass.numerics.storage import Leading
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Extents, Indices, Pattern
from pytest_cutlass.oracle.problem import Choose, Edge, Tiling, one_of
from pytest_cutlass.oracle.product import (
    HUGE_ELEMENTS,
    POOLED_MATRICES,
    Inputs,
    Pick,
    Picks,
    Product,
    Shapes,
    Storage,
    View,
)

MAX_GROUPS = 4096
_HUGE_SIDE = 1536
_WARP = 32
_WORKLOADS = {
    True: {Level.SMOKE: (512, 2048, 4096, 8), Level.NIGHTLY: (8, 1024, 2048, 32)},
    False: {Level.SMOKE: (64, 256, 512, 4), Level.NIGHTLY: (4, 256, 512, 16)},
}
"""On a GPU and on a processor: the rows of each group, N, K and the count of groups."""


@dataclass(frozen=True)
class GroupedGemm(Product):
    """a and d are one batch, [1, T, K] and [1, T, N], without the rows of the tail."""

    operation: ClassVar[str] = "grouped_gemm"
    families: ClassVar[tuple[Family, ...]] = (Family.GROUPED,)
    settings: ClassVar[tuple[str, ...]] = ("groups", "tail", *Product.settings)

    rows: tuple[int, ...]
    """Of each group."""
    n: int
    k: int
    groups: Annotated[int, between(1, MAX_GROUPS)] = 0
    """If it is not 0, `rows` repeats until there are that many."""
    tail: Annotated[int, between(0, 2**16)] = 0
    """Rows of a, c and d past the last group. They must be neither used nor written."""

    @classmethod
    def parse(cls, shape: str, **settings: Any) -> Self:
        *firsts, last = shape.split("+", MAX_GROUPS - 1)
        try:
            m, n, k = parse_extents(last, "MxNxK")
            rows = *(parse_extents(each, "M")[0] for each in firsts), m
        except BadInput:
            form = f"M+M+...xNxK, with the rows of each of up to {MAX_GROUPS:,} groups"
            raise BadInput(f"{shape[:100]!r} is not of the form {form}") from None
        return cls(rows, n, k, **settings)

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        (tm, tn, tk), (sm, sn, sk) = tiling.tile, tiling.step
        (short_m, short_n, short_k), (cm, cn) = tiling.short_of_a_tile, tiling.cluster
        m, n, k = tm + sm, 2 * tn + sn, 2 * tk + sk
        wave_m, wave_n = tiling.past_one_wave
        third, narrow = round_up(wave_m // 3, sm), round_up(24, sn)

        def edge(*extents: Any, pad: int = 0, **settings: Any) -> Edge:
            problem = cls(*extents, **settings)
            expect = Expect.EITHER if problem.is_empty else Expect.ACCEPT
            return Edge(problem, Options(ld_pad=pad), expect)

        return [
            # Equal groups of whole tiles; one group; single rows.
            edge((tm,), 2 * tn, 3 * tk, groups=3),
            edge((m,), short_n, short_k, beta=1),
            edge((sm,), sn, sk, groups=5, tail=sm),
            # Empty groups first, last and side by side.
            edge((0, m, 0, 0, short_m, sm, 0), n, k, tail=3 * sm),
            # Skewed: one group has nearly all of the rows.
            edge((sm, 3 * tm + sm, 2 * sm, sm), short_n, tk + sk, pad=1, alpha=-1, beta=2),
            # Borders inside tiles, and inside clusters that a group leaves partly idle.
            edge((short_m, cm * tm + sm, (cm + 1) * tm, m), cn * tn + sn, k, pad=2, tail=m),
            # K twice round the pipeline.
            edge((m, sm), tn + sn, (2 * tiling.stages + 1) * tk + sk, alpha=2),
            # More than one wave, so that blocks go on into another group.
            edge((third, sm, 0, 2 * third), wave_n, short_k, beta=1),
            # More groups than a warp has lanes, and as many as a model has experts.
            edge((sm, 0, 2 * sm, m), short_n, tk, groups=37, alpha=3, beta=-1),
            edge((2 * sm, sm, sm, 4 * sm, 0, 5 * sm, 0), narrow, tk + sk, groups=256, tail=sm),
            # No rows at all; no K.
            edge((0, 0), n, k, tail=sm),
            edge((m, sm), n, 0, beta=2),
            # Half a step off its alignment.
            *(
                Edge(cls((m, m + dm), n + dn, k + dk), expect=Expect.REFUSE)
                for dm, dn, dk in ((sm // 2, 0, 0), (0, sn // 2, 0), (0, 0, sk // 2))
                if dm or dn or dk
            ),
        ]

    @classmethod
    def inner_edges(cls, tiling: Tiling) -> list[Edge]:
        """Offsets past 15 and 16 bits; more empty groups in a row than a warp looks through."""
        (sm, sn, sk), (m, n, k) = tiling.step, tiling.short_of_a_tile
        half = round_up(2**15 + 1, sm)
        return [
            Edge(cls((half, sm, half, 3 * sm), sn, 2 * sk)),
            Edge(cls((m, *[0] * (_WARP + 1)), n, k, groups=2 * _WARP + 5)),
        ]

    @classmethod
    def huge(cls, tiling: Tiling) -> Edge:
        """b is what is huge in a model."""
        sm, sn, sk = tiling.step
        rows, n = (sm, 0, 3 * sm), round_up(_HUGE_SIDE, sn)
        k = round_up(n + 1, sk)
        problem = cls(rows, n, k, groups=round_up(HUGE_ELEMENTS // (n * k) + 1, len(rows)))
        return Edge(problem, Options(period=sum(rows)), Expect.EITHER)

    @classmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        step, plain = tiling.step.m, Gemm.drawn(tiling, choose)
        rows = (
            one_of((step, 0, *[tiling.drawn_extent(0, 2, choose)] * 3), choose)
            for _ in range(choose(5))
        )
        listed = [*rows]
        listed.insert(choose(len(listed) + 1), plain.m)
        return cls((*listed,), plain.n, plain.k, tail=step * choose(3))

    @classmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        return [
            (level, cls((round_up(m, step.m),), round_up(n, step.n), round_up(k, step.k), groups))
            for level, (m, n, k, groups) in _WORKLOADS[on_gpu].items()
        ]

    def with_length(self, length: int) -> Self:
        return replace(self, k=length)

    def with_outer(self, extent: int) -> Self:
        return replace(self, groups=extent // sum(self.rows) * len(self.rows))

    @property
    def can_pool(self) -> bool:
        return Gemm(self.m, self.n, self.k).can_pool

    def pooled(self, pick: Pick) -> tuple[Self, Picks]:
        """Rows are picked from the start of each group, where their blocks of scales start."""
        weights, columns = np.arange(len(self.sizes)) % POOLED_MATRICES, pick(1, self.n)
        inside = pick(0, max(self.sizes))
        count, n = int(inside.max()) + 1, int(columns.max()) + 1
        rows = [count * it + inside[:size] for it, size in zip(weights, self.sizes, strict=True)]
        small = replace(self, rows=(count,), n=n, groups=int(weights.max()) + 1)
        return small, Picks(np.zeros(1, np.intp), weights, np.concatenate(rows), columns)

    def changes(self, offered: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, Self]]:
        """Also the same rows in one group more."""
        yield from super().changes(offered)
        yield "groups", replace(self, rows=(0, *self.sizes), groups=0)

    def in_steps(self, step: MNK) -> Self:
        rows = tuple(round_up(each, step.m) for each in self.rows)
        return replace(self, rows=rows, n=round_up(self.n, step.n), k=round_up(self.k, step.k))

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The rows of every group."""
        return tuple(itertools.islice(itertools.cycle(self.rows), self.groups or len(self.rows)))

    @property
    def spans(self) -> list[slice]:
        """Each group's rows in a and d."""
        return [slice(*it) for it in itertools.pairwise([0, *itertools.accumulate(self.sizes)])]

    @property
    def m(self) -> int:
        return sum(self.sizes)

    @property
    def view(self) -> View:
        return View(1, self.m, self.n)

    @property
    def shape_id(self) -> str:
        return f"{'+'.join(map(str, self.rows))}x{self.n}x{self.k}"

    @property
    def shapes(self) -> Shapes:
        return Shapes((1, self.m, self.k), (len(self.sizes), self.k, self.n), (1, self.m, self.n))

    @property
    def most_elements(self) -> int:
        return max(super().most_elements, (self.m + self.tail) * max(self.n, self.k))

    @property
    def reduction_length(self) -> ReductionLength:
        return ReductionLength(self.k)

    @property
    def extents(self) -> Extents:
        return replace(super().extents, batch=len(self.sizes))

    @property
    def bias_shape(self) -> tuple[int, int]:
        return len(self.sizes), self.n

    def groups_of(self, rows: Indices) -> Indices:
        return np.searchsorted(np.cumsum(self.sizes), rows, side="right")

    def repeated(self, inputs: Inputs, count: int) -> Inputs:
        b = inputs.b.mapped(lambda values: np.concatenate([values] * count))
        bias = None if inputs.bias is None else np.concatenate([inputs.bias] * count)
        return replace(super().repeated(inputs, count), b=b, bias=bias)

    def product(self, a: Operand, b: Operand) -> Values:
        rows = a.scaled[0]
        parts = (matmul(rows[span], each) for span, each in zip(self.spans, b.scaled, strict=True))
        return np.concatenate([*parts])[None]

    def magnitude(self, a: Operand, b: Operand) -> Values:
        """Tensor cores that apply scales align a block by those, however small its elements are."""
        if a.scales is None or b.scales is None:
            return self.product(a, b)
        top_a, top_b = (
            a.scales.max(-1, keepdims=True, initial=0),
            b.element_scales.max(-2, initial=0),
        )
        return np.asarray(np.maximum(self.product(a, b), top_a * self.spread_bias(top_b)))

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        a, b = pattern.factors()
        return Operand(a[None]), Operand(b[:, 0].mT)

    def draw(self, pattern: Pattern) -> Inputs:
        """Blocks of several rows start anew in each group, so a has a scale for each row."""
        inputs, lines = super().draw(pattern), pattern.contract.a.scale_lines
        if lines in (1, WHOLE):
            return inputs
        by_row = replace(pattern.contract.a, scale_lines=1)
        a = pattern.operand(by_row, inputs.a.values, side=1)
        assert a.scales is not None
        firsts = [row - (row - it.start) % lines for it in self.spans for row in range(self.m)[it]]
        return replace(inputs, a=replace(a, scales=a.scales[:, firsts]))

    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        group = self.groups_of(rows[0])
        return inputs.a.scaled[0, rows, None], inputs.b.scaled.mT[group, columns, None]

    def known_mistakes(self, a: Operand, b: Operand) -> Iterator[tuple[str, Values]]:
        count, filled = len(self.sizes), np.flatnonzero(self.sizes)
        without_empty = np.zeros(count, np.intp)
        without_empty[filled] = range(len(filled))
        for cause, which in (
            ("every group takes the first group's {}", np.zeros(count, np.intp)),
            ("empty groups are not counted, so later ones take an earlier {}", without_empty),
        ):
            yield cause.format("b"), self.product(a, Operand(b.scaled[which]))
            if b.scales is not None:
                others = replace(b, scales=b.scales[which])
                yield cause.format("scale_b"), self.product(a, others)

    def storage(
        self, contract: Contract, layout: str, alignments: tuple[int, ...], options: Options
    ) -> Storage:
        """All groups share the strides of a, c and d."""
        whole = Gemm(self.m + self.tail, self.n, self.k, len(self.sizes))
        b = whole.storage(contract, layout, alignments, options).b
        rows = replace(whole, batch=1).storage(contract, layout, alignments, options)
        a, c, d = (Leading.among(each, 1, self.m) for each in (rows.a, rows.c, rows.d))
        offsets = np.cumsum(self.sizes, dtype=np.int32).view(np.uint8)
        return Storage(a, b, c, d, bias=self.bias_storage(contract), indices={"offsets": offsets})
