"""`auto` multiplies float32 as torch's settings say: one for convolutions, and one for products."""

import pytest
import torch
from hardware import cpu_and_cuda, from_ampere, on_hopper

from pytest_cutlass import ops
from pytest_cutlass.core.terms import Target
from pytest_cutlass.ops import fused

FINE = 1 + 2**-12  # TF32 has 10 fraction bits, and makes this 1


@pytest.fixture
def allow():
    settings = torch.backends.cudnn.conv, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    before = [each.fp32_precision for each in settings]

    def allow(convolutions, products):
        settings[0].fp32_precision = "tf32" if convolutions else "ieee"
        settings[1].fp32_precision = "tf32" if products else "ieee"
        settings[2].fp32_precision = "bf16" if products else "ieee"

    yield allow
    for each, value in zip(settings, before, strict=True):
        each.fp32_precision = value


@cpu_and_cuda(from_ampere)
@pytest.mark.parametrize("products", [False, True])
def test_a_plan_follows_the_setting_for_convolutions_at_each_call(allow, device, products):
    grid = ops.VoxelGrid(3 * torch.arange(3 * 256, device=device).view(-1, 3))
    plan = ops.ConvolutionPlan(grid, 3, target=grid)
    features = torch.full((256, 64), FINE, device=device, requires_grad=True)
    weights = torch.full((64, 64, 3, 3, 3), 1.0, device=device, requires_grad=True)
    allow(convolutions=False, products=products)
    output = plan.execute(features, weights)
    output.backward(torch.full_like(output, FINE))
    assert output.unique().tolist() == features.grad.unique().tolist() == [64 * FINE]
    assert weights.grad.max() > 256
    if device == "cuda":
        allow(convolutions=True, products=products)
        assert plan.execute(features, weights).unique().tolist() == [64]


@on_hopper
@pytest.mark.parametrize("convolutions", [False, True])
@pytest.mark.parametrize(("products", "expected"), [(False, 64 * FINE), (True, 64)])
def test_a_fused_product_follows_the_setting_for_products(allow, convolutions, products, expected):
    x, y = torch.full((64, 64), FINE, device="cuda"), torch.ones(62, 62, device="cuda")
    allow(convolutions, products)
    assert ops.fused_matmul(x, y, pad=1, border=1).unique().tolist() == [expected]
    assert ops.fused_matmul(x, y, pad=1, border=1, strategy="fused").unique().tolist() == [64]


def test_by_default_a_made_up_hopper_gets_no_tf32_kernel(monkeypatch):
    monkeypatch.setattr(fused, "target_for", lambda kind, device: Target.SM90)
    monkeypatch.setattr(fused._Product, "apply", lambda *_: pytest.fail("it took the kernel"))
    assert ops.fused_matmul(torch.full((8, 8), FINE), torch.ones(8, 8)).min() == 8 * FINE
