"""x @ pad(transform(y)). The extents are those of the padded product, and y is what is left.

The transform comes first, so the border reaches the product as it is given.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from pytest_cutlass.core.cases import Expect, Options
from pytest_cutlass.core.shapes import MNK, parse_extents, round_up
from pytest_cutlass.core.terms import Family, Level
from pytest_cutlass.core.values import Parsed, Scalar
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.transforms import Transform, largest_error
from pytest_cutlass.ops.fused_kernel import Pad, Padded
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Pattern, Random
from pytest_cutlass.oracle.probes import Singles
from pytest_cutlass.oracle.problem import Choose, Edge, Tiling, one_of
from pytest_cutlass.oracle.product import Storage

_BORDERS = 0, -1, 1, 0.3
_RING = Pad(1, 1, 1, 1)


def _parse_pad(value: Any) -> Pad:
    sides = parse_extents(str(value), "N", "LEFTxRIGHTxTOPxBOTTOM")
    return Pad(*sides * (len(Pad._fields) // len(sides)))


@dataclass(frozen=True, kw_only=True)
class FusedGemm(Gemm):
    """b is the padded matrix, and its `source` is y."""

    operation: ClassVar[str] = "fused_gemm"
    families: ClassVar[tuple[Family, ...]] = (Family.FUSED,)
    operand_names: ClassVar[tuple[str, ...]] = ("x", "y")
    settings: ClassVar[tuple[str, ...]] = ("pad", "border", "transform")

    pad: Annotated[Pad, Parsed(_parse_pad)] = Pad()
    border: Scalar = 0
    transform: Transform = Transform.NONE

    @classmethod
    def parse(cls, shape: str, **settings: Any) -> Self:
        return cls(*parse_extents(shape, "MxNxK"), **settings)

    @classmethod
    def edges(cls, tiling: Tiling) -> list[Edge]:
        (tm, tn, tk), (cm, cn) = tiling.tile, tiling.cluster
        transforms = tiling.offered.get("transform", tuple(Transform))
        turns = itertools.cycle(transforms)

        def edge(
            m: int, n: int, k: int, pad: tuple[int, ...], border: float, ld_pad: int = 0
        ) -> Edge:
            extents = map(round_up, (m, n, k), tiling.step)
            problem = cls(*extents, pad=Pad(*pad), border=border, transform=next(turns))
            return Edge(problem, Options(ld_pad), Expect.ACCEPT if m * n * k else Expect.EITHER)

        m, n, k = tm + 1, 2 * tn + 8, 3 * tk + 8
        return [
            # A ring of zeros, which exp would change. y's rows are aligned to only two elements.
            *(edge(tm - 1, 2 * tn, 3 * tk, _RING, 0) for _ in transforms),
            edge(tm, 2 * tn, 3 * tk, _RING, -1),
            # No padding, on whole tiles and on one element.
            edge(tm, 3 * tn, tk, Pad(), 0),
            edge(1, 1, 1, Pad(), 0),
            # Uneven sides. With an odd width, y's rows start at every offset.
            edge(m, n, k, (3, 0, 0, 5), 0.3),
            edge(m, n + 1, k + 1, (0, 2, 7, 0), -1),
            edge(3, tn - 1, tk - 1, (2, 5, 1, 3), 0.3, ld_pad=1),
            edge(m, tn + 3, 2 * tk + 3, (0, 0, 0, 0), 0, ld_pad=3),
            # In 16 bits, d's rows start on 16 bytes and end inside them.
            edge(9, tn + 4, tk, (1, 0, 0, 1), -1, ld_pad=1),
            # Padding wider than a tile, so that whole tiles hold nothing of y.
            edge(9, 3 * tn + 16, 4 * tk + 5, (tn + 3, tn + 2, tk + 1, 2 * tk), 1),
            # y is one column; one row; nothing.
            edge(5, tn + 8, 2 * tk + 1, (tn, 7, 0, 1), -1),
            edge(5, n, tk + 2, (1, 0, tk, 1), 0.3),
            edge(5, 8, 7, (3, 5, 7, 0), -1),
            # Odd tile counts; K twice round the pipeline; more than one wave.
            edge((2 * cm + 1) * tm, (2 * cn + 1) * tn, k, (0, 1, 1, 0), 1, ld_pad=2),
            edge(m, n, (2 * tiling.stages + 1) * tk + 1, (5, 2, 3, 1), -1),
            edge(*tiling.past_one_wave, tk + 9, (1, 3, 2, 2), 0.3),
            edge(0, n, k, _RING, -1),
            edge(m, n, 0, (1, 1, 0, 0), -1),
        ]

    @classmethod
    def huge(cls, tiling: Tiling) -> Edge:
        (m, n, k), aligned = tiling.step, 8  # a period of x must end where the next starts
        edge = super().huge(replace(tiling, step=MNK(m, n, math.lcm(k, aligned))))
        transform = tiling.offered.get("transform", (Transform.NONE,))[0]
        problem = replace(edge.problem, beta=0, pad=_RING, border=-1, transform=transform)  # type: ignore[call-arg]
        return replace(edge, problem=problem)

    @classmethod
    def drawn(cls, tiling: Tiling, choose: Choose) -> Self:
        plain = replace(super().drawn(tiling, choose), batch=1)

        def sides(extent: int) -> tuple[int, int]:
            """Mostly narrow."""
            most = min(one_of((0, 2, 9, extent), choose), extent)
            first = choose(most + 1)
            return first, choose(min(most, extent - first) + 1)

        pad = Pad(*sides(plain.n), *sides(plain.k))
        return replace(
            plain,
            pad=tiling.drawn_setting("pad", (pad,), choose),
            border=tiling.drawn_setting("border", _BORDERS, choose),
            transform=tiling.drawn_setting("transform", tuple(Transform), choose),
        )

    @classmethod
    def workloads(cls, step: MNK, on_gpu: bool) -> list[tuple[Level, Self]]:
        kinds: list[dict[str, Any]] = [{"pad": _RING, "border": -1}, {"transform": Transform.EXP}]
        plain = super().workloads(step, on_gpu)
        return [(level, replace(each, **kind)) for level, each in plain for kind in kinds]

    @property
    def padded(self) -> Padded:
        return Padded(self.m, self.n, self.k, self.pad, self.border, self.transform)

    @property
    def can_pool(self) -> bool:
        return False  # the padding fixes some columns

    @property
    def why_invalid(self) -> str:
        reason = f"the padding is more than the padded y, which is K x N = {self.k} x {self.n}"
        return reason if min(self.padded.y_shape) < 0 else ""

    def with_scalars_for(self, pattern: Pattern) -> Self:
        """Exact data stays exact under a border of -1, 0 or 1."""
        fit = pattern.contract.b.round if isinstance(pattern, Random) else np.sign
        return replace(self, border=float(fit(np.array([self.border], np.float64))[0]))

    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        a, b = super().operands(pattern)
        (rows, columns), format, transform = self.padded.y_shape, pattern.contract.b, self.transform
        y = b.values[:, self.pad.top :, self.pad.left :][:, :rows, :columns]
        if not (transform.rounds and isinstance(pattern, Random | Singles)):
            y = transform.exact_arguments(y)
            return a, Operand(self._padded(transform.of(y), self.border), source=y)
        y = np.where(transform.of(y) < format.largest / 2, y, -y)
        results = transform.of(y)
        # The bound for random data has the error of reading an operand already.
        unread = format.input_error * np.abs(results) if isinstance(pattern, Singles) else 0
        slack = self._padded(largest_error(results, format) + unread, 0)
        return a, Operand(self._padded(results, self.border), source=y, slack=slack)

    def known_mistakes(self, a: Operand, b: Operand) -> Iterator[tuple[str, Values]]:
        assert b.source is not None
        left, right, top, bottom = self.pad
        inside, late = self.transform.of(b.source), float(self.transform.of(np.array(self.border)))
        mirrored = replace(self, pad=Pad(right, left, top, bottom))
        upended = replace(self, pad=Pad(left, right, bottom, top))
        for cause, problem, values, border in (
            ("the border is left at zero", self, inside, 0),
            ("the border is transformed too: the transform must come first", self, inside, late),
            ("the transform is left out", self, b.source, self.border),
            ("the left and right paddings are swapped", mirrored, inside, self.border),
            ("the top and bottom paddings are swapped", upended, inside, self.border),
        ):
            yield cause, self.product(a, Operand(problem._padded(values, border)))

    def storage(
        self, contract: Contract, layout: str, alignments: tuple[int, ...], options: Options
    ) -> Storage:
        shape = 1, *self.padded.y_shape
        y = Strided.row_major(contract.b, shape, alignments[1], options.padding("b"))
        return replace(super().storage(contract, layout, alignments, options), b=y)

    def _padded(self, y: Values, border: float) -> Values:
        return np.pad(y, [(0, 0), self.pad[2:], self.pad[:2]], constant_values=border)
