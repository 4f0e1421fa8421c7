import numpy as np
import pytest

from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.sparse.compress import Compress
from pytest_cutlass.families.sparse.problem import SparseGemm
from pytest_cutlass.numerics.formats import E2M3, F16, NVFP4
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.oracle.reference import skipping_reference
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.kernels import Entry

NAN, INF = np.nan, np.inf


def patterns(is_value, size):
    return {"".join(".x"[each] for each in group) for group in is_value.reshape(-1, size).tolist()}


TWO_OF_FOUR = {
    "xx..",
    "x.x.",
    "x..x",
    ".xx.",
    ".x.x",
    "..xx",
    "x...",
    ".x..",
    "..x.",
    "...x",
    "....",
}


@pytest.mark.parametrize("check", [Check.EXACT, Check.BOUND])
@pytest.mark.parametrize(("a", "expected"), [("f16", TWO_OF_FOUR), ("tf32", {"x.", ".x", ".."})])
def test_a_has_every_legal_pattern_and_both_zeros(a, expected, check):
    entry = {"op": "sparse_gemm", "arch": "sm90", "a": a, "shapes": "20x8x64"}
    ((_, (case,)),) = Entry.read(entry)[0].listings()
    values = Sample.draw(case, check).inputs.a.values
    assert patterns(values != 0, len(min(expected))) == expected
    assert set(np.signbit(values[values == 0])) == {False, True}


@pytest.mark.parametrize(("format", "unit"), [(F16, 1), (E2M3, 1), (NVFP4, 2)])
@pytest.mark.parametrize("negative_zeros", [False, True])
def test_a_compressor_gets_every_pattern_and_negative_zeros_if_asked(format, unit, negative_zeros):
    codes = Compress(20, 128, 1, negative_zeros).draw(format, np.random.default_rng(0))
    values = codes.view(format.dtype).astype(float)
    assert patterns((values != 0).reshape(-1, unit).any(axis=1), 4) == TWO_OF_FOUR
    assert np.signbit(values[values == 0]).any() == negative_zeros


def test_a_pruned_entry_times_a_special_may_be_skipped_or_nan_and_no_other_may():
    a = np.array([[[2, 0, 0, 0], [0, -3, 0, 0], [0, 0, 1, 0], [-INF, 0, 0, 0], [1, 1, 0, 0]]])
    b = np.array([[[INF, NAN, 1], [-INF, 1, 1], [5, 5, 5], [1, 1, 1]]])
    inputs = Inputs(Operand(a), Operand(b), None)
    reference = skipping_reference(SparseGemm(5, 3, 4, alpha=-1), None, inputs)
    expected = [[-INF, NAN, -2], [-INF, 3, 3], [-5, -5, -5], [INF, NAN, INF], [NAN, NAN, -2]]
    np.testing.assert_array_equal(reference.values[0], expected)
    assert reference.or_nan[0].tolist() == [[True, True, False]] * 5
    assert skipping_reference(Gemm(5, 3, 4), None, inputs).or_nan is None
