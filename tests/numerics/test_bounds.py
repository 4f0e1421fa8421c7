import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_cutlass.checks.comparison import compare
from pytest_cutlass.launch.targets import DENSE_CORES
from pytest_cutlass.numerics.bounds import Accumulator, Contract, Depth
from pytest_cutlass.numerics.formats import BF16, E4M3, E5M2, F16, F32, TF32
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.problem import Inputs, Operand
from pytest_cutlass.operations.reference import bounded_reference
from pytest_cutlass.terms import Target

HOPPER_FP8 = Accumulator(F32, block=32, aligned_bits=13, kept_bits=13)


def exponent(value):
    return math.frexp(value)[1] - 1


def truncated(value, unit):
    return math.trunc(value / unit) * unit


def tensor_core(a, b, unit):
    """The block rule of docs/tolerances.md, in exact arithmetic."""
    total = partial = Fraction(0)
    for step, start in enumerate(range(0, len(a), unit.block), start=1):
        pairs = list(zip(a, b, strict=True))[start : start + unit.block]
        top = max(
            [exponent(x) + exponent(y) for x, y in pairs] + [exponent(partial)] * bool(partial)
        )
        terms = [partial, *(Fraction(x) * Fraction(y) for x, y in pairs)]
        partial = sum(truncated(each, Fraction(2) ** (top - unit.aligned_bits)) for each in terms)
        partial = truncated(partial, Fraction(2) ** (exponent(partial) - unit.kept_bits))
        if unit.chain and step % unit.chain == 0:
            total, partial = Fraction(float(np.float32(float(total + partial)))), Fraction(0)
    return total + partial


def share(a, b, unit):
    products = [Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)]
    error = abs(tensor_core(a, b, unit) - sum(products))
    return error / sum(map(abs, products)) / Fraction(unit.error(Depth(len(a))))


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
    contract = Contract(TF32, TF32, F32, F32, DENSE_CORES[Target.SM90][TF32].accumulator)
    a = np.full((1, 1, 1), 1 + 2.0**-9 - 2.0**-23)
    reference = bounded_reference(Gemm(1, 1, 1), contract, Inputs(Operand(a), Operand(a), 0 * a))
    assert 0.99 < compare(F32.round(0 * a + (1 + 2.0**-10) ** 2), reference, F32).share <= 1
    assert compare(np.ones_like(a), reference, F32).wrong


WIDE = {"fp16": F16, "bf16": BF16, "tf32": TF32}
MEASURED = [
    *(
        (gpu, Target.SM80, *each)
        for gpu in ("A100", "Ada", "H100", "B200")
        for each in WIDE.items()
    ),
    *(("H100", Target.SM90, *each) for each in (WIDE | {"E4M3": E4M3, "E5M2": E5M2}).items()),
    *(("B200", Target.SM100, *each) for each in WIDE.items()),
]


@pytest.mark.parametrize(("gpu", "target", "name", "format"), MEASURED)
def test_dot_products_measured_on_gpus_stay_within_the_bound(
    measured_data, gpu, target, name, format
):
    def read(file, base):
        text = (measured_data / "tensor-core-vectors" / gpu / name / file).read_text()
        bits = [[int(word, base) for word in line.split()] for line in text.splitlines()]
        return np.array(bits, np.uint32).view(np.float32).astype(np.float64)

    a, b = (read(f"{each}_{gpu}_{name}.txt", 16) for each in "ab")
    c, d = (read(f"{each}_{gpu}_fp32.txt", 2)[:, 0] for each in "cd")
    c *= format.bits > 8  # the fp8 sets start from zero
    size_a, size_b = (np.maximum(abs(each), format.least_normal) * (each != 0) for each in (a, b))
    magnitude = (size_a * size_b).sum(axis=1) + abs(c)
    bound = DENSE_CORES[target][format].accumulator.error(Depth(a.shape[1])) * magnitude
    assert 0 < (abs(d - (a * b).sum(axis=1) - c) / bound).max() <= 1
