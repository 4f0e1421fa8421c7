import numpy as np
import pytest
import torch
from torch.nn import functional

from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.formats import F32

TORCH = {
    Activation.RELU: functional.relu,
    Activation.GELU: functional.gelu,
    Activation.GELU_TANH: lambda x: functional.gelu(x, approximate="tanh"),
    Activation.SILU: functional.silu,
}
X = F32.round(
    np.concatenate([np.linspace(-40, 40, 80_001), 10.0 ** np.arange(-30, 12) * [[1], [-1]]], None)
)


def share(activation, found, error=0.0):
    bound = activation.bound(X, np.full(X.shape, error), F32)
    return np.max(np.abs(found - activation.of(X)) / np.maximum(bound, 1e-300))


@pytest.mark.parametrize("activation", TORCH)
def test_the_reference_is_torchs_function_in_float64(activation):
    expected = TORCH[activation](torch.from_numpy(X)).numpy()
    np.testing.assert_allclose(activation.of(X), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("activation", TORCH)
def test_float32_meets_the_bound_and_a_pass_through_bf16_does_not(activation):
    x = torch.from_numpy(X).float()
    assert share(activation, TORCH[activation](x).numpy()) <= 1
    assert share(activation, TORCH[activation](x).bfloat16().float().numpy()) > 2


@pytest.mark.parametrize("activation", TORCH)
def test_an_error_in_the_argument_nearly_reaches_the_bound_and_never_passes_it(activation):
    shares = [share(activation, activation.of(X + error), 0.5) for error in (-0.5, 0.5)]
    assert 0.9 < max(shares) <= 1 + 1e-12


def test_the_tanh_approximation_is_no_gelu():
    assert share(Activation.GELU, Activation.GELU_TANH.of(X)) > 100
