"""`assert_gemm` in ordinary tests, with their own parameters and tensors.

pytest examples/test_assert_gemm.py
"""

import pytest
import torch

from pytest_cutlass import assert_gemm, exact_operands

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("tokens", [1, 77])
def test_a_linear_layer(tokens):
    layer = torch.nn.Linear(512, 384, device=DEVICE)
    x = torch.randn(3, tokens, 512, device=DEVICE)
    assert_gemm(layer(x).relu(), x, layer.weight.T, bias=layer.bias, activation="relu")


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
@pytest.mark.parametrize(("m", "n", "k"), [(16, 7168, 2048), (4096, 4096, 4096)])
def test_fp8_with_a_scale_for_each_row_and_column(m, n, k):
    a, b = exact_operands(m, n, k, a="e4m3", device=DEVICE)
    b = b.T.contiguous().T
    scale_a, scale_b = (2.0 ** torch.randint(-4, 2, it, device=DEVICE) for it in ((m, 1), (1, n)))
    out = torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16)
    assert_gemm(out, a, b, scale_a=scale_a, scale_b=scale_b)
