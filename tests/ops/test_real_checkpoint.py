"""distilgpt2 through `pytest-cutlass compress`, and one of its layers through a sparse kernel."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from pytest_cutlass import ops
from pytest_cutlass.cli import app
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.executors.cuda.device import find_gpu
from pytest_cutlass.oracle.comparison import compare
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.oracle.reference import bounded_reference
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.toolchain.cutlass import find_cutlass

WEIGHTS = "*.c_*.weight"  # GPT-2 stores these as [in, out]
LAYER = "transformer.h.0.mlp.c_fc.weight"


@pytest.fixture(scope="module")
def source():
    if path := os.getenv("PYTEST_CUTLASS_TEST_CHECKPOINT"):
        return path
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")


def there_and_back(source, folder, options):
    """The original, the compressed and the restored checkpoint."""
    source, packed, restored = map(str, (source, folder / "packed", folder / "restored"))
    for arguments in [source, packed, *options.split()], ["--restore", packed, restored]:
        result = CliRunner().invoke(app, ["compress", *arguments])
        assert result.exit_code == 0, result.output
    return tuple(map(load_file, (source, packed, restored)))


@pytest.fixture(scope="module")
def files(source, tmp_path_factory):
    options = f"--prune --dtype f16 --include {WEIGHTS} --transpose {WEIGHTS}"
    options += " --arch sm90 --tile-k 64"
    return there_and_back(source, tmp_path_factory.mktemp("checkpoint"), options)


def test_its_weights_come_back_pruned_and_the_rest_unchanged(files):
    original, packed, restored = files
    assert restored.keys() == original.keys()
    assert f"{LAYER}.values" in packed
    for name, tensor in original.items():
        if name in packed:
            assert restored[name].equal(tensor)
            continue
        groups = tensor.half().T.reshape(-1, 4)
        dropped = groups.abs().argsort(dim=1, descending=True, stable=True)[:, 2:]
        assert restored[name].T.reshape(-1, 4).equal(groups.scatter(1, dropped, 0))


def assert_is_sparse_nvfp4_of(restored, dense):
    """The dropped pairs are zero, and the rest is within FP4's widest half step: 1 in 6."""
    pairs = dense.double().reshape(-1, 4, 2)
    dropped = pairs.square().sum(2).argsort(dim=1, descending=True, stable=True)[:, 2:, None]
    assert not restored.reshape(-1, 4, 2).take_along_dim(dropped, 1).any()
    blocks = pairs.scatter(1, dropped.expand(-1, -1, 2), 0).view(-1, 32)
    # A scale errs by up to 1 in 16, or by 2^-10 of 448 where it is subnormal.
    step = blocks.abs().amax(1, keepdim=True) * 17 / 16 / 6 + dense.abs().max() / 448 / 2**10
    assert ((restored.reshape(-1, 32) - blocks).abs() <= step).all()


def test_its_weights_are_quantised_to_sparse_nvfp4(source, tmp_path):
    weights = "*.h.0.*.c_*.weight"
    options = f"--prune --dtype nvfp4 --include {weights} --transpose {weights}"
    original, packed, restored = there_and_back(source, tmp_path, options)
    assert restored.keys() == original.keys()
    assert len(original.keys() - packed.keys()) == 4
    for name, tensor in original.items():
        if name in packed:
            assert restored[name].equal(tensor)
        else:
            assert_is_sparse_nvfp4_of(restored[name].T, tensor.T)


def test_a_layer_in_dense_nvfp4_is_pruned_and_quantised_again(source, tmp_path):
    layer = ops.quantize(load_file(source)[LAYER].T)
    parts = {"w": layer.values, "w_scale": layer.scales, "w_scale_2": layer.global_scale}
    save_file(parts, tmp_path / "dense")
    options = "--fp4 --prune --dtype nvfp4 --include w"
    *_, restored = there_and_back(tmp_path / "dense", tmp_path, options)
    result = ops.Quantized(*(restored[name] for name in parts))
    assert_is_sparse_nvfp4_of(*(ops.dequantize(each, torch.float64) for each in (result, layer)))


@pytest.mark.skipif(getattr(find_gpu(), "capability", 0) != 90, reason="needs Hopper")
def test_a_layer_multiplies_correctly_straight_from_the_file(files, compiler):
    _, packed, restored = files
    weight = restored[LAYER].T
    (m, k), n = weight.shape, 256
    entry = {"op": "sparse_gemm", "arch": "sm90", "a": "f16", "shapes": f"{m}x{n}x{k}"}
    ((_, (case,)),) = Entry.read(entry)[0].listings()
    kernel, problem = case.subject.kernel, case.problem
    builder = Builder(find_cutlass(), default_cache())
    subject = replace(case.subject, built=builder.build([kernel], print)[kernel])
    tokens = torch.randn(n, k, generator=torch.Generator().manual_seed(0)).half()
    tensors = {"a": packed[f"{LAYER}.values"], "metadata": packed[f"{LAYER}.metadata"]}
    tensors |= {"b": tokens, "c": torch.zeros(m, n), "d": torch.full((m, n), np.nan)}
    tensors = {name: tensor.cuda() for name, tensor in tensors.items()}
    subject.launch(problem, case.options, tensors)
    a, b, d = (each[None].double().cpu().numpy() for each in (weight, tokens.T, tensors["d"]))
    reference = bounded_reference(problem, kernel.contract, Inputs(Operand(a), Operand(b), None))
    assert not compare(d, reference, kernel.d).wrong.size
