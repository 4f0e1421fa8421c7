"""A compressor's output against our own, byte for byte: values, metadata and padding."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.checks.testbed import AT_START, USUAL
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Check, Finding, Verdict
from pytest_cutlass.families.sparse.compress import Compress
from pytest_cutlass.families.sparse.compressor import Compressor
from pytest_cutlass.numerics.compression import compressed_bytes
from pytest_cutlass.numerics.formats import Bytes, Codes
from pytest_cutlass.numerics.sparsity import SPARSITY, SparseLayout
from pytest_cutlass.numerics.storage import unpack_bits

CompressCase = Case[Compressor, Compress]


@dataclass(frozen=True, eq=False)
class Packing:
    """A matrix, and what it must be packed into."""

    problem: Compress
    layout: SparseLayout
    inputs: Codes
    values: Bytes
    metadata: Bytes

    @classmethod
    def draw(cls, case: CompressCase, check: str) -> Self:
        layout, stream = case.subject.sparse_layout, 0 if check == Check.EXACT else 1
        codes = case.problem.draw(layout.format, np.random.default_rng([case.seed, stream]))
        return cls(case.problem, layout, codes, *compressed_bytes(codes, layout))

    def examine(self, output: Bytes) -> Finding | None:
        """`output` holds the values and then the metadata."""
        expected = np.concatenate([self.values, self.metadata])
        if not len(expected) or not len(wrong := np.flatnonzero(output != expected)):
            return None
        in_values = np.count_nonzero(wrong < len(self.values))
        finding = Finding(
            f"{in_values:,} of {len(self.values):,} bytes of values and {len(wrong) - in_values:,}"
            f" of {len(self.metadata):,} bytes of metadata wrong"
        )
        return self._located(finding, output, expected, int(wrong[0]))

    def _located(self, finding: Finding, output: Bytes, expected: Bytes, byte: int) -> Finding:
        (shape,), group, bits = self.problem.shapes, self.layout.group, self.layout.format.bits
        places = np.argwhere(np.broadcast_to(np.arange(shape[2]) % group == 0, shape))
        starts, nibbles = self.layout.offsets(shape, places).T
        step = 1 if self.layout.row_major else self.layout.stored_shape(shape)[1]
        stored = starts[:, None] + step * np.arange(group // SPARSITY)

        def by_group(memory: Bytes) -> Codes:
            values, metadata = np.split(memory, [len(self.values)])
            codes = unpack_bits(values, bits).view(self.inputs.dtype)
            return np.column_stack([codes[stored], unpack_bits(metadata, 4)[nibbles]])

        def spell(codes: Codes) -> str:
            return " ".join(f"{code:0{-(-bits // 4)}x}" for code in codes)

        found, right = by_group(output), by_group(expected)
        for index in np.flatnonzero((found != right).any(axis=1)):
            batch, row, column = place = places[index].tolist()
            first = (
                f"a{place[shape[0] == 1 :]} starts the group"
                f" {spell(self.inputs[batch, row, column : column + group])}:"
                f" stored as {spell(found[index, :-1])} with nibble {found[index, -1]:x},"
                f" expected {spell(right[index, :-1])} with nibble {right[index, -1]:x}"
            )
            return replace(finding, first=first)
        part, offset = "values", byte
        if byte >= len(self.values):
            part, offset = "metadata", byte - len(self.values)
        where = f"only in the padding, first at byte {offset:,} of the {part}"
        return replace(finding, where=where)


def check_packing(context: Context) -> Verdict | None:
    testbed, problem = context.testbed, context.problem
    for packing, fill in (context.exact, USUAL), (context.random, AT_START):
        finding, damage = packing.examine(testbed.run(packing, fill)), testbed.damage()
        if finding and problem.negative_zeros:
            without = replace(context.case, problem=replace(problem, negative_zeros=False))
            plain = Packing.draw(without, Check.EXACT)
            if not plain.examine(testbed.run(plain)):
                likely = "it takes -0 for a value: a matrix without one is packed right"
                finding = replace(finding, likely=likely)
        if finding:
            return context.verdict(finding)
        if damage:
            return Verdict.of(context.id, damage[0], Finding(damage[1]))
    return None if problem.is_empty else context.verdict()


PACKING = Checker(Check.EXACT, check_packing, Phase.LAUNCH)
