"""The tensor-core model, `ops.compress` and `assert_gemm` beside peers, and the time to a verdict.

make bench
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import torch
from torch.sparse._semi_structured_conversions import sparse_semi_structured_from_dense_cutlass

from pytest_cutlass import assert_gemm, ops
from pytest_cutlass.arch import modelled_unit
from pytest_cutlass.numerics.formats import E4M3, F16, TF32, binade
from pytest_cutlass.numerics.tensor_core import multiply

EXAMPLE = Path(__file__).parents[1] / "examples/test_torch_gemm.py"
M, N, K = 256, 256, 1024
SIDE = 8192
RUNS = 5


def in_numpy(a, b, formats, unit):
    a_power, b_power = (np.maximum(binade(x), formats[0].least_normal) * (x != 0) for x in (a, b))
    total = np.zeros((M, N))
    for k in (slice(first, first + unit.block) for first in range(0, K, unit.block)):
        top = np.maximum((a_power[:, k, None] * b_power[k]).max(axis=1), binade(total))
        step = top * 2.0**-unit.aligned_bits
        terms = np.trunc(a[:, k, None] * b[k] / step[:, None]).sum(axis=1)
        total = (np.trunc(total / step) + terms) * step
        step = np.maximum(binade(total), 2.0**-126) * 2.0**-unit.kept_bits
        total = np.trunc(total / step) * step
    return total


def model(format):
    rng = np.random.default_rng(0)
    a, b = (
        format.round(rng.normal(size=shape).astype("f2").astype("f8")) for shape in ((M, K), (K, N))
    )
    arguments = a, b, (format, format), modelled_unit(90, format)
    assert np.array_equal(multiply(*arguments), in_numpy(*arguments))
    ours, peer = (
        M * N * K / np.median(timeit.repeat(lambda f=f: f(*arguments), number=1, repeat=RUNS))
        for f in (multiply, in_numpy)
    )
    print(f"model, {format}: {ours / 1e9:.1f} billion products a second, {ours / peer:.0f}x NumPy")


def compress(device):
    """Beside torch's own converter for CUTLASS, which is also written in torch."""
    weight = ops.prune(torch.randn(SIDE, SIDE, device=device).half())

    def seconds(function):
        def run():
            function(weight)[0].flatten()[:1].cpu()  # waits for the device

        return np.median(timeit.repeat(run, number=1, repeat=RUNS + 1)[1:])

    ours = seconds(lambda weight: [ops.compress(weight, "sm90", tile_k=128).metadata])
    peer = seconds(sparse_semi_structured_from_dense_cutlass)
    print(f"compress f16 {SIDE}x{SIDE}, {device}: {ours * 1e3:.1f} ms, {peer / ours:.1f}x torch's")


def verdict_seconds():
    """Of all tests but the first, which waits for the worker's imports; and of the whole run."""
    with tempfile.NamedTemporaryFile() as junit:
        command = (
            sys.executable,
            "-m",
            "pytest",
            f"{EXAMPLE}::on_the_cpu",
            f"--junitxml={junit.name}",
        )
        subprocess.run(command, check=True, capture_output=True)
        suite = ElementTree.parse(junit.name).find("testsuite")
    return sum(float(each.get("time")) for each in suite[1:]), float(suite.get("time"))


def assertion(side=4096):
    """Beside the usual test, a float32 product under `assert_close`."""
    a, b = (torch.randn(side, side).bfloat16() for _ in "ab")
    out = (a.float() @ b.float()).bfloat16()

    def usual():
        torch.testing.assert_close(out.float(), a.float() @ b.float(), rtol=1e-2, atol=1e-2)

    calls = lambda: assert_gemm(out, a, b), usual
    ours, peer = (np.median(timeit.repeat(each, number=1, repeat=RUNS)) for each in calls)
    print(f"assert_gemm, bf16 {side}^3: {ours:.2f} s, {peer / ours:.1f}x assert_close")


assertion()
for each in ["cpu", *["cuda"] * torch.cuda.is_available()]:
    compress(each)
for each in F16, TF32, E4M3:
    model(each)
checks, whole = np.median([verdict_seconds() for _ in range(RUNS)], axis=0)
print(f"CPU candidate, standard level: {checks:.1f} s, and {whole:.1f} s with start-up")
