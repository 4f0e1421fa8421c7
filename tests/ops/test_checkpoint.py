import json
import os
import signal
import subprocess
import sys
import time

import pytest
import safetensors
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from pytest_cutlass import ops
from pytest_cutlass.cli import app
from pytest_cutlass.ops import tensor_files

COMMAND = sys.executable, "-c", "from pytest_cutlass.cli import app; app()", "compress"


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


@pytest.fixture
def compress(tmp_path, monkeypatch):
    """Runs the command in a folder of its own, on `in` if tensors are given."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, tensors=None, notes=None):
        if tensors is not None:
            save_file(tensors, "in", notes)
        return CliRunner().invoke(app, ["compress", *arguments])

    return run


@pytest.mark.parametrize("arch", ["sm80", "sm90", "sm100"])
def test_a_checkpoint_comes_back_whole(compress, arch):
    tensors = {
        "odd bytes": torch.arange(3, dtype=torch.uint8),
        "half[0]": ops.prune(weight(70, 203)),
        "single": ops.prune(weight(5, 6, dtype=torch.float)),
        "fp8": ops.prune((weight(9, 64).float() + 0.5).to(torch.float8_e4m3fn)),
        "empty": weight(0, 8),
        "bias": weight(7, dtype=torch.double),
        "step": torch.tensor(3),
        "mask": weight(1, 4, 4),
        "positions": torch.arange(8).view(1, 8),
    }
    packed = compress("in", "out", "--arch", arch, tensors=tensors, notes={"format": "pt"})
    assert f"4 matrices packed for {arch}" in packed.stdout
    assert "tensors: 9 of 9" in packed.stderr
    assert load_file("out")["half[0].values"].equal(ops.compress(tensors["half[0]"], arch).values)
    assert compress("--restore", "out", "back").exit_code == 0
    assert same(load_file("back"), tensors)
    assert notes_of("back") == {"format": "pt"}


def test_options_choose_what_is_pruned_along_which_extent_and_in_which_type(compress):
    dense = weight(8, 32, dtype=torch.float)
    tensors = {"h.0.w": dense, "h.1.w": dense.T.contiguous(), "h.2.w": dense + 1, "wte": dense + 2}
    options = "--prune --dtype bf16 --tile-k 64 --include h.* --exclude *2* --transpose h.1.w"
    assert compress("in", "out", *options.split(), tensors=tensors).exit_code == 0
    layout = {"shape": [8, 32], "arch": "sm90", "tile_k": 64}
    assert json.loads(notes_of("out")["pytest_cutlass"]) == {
        "version": 1,
        "tensors": {
            "h.0.w": layout | {"transposed": False},
            "h.1.w": layout | {"transposed": True},
        },
    }
    compress("--restore", "out", "back")
    pruned = ops.prune(dense.bfloat16())
    assert same(load_file("back"), tensors | {"h.0.w": pruned, "h.1.w": pruned.T})


def test_scales_are_packed_only_by_name_and_a_private_file_stays_so(compress, tmp_path):
    tensors = {f"h.{i}.{name}": weight(4, 8) for i in (0, 1) for name in ("w", "w_scale_inv")}
    (tmp_path / "out").touch(0o600)
    result = compress("in", "out", "--prune", tensors=tensors)
    assert result.stdout.splitlines()[1:] == ["      2  h.*.w"]
    assert load_file("out")["h.0.w_scale_inv"].equal(weight(4, 8))
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600
    compress("in", "out", "--prune", "--include", "h.0.w_scale_inv")
    assert "h.0.w_scale_inv.values" in load_file("out")


def test_a_version_1_file_opens(compress):
    metadata = torch.zeros(64 * 32 // 8, dtype=torch.uint8)
    metadata[0], metadata[4] = 0xD4, 0x0C
    packed = {"shape": [2, 8], "transposed": False, "arch": "sm90", "tile_k": 32}
    record = json.dumps({"version": 1, "tensors": {"w": packed}})
    values = torch.tensor([[1, 2, 3, 4, 0, 0, 0, 0], [5, 6, 0, 0, 0, 0, 0, 0]]).half()
    tensors = {"w.values": values, "w.metadata": metadata}
    compress("--restore", "in", "out", tensors=tensors, notes={"pytest_cutlass": record})
    assert load_file("out")["w"].tolist() == [[1, 2, 0, 0, 0, 3, 0, 4], [5, 0, 0, 6, 0, 0, 0, 0]]


def record(**changes):
    packed = {"shape": [2, 8], "transposed": False, "arch": "sm90", "tile_k": 128}
    return {"pytest_cutlass": json.dumps({"version": 1, "tensors": {"w": packed}} | changes)}


OVERFULL = torch.zeros(8, 16).half()
OVERFULL[5, 8:11] = 1


@pytest.mark.parametrize(
    ("arguments", "tensors", "notes", "message"),
    [
        ("in out", {"w": OVERFULL}, None, "w: row 5, column 8: more than 2 of the 4"),
        ("in out --transpose w", {"w": OVERFULL.T.contiguous()}, None, "its transpose, row 5,"),
        (
            "in out --dtype f16",
            {"w": OVERFULL.float() * 1e6},
            None,
            "w: it has values that are too",
        ),
        ("in out --dtype f32", {"w": OVERFULL}, None, "valid: f16, bf16"),
        ("in out --arch sm91", {"w": OVERFULL}, None, "did you mean sm90"),
        ("in out --tile-k 48", {"w": OVERFULL}, None, "a multiple of 32"),
        ("in out --prune --exclude emb*", {"w": OVERFULL}, None, "'emb*' matches no tensor"),
        ("in out", {"b": weight(4)}, None, "nothing to compress"),
        ("in out", {"w": OVERFULL, "w.values": weight(4)}, None, "a name that is taken"),
        ("in in --prune", {"w": OVERFULL}, None, "is the input"),
        ("in . --prune", {"w": OVERFULL}, None, "no regular file"),
        ("in nowhere/out --prune", {"w": OVERFULL}, None, "there is no folder"),
        ("in new/ --prune", {"w": OVERFULL}, None, "names a folder"),
        ("/dev/null out", {"w": OVERFULL}, None, "/dev/null is not a whole"),
        ("missing out", {"w": OVERFULL}, None, "missing: No such file"),
        ("out back", {"w": OVERFULL}, None, "out is not a whole safetensors file"),
        ("in out", {"w": OVERFULL}, record(), "compressed already"),
        ("--restore in out", {"w": OVERFULL}, None, "no record of a layout"),
        ("--restore in out --prune", {"w": OVERFULL}, record(), "takes no other option"),
        ("--restore in out", {"w": OVERFULL}, record(), "lacks a usable w.values"),
        ("--restore in out", {"w": OVERFULL}, record(version=2, tensors=0), "reads version 1"),
        ("--restore in out", {"w": OVERFULL}, record(tensors=0), "damaged record"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(
    compress, tmp_path, arguments, tensors, notes, message
):
    save_file(tensors, "in", notes)
    (tmp_path / "out").write_text("an earlier result")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = compress(*arguments.split())
    assert result.exit_code == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def write_zeros(path, count, shape):
    entry = tensor_files.Entry("F16", shape, 2 * shape[0] * shape[1])
    with tensor_files.writing(path, {f"w{i}": entry for i in range(count)}, {}) as store:
        store(f"w{count - 1}", torch.zeros(shape).half())  # the others are a hole in the file


def test_memory_follows_the_largest_tensor_and_not_the_file(tmp_path):
    def peak(count):
        write_zeros(tmp_path / "in", count, (2048, 4096))
        process = subprocess.Popen([*COMMAND, "in", "out"], cwd=tmp_path)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        assert status == 0
        return usage.ru_maxrss * 1024

    assert peak(32) - peak(2) < 4 * 2**24  # 30 more tensors, of 2^24 bytes each


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_run_leaves_nothing_behind(tmp_path, ending):
    write_zeros(tmp_path / "in", 200, (2048, 4096))
    command = "env", "--default-signal", *COMMAND, "in", "out"
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not list(tmp_path.glob(".*/draft")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(ending)
    assert process.returncode != 0
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
