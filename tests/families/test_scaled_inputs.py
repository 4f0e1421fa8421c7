"""Block-scaled data: what it covers, and that Blackwell's published arithmetic passes on it."""

import numpy as np
import pytest

from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.kernels import Entry

DENSE, SPARSE = "blockscaled_gemm", "sparse_blockscaled_gemm"
FINITE = Check.EXACT, Check.BOUND, Check.ACCUMULATOR, Check.ROUNDING, Check.OPERANDS


def sample(check, op, a, shape, **keys):
    table = {"op": op, "arch": "sm100", "a": a, "shapes": shape} | keys
    ((_, (case,)),) = Entry.read(table)[0].listings()
    return Sample.draw(case, check)


@pytest.mark.parametrize("op", [DENSE, SPARSE])
@pytest.mark.parametrize(("a", "finite_codes"), [("nvfp4", 127), ("mxfp4", 255)])
def test_a_ragged_problem_has_every_fp4_code_and_every_finite_scale(op, a, finite_codes):
    drawn, singles = (sample(each, op, a, "129x136x320") for each in (Check.BOUND, Check.OPERANDS))
    for name in "ab":
        format = getattr(drawn.contract, name)
        assert set(format.codes(getattr(drawn.inputs, name).values).flat) == set(range(16))
        scales = getattr(singles.inputs, name).scales
        assert set(format.scale.codes(scales).flat) == set(range(finite_codes))


@pytest.mark.parametrize("check", [*FINITE, Check.SPECIALS])
@pytest.mark.parametrize("op", [DENSE, SPARSE])
@pytest.mark.parametrize("a", ["nvfp4", "mxfp4", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp8_e5m2"])
def test_every_element_and_scale_is_one_of_its_format(check, op, a):
    drawn = sample(check, op, a, "33x8x768")
    for operand in drawn.inputs.a, drawn.inputs.b:
        format = drawn.contract.a
        for values, each in (operand.values, format), (operand.scales, format.scale):
            np.testing.assert_array_equal(each.by_code[each.codes(values)], values)


@pytest.mark.parametrize(("a", "vector"), [("nvfp4", 32), ("mxfp4", 64)])
@pytest.mark.parametrize("check", [*FINITE, Check.SPECIALS])
def test_sparse_fp4_has_two_pairs_in_four_and_twice_the_scale_vector(a, vector, check):
    inputs = sample(check, SPARSE, a, "70x8x192").inputs
    assert (inputs.a.values != 0).reshape(-1, 4, 2).any(axis=2).sum(axis=1).max() <= 2
    assert inputs.a.scales.shape == (1, 70, 192 // vector)
    assert inputs.b.scales.shape == (1, 192 // vector, 8)


def exponents(values, least):
    return np.maximum(np.frexp(values)[1] - 1, least)


def fp4_tensor_core(a, b, least_exponent):
    """Four terms a step, each 16 products, aligned by their scales even where their sum is zero."""
    total = np.zeros((a.values.shape[1], b.values.shape[2]))
    for step in range(0, a.values.shape[2], 64):
        terms, top = [total], np.where(total, exponents(total, -126), -133)
        for k in range(step, min(step + 64, a.values.shape[2]), 16):
            x, y = a.element_scales[0, :, k, None], b.element_scales[0, k]
            terms.append(a.values[0, :, k : k + 16] @ b.values[0, k : k + 16] * x * y)
            top = np.maximum(top, exponents(x, least_exponent) + exponents(y, least_exponent))
        total = sum(np.trunc(term / 2.0 ** (top - 35)) for term in terms) * 2.0 ** (top - 35)
        unit = 2.0 ** (exponents(total, -126) - 23)
        total = np.trunc(total / unit) * unit
    return total[None]


@pytest.mark.parametrize("check", FINITE)
@pytest.mark.parametrize(("a", "least_exponent"), [("nvfp4", -6), ("mxfp4", -127)])
@pytest.mark.parametrize("shape", ["130x136x32", "130x136x352", "9x8x8224"])
def test_the_published_fp4_arithmetic_passes(check, a, least_exponent, shape):
    drawn = sample(check, DENSE, a, shape)
    output = fp4_tensor_core(drawn.inputs.a, drawn.inputs.b, least_exponent)
    assert not drawn.compare(Operand(output)).wrong.size
    assert np.count_nonzero(output) > output.size / 8
    assert drawn.compare(Operand(output * (1 + 2**-9))).wrong.size
