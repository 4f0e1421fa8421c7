import numpy as np
import pytest

from pytest_cutlass.numerics import products
from pytest_cutlass.numerics.products import matmul

M, N, K = 70, 140, 450


def in_a_loop(a, b):
    with np.errstate(invalid="ignore"):
        return sum(a[..., k, None] * b[..., None, k, :] for k in range(a.shape[-1]))


def integers(rng, shape, largest):
    return rng.integers(-largest, largest + 1, shape).astype(float)


def one_in(rng, count, values):
    return values * (rng.integers(count, size=values.shape) == 0)


def with_specials(rng, values):
    values.put(rng.integers(values.size, size=60), [np.nan, np.inf, -np.inf, np.inf])
    return values


def with_last(values, last):
    values[..., -1, -1] = last
    return values


KINDS = {
    "small integers": lambda rng, shape: integers(rng, shape, 9),
    "sums past float32": lambda rng, shape: np.abs(integers(rng, shape, 500)),
    "one large integer": lambda rng, shape: with_last(integers(rng, shape, 2), 2**12 + 1),
    "one integer past float32": lambda rng, shape: with_last(integers(rng, shape, 2), 2**24 + 1),
    "one fraction": lambda rng, shape: with_last(integers(rng, shape, 9), 2**-20),
    "mostly zeros": lambda rng, shape: one_in(rng, 50, integers(rng, shape, 2**20)),
    "specials": lambda rng, shape: with_specials(rng, integers(rng, shape, 1)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_each_quick_way_gives_the_sums_of_a_loop(kind, batch):
    assert M * N * K > products._MANY_PRODUCTS
    rng = np.random.default_rng(0)
    a, lines = (KINDS[kind](rng, (*batch, count, K)) for count in (M, N))
    for b in lines.mT, lines.mT.copy(), np.broadcast_to(lines.mT[..., :1], lines.mT.shape):
        np.testing.assert_array_equal(matmul(a, b), in_a_loop(a, b))


def test_flags_tell_where_any_two_meet():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 9, 30)) < 0.5, rng.random((2, 30, 20)) < 0.02
    np.testing.assert_array_equal(matmul(a, b) > 0, in_a_loop(a, b) > 0)
