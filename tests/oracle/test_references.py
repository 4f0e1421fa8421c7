import itertools
from dataclasses import replace

import numpy as np
import pytest

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.accumulators import BLACKWELL_4
from pytest_cutlass.core.terms import Target
from pytest_cutlass.families.blockscaled.problem import BlockScaledGemm
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, NVFP4, S32
from pytest_cutlass.oracle.patterns import Exact, Random
from pytest_cutlass.oracle.probes import Specials
from pytest_cutlass.oracle.reference import exact_reference

HALF = Contract(F16, F16, F32, F32, PLAIN[F32])
FP4 = Contract(NVFP4, NVFP4, F32, F32, BLACKWELL_4)


def draw(problem, contract, kind):
    pattern = kind(contract, problem.extents, np.random.default_rng(0))
    problem = problem.with_scalars_for(pattern)
    return problem, problem.draw(pattern)


@pytest.mark.parametrize(
    ("problem", "contract"),
    [
        (Gemm(5, 4, 9, batch=2), HALF),
        (BlockScaledGemm(3, 2, 40, batch=2), FP4),
    ],
)
def test_the_lines_behind_each_output_multiply_to_it(problem, contract):
    _, inputs = draw(problem, contract, Exact)
    batches, rows, columns = map(np.arange, problem.view)
    lines = (problem.lines(inputs, batch, rows, columns) for batch in batches)
    dots = [np.einsum("mrk,nrk->mn", a, b) for a, b in lines]
    assert np.ravel(dots).tolist() == problem.product(inputs.a, inputs.b).ravel().tolist()


@pytest.mark.parametrize("shape", [(40, 36, 20), (1, 300, 7), (300, 1, 7), (60, 60, 1)])
def test_nan_and_inf_spread_as_in_a_loop_of_python_floats(shape):
    problem, inputs = draw(Gemm(*shape, alpha=2, beta=1), HALF, Specials)
    (a,), (b,), (c,) = inputs.a.values.tolist(), inputs.b.values.mT.tolist(), inputs.c.tolist()
    expected = [
        [
            c[m][n] - sum(x * y for x, y in zip(row, column, strict=True))
            for n, column in enumerate(b)
        ]
        for m, row in enumerate(a)
    ]
    np.testing.assert_array_equal(exact_reference(problem, HALF, inputs).values[0], expected)
    assert np.isnan(expected).any()
    assert min(shape[:2]) == 1 or {"inf", "-inf"} < set(map(str, np.ravel(expected)))


def test_each_scale_covers_sixteen_elements_of_its_own_row():
    problem, inputs = draw(BlockScaledGemm(3, 2, 40, batch=2), FP4, Random)
    a, b = inputs.a, inputs.b
    expected = np.zeros((2, 3, 2))
    for batch, m, n, k in itertools.product(range(2), range(3), range(2), range(40)):
        scale = a.scales[batch, m, k // 16] * b.scales[batch, k // 16, n]
        expected[batch, m, n] += scale * a.values[batch, m, k] * b.values[batch, k, n]
    assert (problem.product(a, b) == expected).all()


def test_random_fp4_data_uses_every_code():
    _, inputs = draw(BlockScaledGemm(32, 32, 64), FP4, Random)
    assert len(np.unique(inputs.a.values.astype(NVFP4.dtype).view(np.uint8))) == 16


CONTRACTS = [FP4] + [
    Contract(a, a, d, d, core.accumulator)
    for a, core in ARCHITECTURES[Target.SM90].cores["dense"].items()
    for d in (core.accumulator.format, BF16)
]


@pytest.mark.parametrize("contract", CONTRACTS, ids=lambda contract: contract.id)
@pytest.mark.parametrize("k", [1, 100, 16_384, 200_000])
def test_exact_data_cannot_round_before_the_output(contract, k):
    kind = BlockScaledGemm if contract is FP4 else Gemm
    alpha, beta = (-16, 7) if contract.d == S32 else (1e5, -0.01)
    problem, inputs = draw(kind(3, 4, k, alpha=alpha, beta=beta), contract, Exact)
    for values, format in ((inputs.a.values, contract.a), (inputs.c, contract.c)):
        assert (values.astype(format.dtype).astype(np.float64) == values).all()
    sizes = (replace(each, values=abs(each.values)) for each in (inputs.a, inputs.b))
    total = problem.product(*sizes)
    assert 0 < total.min() <= total.max() < 2 ** (14 if contract.a.name in ("e4m3", "e5m2") else 24)
    # In quarters, the epilogue's terms are integers that fit in a float32.
    quarters = 4 * exact_reference(problem, contract, inputs).values
    assert (quarters == np.rint(quarters)).all()
    assert 4 * (abs(problem.alpha) * total + abs(problem.beta * inputs.c)).max() < 2**24
    assert problem.beta != 0
