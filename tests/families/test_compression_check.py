"""A compressor on the CPU, written group by group, whole and with planted faults."""

from dataclasses import dataclass

import numpy as np
import pytest
from planting import without_a_binary

from pytest_cutlass.core.cases import Case, Options
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.families.sparse.compress import Compress
from pytest_cutlass.families.sparse.compressor import Compressor, CompressorKeys
from pytest_cutlass.numerics.formats import E4M3
from pytest_cutlass.runner.stages import check_results

M, K = 3, 40
STORED = 32  # K is padded to 64


@dataclass(frozen=True)
class ByHand(Compressor):
    fault: str = ""

    def refusal(self, problem, options):
        return ""

    def workspace_bytes(self, problem, options):
        return 0

    def launch(self, problem, options, tensors):
        a, values, metadata = (tensors[name].numpy() for name in ("a", "values", "metadata"))
        nibbles = np.zeros((64, 32), np.uint8)
        values[: -1 if self.fault == "padding" else None] = 0
        for row, group in np.ndindex(M, K // 4):
            codes = a[row * (K + 4) + 4 * group :][:4]
            kept = [i for i in range(4) if codes[i] & (0xFF if self.fault == "-0" else 0x7F)][:2]
            if len(kept) == 1:
                kept = [0, 3] if kept == [3] else [kept[0], 3]
            if kept:
                stored = np.where(codes[kept] == 0x80, 0, codes[kept])
                values[row * STORED + 2 * group :][:2] = stored
                nibbles[row, group] = kept[0] + 4 * kept[1]
        nibbles[2, 9] ^= self.fault == "nibble"
        metadata[:] = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).ravel()
        if self.fault == "overrun":
            tensors["metadata"].as_strided([len(metadata) + 1], [1])[-1] = 0


def verdicts(fault):
    subject = without_a_binary(
        ByHand, Compressor.configure(CompressorKeys(Target.SM90, E4M3)), fault=fault
    )
    case = Case(subject, Compress(M, K, negative_zeros=True), Options(ld_pad=1))
    return check_results(case)[:-1]


def test_a_right_compressor_passes():
    passed = [each.check for each in verdicts("") if each.outcome is Outcome.PASSED]
    assert passed == [Check.EXACT, Check.REPEAT, Check.GUARDS, Check.INPUTS]


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("nibble", Check.EXACT, "0 of 96 bytes of values and 1 of 1,024 bytes of metadata wrong"),
        ("nibble", Check.EXACT, "first   a[2, 36] starts the group"),
        ("padding", Check.EXACT, "only in the padding, first at byte 95 of the values"),
        ("-0", Check.EXACT, "it takes -0 for a value"),
        ("overrun", Check.GUARDS, "past the end of metadata"),
    ],
)
def test_a_fault_is_found_and_placed(fault, check, words):
    (verdict,) = verdicts(fault)
    assert (verdict.check, verdict.outcome) == (check, Outcome.FAILED)
    assert words in verdict.detail
    assert ("-0" in verdict.detail) == (fault == "-0")
