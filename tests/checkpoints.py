"""What the tests of `pytest-cutlass compress` share."""

import json

import safetensors
import torch
from typer.testing import CliRunner

from pytest_cutlass.cli import app

FP4, E4M3, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn, torch.float8_e8m0fnu
LARGEST = torch.tensor([[65504] + [0] * 63]).half()


def compress(arguments):
    return CliRunner().invoke(app, ["compress", *arguments.split()])


def weight(*shape, dtype=torch.half):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 30).to(dtype)


def same(first, second):
    def bits(tensors):
        return {
            name: (each.dtype, each.shape, each.flatten().view(torch.uint8).tolist())
            for name, each in tensors.items()
        }

    return bits(first) == bits(second)


def notes_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()


def record(**changes):
    packed = {"shape": [2, 8], "transposed": False, "arch": "sm90", "tile_k": 128}
    return {"pytest_cutlass": json.dumps({"version": 1, "tensors": {"w": packed}} | changes)}


def random_bytes(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(0)).byte()


def sparse_fp4(rows, k):
    """No pair that stays is zero."""
    kept = torch.rand(rows, k // 8, 4, generator=torch.Generator().manual_seed(0)).argsort() < 2
    return (random_bytes(0, 256, rows, k // 2) | 1) * kept.flatten(1)


def fp4_file(*scales, dtype=E4M3):
    return {"w": sparse_fp4(1, 64), "w_scale": torch.tensor([scales]).to(dtype)}


GOOD_FP4 = fp4_file(1, 1, 2, 2)
