import pytest
import torch
from hardware import cpu_and_cuda, on_hopper

from pytest_cutlass import ops

devices = cpu_and_cuda(on_hopper)
E4M3 = torch.float8_e4m3fn


def arguments(m=5, n=24, k=48, device="cpu", x_dtype=E4M3):
    """Exact in any order."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randint(-2, 3, shape, generator=generator).to(device, torch.float32)

    operands = {"x": draw(m, k).to(x_dtype), "y": draw(n, k).to(E4M3).T}
    return operands | {"scale_x": 2 ** draw(m, 1), "scale_y": 2 ** draw(1, n)}


def expected(x, y, scale_x, scale_y, dtype=torch.bfloat16):
    return ((x.double() * scale_x) @ (y.double() * scale_y)).to(dtype)


@devices
@pytest.mark.parametrize("fast_accum", [False, True])
@pytest.mark.parametrize("shape", [(1, 8, 16), (131, 136, 1168), (0, 8, 16), (3, 8, 0)], ids=str)
def test_rows_of_x_and_columns_of_y_are_scaled(device, shape, fast_accum):
    given = arguments(*shape, device)
    assert torch.equal(ops.scaled_matmul(**given, fast_accum=fast_accum), expected(**given))


@devices
def test_it_takes_mixed_types_flat_scales_and_any_strides(device):
    x, y, scale_x, scale_y = (given := arguments(device=device, x_dtype=torch.float8_e5m2)).values()
    strided = scale_x.repeat(1, 2)[:, 1]
    d = ops.scaled_matmul(
        x.T.contiguous().T, y.contiguous(), strided, scale_y[0], out_dtype=torch.float32
    )
    assert torch.equal(d, expected(**given, dtype=torch.float32))


@on_hopper
@pytest.mark.parametrize("fast_accum", [False, True])
@pytest.mark.parametrize("shape", [(300, 272, 4224), (8192, 8208, 4224)], ids=str)
def test_it_has_the_bits_of_torch(shape, fast_accum):
    (m, n, k), _ = shape, torch.manual_seed(0)
    x, y = (torch.randn(rows, k, device="cuda").to(E4M3) for rows in (m, n))
    given = x, y.T, torch.rand(m, 1, device="cuda"), torch.rand(1, n, device="cuda")
    torchs = torch._scaled_mm(*given, out_dtype=torch.bfloat16, use_fast_accum=fast_accum)
    assert torch.equal(ops.scaled_matmul(*given, fast_accum=fast_accum), torchs)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": torch.ones(5, 48)}, TypeError, "x and y must be among float8_e4m3fn"),
        ({"scale_x": torch.ones(5).half()}, TypeError, "the scales must be among float32"),
        ({"scale_x": 1.0}, TypeError, "torch tensor, and got float"),
        ({"out_dtype": E4M3}, TypeError, "`out_dtype` must be among bfloat16"),
        ({"scale_x": torch.ones(5, device="meta")}, ValueError, "share a device: got cpu and meta"),
        ({"x": arguments(k=32)["x"]}, ValueError, r"got \[5, 32\] and \[48, 24\]"),
        (arguments(k=40), ValueError, "K must be a multiple of 16 and N of 8"),
        (arguments(n=12), ValueError, "they are 48 and 12"),
        ({"scale_y": torch.ones(24, 1)}, ValueError, r"`scale_y` must be \[24\] or \[1, 24\]"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(changes, error, message):
    with pytest.raises(error, match=message):
        ops.scaled_matmul(**arguments() | changes)
