"""A compressor's output against our own, byte for byte: values, metadata and padding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pytest_cutlass.checks.conditions import Conditions
from pytest_cutlass.checks.speed import measure
from pytest_cutlass.checks.testbed import AT_START, USUAL, Testbed
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.numerics.formats import S8, Bytes, Codes
from pytest_cutlass.numerics.sparsity import SPARSITY, SparseLayout
from pytest_cutlass.numerics.storage import Strided, unpack_bits
from pytest_cutlass.oracle.compress import Compress
from pytest_cutlass.subjects.compressor import Compressor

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
    def draw(cls, case: CompressCase, number: int) -> Self:
        from pytest_cutlass.numerics.compression import compressed_bytes

        layout = case.subject.kernel.layout
        codes = case.problem.draw(layout.format, np.random.default_rng([case.seed, number]))
        return cls(case.problem, layout, codes, *compressed_bytes(codes, layout))

    def fault(self, output: Bytes) -> str:
        """`output` holds the values and then the metadata."""
        expected = np.concatenate([self.values, self.metadata])
        if not len(expected) or not len(wrong := np.flatnonzero(output != expected)):
            return ""
        in_values = np.count_nonzero(wrong < len(self.values))
        return (
            f"{in_values:,} of {len(self.values):,} bytes of values and {len(wrong) - in_values:,}"
            f" of {len(self.metadata):,} bytes of metadata wrong\n"
            + self._first(output, expected, int(wrong[0]))
        )

    def _first(self, output: Bytes, expected: Bytes, byte: int) -> str:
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
            return (
                f"first   a{place[shape[0] == 1 :]} starts the group"
                f" {spell(self.inputs[batch, row, column : column + group])}:"
                f" stored as {spell(found[index, :-1])} with nibble {found[index, -1]:x},"
                f" expected {spell(right[index, :-1])} with nibble {right[index, -1]:x}"
            )
        part, offset = "values", byte
        if byte >= len(self.values):
            part, offset = "metadata", byte - len(self.values)
        return f"where   only in the padding, first at byte {offset:,} of the {part}"


def check_compression(case: CompressCase) -> Iterator[Verdict]:
    first, second = (Packing.draw(case, number) for number in range(2))
    sizes = {"values": len(first.values), "metadata": len(first.metadata)}
    testbed = Testbed(case, {name: Strided(S8, (size,), (1,)) for name, size in sizes.items()})
    for packing, fill in (first, USUAL), (second, AT_START):
        fault, damage = packing.fault(testbed.run(packing, fill)), testbed.damage()
        if fault and case.problem.negative_zeros:
            plain = Packing.draw(
                replace(case, problem=replace(case.problem, negative_zeros=False)), 0
            )
            if not plain.fault(testbed.run(plain)):
                fault += "\nlikely  it takes -0 for a value: a matrix without one is packed right"
        if failure := (Check.EXACT, fault) if fault else damage:
            yield Verdict(case.id, failure[0], Outcome.FAILED, failure[1])
            return
    if first.inputs.size:
        yield Verdict(case.id, Check.EXACT, Outcome.PASSED)
        yield from Conditions(testbed, second, first, first.fault).verdicts()
        if case.timed:
            yield measure(testbed, second)
