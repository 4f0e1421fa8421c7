"""What `pytest-cutlass compress` reads and writes: a file or a model's folder, and nothing else."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from checkpoints import compress, same, weight
from safetensors.torch import load_file, save_file

from pytest_cutlass import ops
from pytest_cutlass.ops import tensor_files

COMMAND = sys.executable, "-c", "from pytest_cutlass.cli import app; app()", "compress"
INDEX = "model.safetensors.index.json"
PRUNE = "--arch=sm80 --prune --include=*.mlp.w"
QUANTIZED = ops.quantize(ops.prune(weight(4, 64), pairs=True), scale_vector=32)
SHARDS = {
    "model-1.safetensors": {
        "embed": weight(8, 32),
        "h.0.mlp.w": weight(4, 32),
        "q": QUANTIZED.values,
    },
    "model-2.safetensors": {"h.1.mlp.w": weight(2, 4, 32), "q_scale": QUANTIZED.scales},
    "model-3.safetensors": {"lm_head": weight(8, 32)},
}


@pytest.fixture
def model(tmp_path, monkeypatch):
    """As a downloader leaves it: each shard is a link into a store that other models share."""
    monkeypatch.chdir(tmp_path)
    for folder in "blobs", "model/.git", "words":
        Path(folder).mkdir(parents=True)
    Path("model/tokenizer").symlink_to("../words")
    Path("words/circle").symlink_to("../model")
    for name, tensors in SHARDS.items():
        save_file(tensors, f"blobs/{name}")
        Path("model", name).symlink_to(f"../blobs/{name}")
    homes = {tensor: shard for shard, tensors in SHARDS.items() for tensor in tensors}
    index = {"metadata": {"total_size": 0, "kept": 1}, "weight_map": homes}
    Path("model", INDEX).write_text(json.dumps(index), "utf-8-sig")
    for name in "config.json", "tokenizer/vocab.txt", ".git/HEAD":
        Path("model", name).write_text(name)


def files(folder="."):
    return {str(each): each.read_bytes() for each in Path(folder).rglob("*") if each.is_file()}


def loaded(folder):
    """Through its index, which must name each tensor of each shard."""
    index = json.loads(Path(folder, INDEX).read_text("utf-8-sig"))
    shards = {name: load_file(Path(folder, name)) for name in SHARDS}
    assert index["weight_map"] == {name: shard for shard in shards for name in shards[shard]}
    tensors = {name: each for shard in shards.values() for name, each in shard.items()}
    return tensors, index["metadata"]


def test_a_folder_is_packed_with_its_index_and_its_other_files(model):
    assert "2 matrices pruned and packed" in compress(f"model packed/ {PRUNE}").stdout
    (dense, _), (packed, metadata) = loaded("model"), loaded("packed")
    assert metadata == {"total_size": sum(each.nbytes for each in packed.values()), "kept": 1}
    assert dense.keys() - packed.keys() == {"h.0.mlp.w", "h.1.mlp.w"}
    assert Path("packed/tokenizer/vocab.txt").read_text() == "tokenizer/vocab.txt"
    assert not Path("packed/.git").exists()
    assert compress("--restore packed back").exit_code == 0
    pruned = {name: ops.prune(each) for name, each in dense.items() if "mlp" in name}
    assert same(loaded("back")[0], dense | pruned)


def test_a_weights_scales_may_lie_in_another_shard(model):
    for _ in range(2):
        assert compress("model model/packed --fp4 --force").exit_code == 0
    assert not Path("model/packed/packed").exists()
    assert "q.scales" in load_file("model/packed/model-1.safetensors")
    compress("--restore model/packed back")
    assert same(loaded("back")[0], loaded("model")[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"blobs/model-1.safetensors blobs/model-2.safetensors {PRUNE}", "--force replaces it"),
        (f"model/model-1.safetensors model/model-2.safetensors {PRUNE}", "give its folder as IN"),
        (f"model/model-1.safetensors dangling {PRUNE}", "dangling exists"),
        ("--restore packed blobs/model-2.safetensors", "--force replaces it"),
        (f"model blobs {PRUNE}", "--force replaces it"),
        (f"model blobs --force {PRUNE}", "is the input, behind a link"),
        (f"model model/. --force {PRUNE}", "is the input"),
        (f"model packed --force {PRUNE}", "no folder; name a folder"),
        (f"blobs/model-1.safetensors model/model-1.safetensors --force {PRUNE}", "is the input"),
        ("model/.git out", "holds no .safetensors file"),
        ("model out --arch=sm80 --include=*.mlp.w", "h.0.mlp.w: row 0"),
    ],
)
def test_nothing_that_exists_is_replaced_unasked(model, arguments, message):
    assert compress(f"model/model-1.safetensors packed {PRUNE}").exit_code == 0
    Path("blobs/model-2.safetensors").chmod(0o444)
    Path("dangling").symlink_to("blobs/absent")
    before = files(), sorted(Path().iterdir())
    result = compress(arguments)
    assert (result.exit_code, message in result.stderr) == (4, True), result.stderr
    assert (files(), sorted(Path().iterdir())) == before


def test_force_replaces_a_link_and_keeps_what_else_a_folder_holds(model):
    before = files("blobs")
    compress(f"blobs/model-1.safetensors model/model-2.safetensors --force {PRUNE}")
    assert "h.0.mlp.w.values" in load_file("model/model-2.safetensors")
    assert "index.json is of another model" in compress(f"blobs model --force {PRUNE}").stderr
    Path("model", INDEX).unlink()
    compress(f"blobs model --force {PRUNE}")
    Path("link").symlink_to("blobs")
    assert compress("--restore model link --force").exit_code == 0
    assert not Path("link").is_symlink()
    assert "h.1.mlp.w.values" in load_file("model/model-2.safetensors")
    assert (files("blobs"), Path("model/config.json").read_text()) == (before, "config.json")


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("{", "is not an index of shards"),
        ('{"weight_map": {"w": "../blobs/model-1.safetensors"}}', "not a file beside it"),
        ('{"weight_map": {"w": "absent"}}', "model/absent: No such file"),
    ],
)
def test_a_faulty_index_is_named(model, index, message):
    Path("model", INDEX).write_text(index)
    assert message in compress(f"model out {PRUNE}").stderr


def write_zeros(path, count, shape):
    entry = tensor_files.Entry("F16", shape, 2 * shape[0] * shape[1])
    with tensor_files.writing(path, {f"w{i}": entry for i in range(count)}, {}) as store:
        store(f"w{count - 1}", torch.zeros(shape).half())  # the others are a hole in the file


def test_memory_follows_the_largest_tensor_and_not_the_file(tmp_path):
    def peak(count):
        write_zeros(tmp_path / "in", count, (2048, 4096))
        process = subprocess.Popen([*COMMAND, "in", "out", "--arch=sm100", "--force"], cwd=tmp_path)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        assert status == 0
        return usage.ru_maxrss * 1024

    assert peak(32) - peak(2) < 4 * 2**24  # 30 more tensors, of 2^24 bytes each


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_run_leaves_nothing_behind(tmp_path, ending):
    write_zeros(tmp_path / "in", 200, (2048, 4096))
    command = "env", "--default-signal", *COMMAND, "in", "out", "--arch=sm100"
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not list(tmp_path.glob(".*/draft")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(ending)
    assert process.returncode != 0
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
