import numpy as np
import pytest

from pytest_cutlass.numerics.formats import E3M2, E4M3, F16, S32
from pytest_cutlass.oracle.comparison import compare, zeros_would_pass
from pytest_cutlass.oracle.reference import Reference


def judged(actual, value, bound, format=F16):
    reference = Reference(np.array([value], float), np.array([bound], float))
    return compare(np.array([actual], float), reference, format)


@pytest.mark.parametrize(
    ("actual", "value", "bound", "right"),
    [
        # From 2048, f16 values are 2 apart; below it, 1.
        (2050, 2050.9, 0, True),
        (2052, 2050.9, 0.05, False),
        (2052, 2050.9, 0.15, True),
        (2048, 2049, 0, True),
        (2050, 2049, 0, False),
        (2048, 2047.2, 0.2, False),
        (2048, 2047.2, 0.4, True),
        (-0.0, 0, 0, True),
        (np.nan, 1, 1e30, False),
        (np.nan, np.nan, 0, True),
        (1, np.nan, 0, False),
        (-np.inf, np.inf, 0, False),
        (np.nan, np.inf, 0, False),
        (np.inf, 65510, 5, False),
        (np.inf, 65510, 15, True),
        (65504, 70000, 15, False),
    ],
)
def test_a_neighbour_is_right_only_if_the_bound_straddles_the_rounding_boundary(
    actual, value, bound, right
):
    assert judged(actual, value, bound).wrong.size == (not right)


def test_an_infinity_is_never_right_in_a_format_that_saturates():
    assert not judged(448, 1000, 0, E4M3).wrong.size
    assert judged(np.inf, 1000, 1000, E4M3).wrong.size


def test_integers_are_compared_exactly():
    assert judged(2**30 + 1, 2**30, 1e-6, S32).wrong.size


def test_the_share_leaves_out_the_outputs_own_rounding():
    assert judged(2052, 2050.5, 2).share == 0.25


def test_a_bound_is_inconclusive_when_it_admits_zero_for_most_non_zero_elements():
    values = np.array([0, 0, 0, 0, 1, -2, 9.0])
    assert zeros_would_pass(Reference(values, np.full(7, 2.5)), F16)
    assert not zeros_would_pass(Reference(values, np.full(7, 1.5)), F16)
    assert not zeros_would_pass(Reference(0 * values, np.full(7, 1.5)), F16)
    assert zeros_would_pass(Reference(values * 1e-6, np.zeros(7)), E4M3)


def test_a_format_without_nan_must_give_its_largest_value_for_one():
    assert not judged(28, np.nan, 0, E3M2).wrong.size
    assert judged(0, np.nan, 0, E3M2).wrong.size
    assert judged(448, np.nan, 0, E4M3).wrong.size
