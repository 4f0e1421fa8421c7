"""Data for a problem of a model's size, whose float64 copies would not fit the host.

Each line of a and of b is one of a small problem's, picked at random. So each element of the right
answer is one of that problem's, and only the buffers themselves are ever whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.shapes import round_up
from pytest_cutlass.numerics.formats import WHOLE, Format
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.product import Inputs, Picks, Product
from pytest_cutlass.oracle.reference import Reference
from pytest_cutlass.oracle.samples import Sample

_POOL_ELEMENTS, _MOST_LINES = 2**22, 1024  # of one matrix of the small problem
_PIECE_ELEMENTS = 2**21
_STREAM = 100  # past those of the kinds of data


@dataclass(frozen=True, eq=False)
class Pooled:
    problem: Product
    small: Sample
    picks: Picks

    @classmethod
    def draw(cls, case: Case[Any, Any], check: str) -> Self:
        contract, step = case.subject.contract, case.subject.tiling.step
        rng = np.random.default_rng([case.seed, _STREAM])
        lines = min(_POOL_ELEMENTS // max(case.problem.extents.length, 1), _MOST_LINES)
        rows, columns = (it.scale_lines % WHOLE or 1 for it in (contract.a, contract.b))
        d = contract.d
        units = math.lcm(rows, d.scale_lines), math.lcm(columns, d.scale_vector or 1)

        def pick(axis: int, extent: int) -> Indices:
            """Lines that share a scale stay together, and the small extent is a valid one too."""
            unit, whole = units[axis], math.lcm(units[axis], step[axis])
            if extent <= (pool := round_up(max(lines, 3 * unit), whole)) + whole:
                return np.arange(extent)
            blocks = rng.integers(pool // unit, size=(extent // whole * whole // unit, 1))
            blocks[-1] = pool // unit - 1
            return np.append(blocks * unit + np.arange(unit), pool + np.arange(extent % whole))

        problem, picks = case.problem.pooled(pick)
        small = Sample.draw(replace(case, problem=problem), check)
        scalars = {"alpha": small.problem.alpha, "beta": small.problem.beta}
        return cls(replace(case.problem, **scalars), small, picks)

    @property
    def inputs(self) -> Inputs:
        """Made anew each time, with the elements in their own types."""
        given, contract, picks = self.small.inputs, self.small.contract, self.picks
        a = _picked(given.a, contract.a, picks.batches, picks.rows)
        b = _picked(given.b.transposed(), contract.b, picks.weights, picks.columns).transposed()
        c = None if given.c is None else self._like_d(given.c.astype(contract.c.dtype))
        bias = given.bias
        if bias is not None and contract.bias_by_row:
            bias = bias[:, picks.rows]
        elif bias is not None:
            bias = bias[picks.weights[: self.problem.bias_shape[0]] % len(bias)][:, picks.columns]
        return Inputs(a, b, c, bias)

    def pieces(self) -> Iterator[tuple[int, slice, Sample]]:
        """A batch, some of its rows, and a sample whose reference is theirs."""
        (batches, rows, columns), right = self.problem.view, self.small.reference
        count = round_up(max(_PIECE_ELEMENTS // columns, 1), self.small.contract.d.scale_lines)
        for batch, start in ((x, y) for x in range(batches) for y in range(0, rows, count)):
            place = slice(batch, batch + 1), slice(start, start + count)
            values, bound = (self._like_d(it, *place) for it in (right.values, right.bound))
            or_nan = None if right.or_nan is None else self._like_d(right.or_nan, *place)
            yield batch, place[1], replace(self.small, reference=Reference(values, bound, or_nan))

    def _like_d(
        self, small: NDArray[Any], batches: slice = slice(None), rows: slice = slice(None)
    ) -> NDArray[Any]:
        lines = small[self.picks.batches[batches, None], self.picks.rows[rows]]
        return np.asarray(lines.take(self.picks.columns, axis=-1))


def _picked(operand: Operand, format: Format, matrices: Indices, lines: Indices) -> Operand:
    """From an operand whose lines are its rows."""
    values = np.ascontiguousarray(operand.values, format.dtype)[matrices[:, None], lines]
    blocks = matrices[:, None], lines[:: operand.block[0]] // operand.block[0]
    scales, zeros = (None if it is None else it[blocks] for it in (operand.scales, operand.zeros))
    return Operand(values, scales, operand.block, zeros=zeros)
