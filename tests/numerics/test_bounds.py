import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from oracles import block_rule

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.core.terms import Target
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import Accumulator, Contract, ReductionLength
from pytest_cutlass.numerics.formats import F32, TF32
from pytest_cutlass.oracle.comparison import compare
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.oracle.reference import bounded_reference

HOPPER_FP8 = Accumulator(F32, block=32, aligned_bits=13, kept_bits=13)


def share(a, b, unit):
    products = [Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)]
    error = abs(block_rule(a, b, unit) - sum(products))
    return error / sum(map(abs, products)) / Fraction(unit.error(ReductionLength(len(a))))


factors = st.builds(math.ldexp, st.integers(-15, 15).filter(bool), st.integers(-9, 4))


@given(
    pairs=st.lists(st.tuples(factors, factors), min_size=1, max_size=200),
    unit=st.sampled_from([HOPPER_FP8, replace(HOPPER_FP8, chain=2), Accumulator(F32, 8, 24, 23)]),
)
def test_a_simulated_tensor_core_stays_within_the_bound(pairs, unit):
    assert share(*zip(*pairs, strict=True), unit) <= 1


def test_the_bound_is_nearly_reached_by_the_worst_data():
    just_lost = 2.0**-13 * (1 - 2.0**-4)
    assert 0.8 < share([1.0] + [just_lost] * 127, [1.0] * 128, HOPPER_FP8) <= 1


def test_tf32_inputs_may_be_truncated_but_not_narrowed_further():
    contract = Contract(
        TF32, TF32, F32, F32, ARCHITECTURES[Target.SM90].cores["dense"][TF32].accumulator
    )
    a = np.full((1, 1, 1), 1 + 2.0**-9 - 2.0**-23)
    reference = bounded_reference(Gemm(1, 1, 1), contract, Inputs(Operand(a), Operand(a), 0 * a))
    assert 0.99 < compare(F32.round(0 * a + (1 + 2.0**-10) ** 2), reference, F32).share <= 1
    assert compare(np.ones_like(a), reference, F32).wrong.size
