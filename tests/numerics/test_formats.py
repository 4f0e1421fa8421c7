import numpy as np
import pytest

from pytest_cutlass.numerics.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    NVFP4,
    S8,
)


def positive_values(format):
    """In the order of their codes."""
    codes = np.arange(2 ** (format.bits - 1), dtype=np.uint16 if format.bits == 16 else np.uint8)
    with np.errstate(invalid="ignore"):
        values = codes.view(format.dtype).astype(np.float64)
    return values[np.isfinite(values)]


@pytest.mark.parametrize("format", [F16, BF16, E4M3, E5M2, NVFP4], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_every_rounding_boundary_goes_to_the_nearest_and_ties_to_the_even_code(format, sign):
    values = sign * positive_values(format)
    low, high = values[:-1], values[1:]
    middle = (low + high) / 2
    even = np.where(np.arange(len(low)) % 2 == 0, low, high)
    assert (format.round(values) == values).all()
    assert (format.round(np.nextafter(middle, low)) == low).all()
    assert (format.round(np.nextafter(middle, high)) == high).all()
    assert (format.round(middle) == even).all()


def test_wide_formats_round_as_numpy_does():
    values = np.random.default_rng(0).normal(size=1000) * 10.0 ** np.linspace(-48, 37, 1000)
    assert (F32.round(values) == values.astype(np.float32)).all()
    assert (F64.round(values) == values).all()


@pytest.mark.parametrize(
    ("format", "value", "expected"),
    [
        (F16, 65519.9, 65504),
        (F16, -65520, -np.inf),
        (E4M3, 1e9, 448),
        (E5M2, -1e9, -57344),
        (S8, -200, -128),
        (S8, 200, 127),
    ],
)
def test_overflow_saturates_only_in_narrow_and_integer_formats(format, value, expected):
    assert format.round(np.array([float(value)])) == expected


@pytest.mark.parametrize("format", [F16, BF16, E4M3, E5M2, E3M2, E2M3, E2M1], ids=str)
def test_many_values_get_the_codes_that_a_cast_gives(format):
    codes = np.resize(np.arange(2**format.bits, dtype=format.codes_dtype), (2**8, 2**8))
    with np.errstate(invalid="ignore"):
        values = codes.view(format.dtype).astype(np.float64)
    is_nan = np.isnan(values)
    values[is_nan] = np.copysign(np.nan, values[is_nan])
    for view in values, values.T, values[::2, ::-1]:
        np.testing.assert_array_equal(
            format.codes(view), view.astype(format.dtype).view(codes.dtype)
        )
