"""Packing a structured-sparse [L, M, K] into its stored values and its metadata."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.terms import Family, Level
from pytest_cutlass.core.values import Batch
from pytest_cutlass.families.sparse.problem import draw_mask
from pytest_cutlass.numerics.formats import Codes, Format
from pytest_cutlass.oracle.problem import Choose, Edge, Problem, Tiling, parse_batched


@dataclass(frozen=True)
class Compress(Problem):
    operation: ClassVar[str] = "compress"
    families: ClassVar[tuple[Family, ...]] = (Family.COMPRESS,)
    operand_names: ClassVar[tuple[str, ...]] = ("a",)
    settings: ClassVar[tuple[str, ...]] = ("batch", "negative_zeros")

    m: int
    k: int
    batch: Batch = 1
    negative_zeros: bool = False
    """Pruned entries keep their signs, as they do when weights are multiplied by a mask."""

    @classmethod
    def parse(cls, shape: str, **settings: Any) -> Self:
        extents = zip(("m", "k", "batch"), parse_batched(shape, "MxK", settings), strict=False)
        settings.update(extents)
        return cls(**settings)

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        (rows, _, columns), group = tiling.tile, tiling.step.k
        m, k = 2 * rows + 1, 3 * columns + group
        return [
            Edge(cls(1, group)),
            Edge(cls(3, columns - group), Options(ld_pad=1)),
            Edge(cls(rows, 2 * columns)),
            Edge(cls(rows - 1, columns + group)),
            Edge(cls(rows + 1, 2 * columns - group), Options(ld_pad=3)),
            Edge(cls(m, k, batch=3)),
            Edge(cls(rows - 3, k, batch=2), Options(ld_pad=2)),
            Edge(cls(17 * rows + 9, (tiling.wave // 16) * columns + columns // 2)),
            Edge(cls(m, k, negative_zeros=True)),
            Edge(cls(0, k), expect=Expect.EITHER),
            Edge(cls(m, 0), expect=Expect.EITHER),
            Edge(cls(m, k + group // 2), expect=Expect.REFUSE),
        ]

    @classmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        m, k = (tiling.drawn_extent(axis, 4, choose) for axis in (0, 2))
        return cls(m, k, batch=(1, 1, 1, 2, 3)[choose(5)], negative_zeros=choose(4) == 3)

    @classmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        return [(Level.SMOKE, cls(4096, 4096))]

    @property
    def shape_id(self) -> str:
        return spell_extents((self.m, self.k))

    @property
    def shapes(self) -> tuple[tuple[int, ...]]:
        return ((self.batch, self.m, self.k),)

    def draw(self, format: Format, rng: np.random.Generator) -> Codes:
        """Any bits at all, since a compressor only moves them: NaNs and subnormals too."""
        (shape,) = self.shapes
        sign = 0 if format.is_integer else 1 << (format.bits - 1)
        codes = rng.integers(2**format.bits, size=shape, dtype=format.codes_dtype)
        # Where a type is wide, one bit alone would seldom be all that tells a value from zero.
        single = (1 << rng.integers(format.bits, size=shape)).astype(codes.dtype)
        codes = np.where(rng.random(shape) < 1 / 4, single, codes)
        codes = np.where(draw_mask(format, shape, rng), codes, codes & sign)
        return codes if self.negative_zeros else np.where(codes == sign, 0, codes)
