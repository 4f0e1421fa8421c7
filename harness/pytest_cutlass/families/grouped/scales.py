"""The scales of a grouped a or d, as CUTLASS's kernels take them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.numerics.formats import Bytes, Values
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.oracle.product import Layout


@dataclass(frozen=True, kw_only=True)
class Stacked(Interleaved):
    """[1, T, blocks], where each group's scales lie as a plain kernel's do, after the last's."""

    spans: list[slice]
    """Each group's rows."""
    lines: int
    """So many rows have equal scales, and only the first of them is stored."""
    lay_out: Callable[[int], Layout]
    """The scales of that many rows."""

    def encode(self, values: NDArray[Any] | None = None, gaps: int = POISON) -> Bytes:
        rows = None if values is None else np.broadcast_to(values, self.shape)
        parts = [
            layout.encode(None if rows is None else rows[:, span][:, :: self.lines], gaps)
            for span, layout in self._parts
        ]
        return np.concatenate(parts or [np.full(1, gaps, np.uint8)])

    def decode(self, memory: Bytes) -> Values:
        """Only d's, which are for single rows."""
        values = np.empty(self.shape)
        for span, layout in self._parts:
            assert isinstance(layout, Interleaved)
            values[:, span], memory = layout.decode(memory), memory[layout.size :]
        return values

    @property
    def _parts(self) -> Iterator[tuple[slice, Layout]]:
        filled = (span for span in self.spans if span.stop > span.start)
        return ((span, self.lay_out(span.stop - span.start)) for span in filled)
