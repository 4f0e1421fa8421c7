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


FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP4, E4M3, E8M0 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn, torch.float8_e8m0fnu


def random_bytes(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(0)).byte()


def sparse_fp4(rows, k):
    """No pair that stays is zero."""
    kept = torch.rand(rows, k // 8, 4, generator=torch.Generator().manual_seed(0)).argsort() < 2
    return (random_bytes(0, 256, rows, k // 2) | 1) * kept.flatten(1)


def values_of(packed, scales):
    codes = torch.stack([packed.view(torch.uint8) & 15, packed.view(torch.uint8) >> 4], dim=2)
    blocks = FP4_VALUES[codes.long()].view(*scales.shape, -1)
    return (blocks * scales.float()[..., None]).flatten(1)


@pytest.mark.parametrize(
    ("name", "dtype", "scale_dtype", "vector", "copies", "global_name"),
    [
        ("weight", torch.uint8, E4M3, 32, 2, "weight_scale_2"),
        ("weight_packed", torch.uint8, E4M3, 32, 2, "weight_global_scale"),
        ("weight", FP4, E4M3, 32, 1, "weight_scale_2"),
        ("weight", torch.uint8, torch.uint8, 32, 1, "weight_scale_2"),
        ("weight", torch.uint8, torch.uint8, 32, 2, "input_scale"),
        ("weight_packed", torch.uint8, torch.uint8, 64, 2, "input_scale"),
        ("weight", FP4, E8M0, 64, 1, "input_scale"),
    ],
    ids=str,
)
def test_packed_fp4_gets_the_sparse_kernels_scales_and_comes_back_whole(
    compress, name, dtype, scale_dtype, vector, copies, global_name
):
    packed, scales = sparse_fp4(130, 320), random_bytes(1, 127, 130, 320 // vector)
    others = {f"h.{global_name}": torch.tensor(0.3), "embed": weight(8, 32)}
    tensors = others | {
        f"h.{name}": packed.view(dtype),
        "h.weight_scale": scales.repeat_interleave(copies, 1).view(scale_dtype),
    }
    assert "1 matrix packed for sm100" in compress("in", "out", "--fp4", tensors=tensors).stdout
    expected = ops.compress(packed.view(FP4), "sm100")
    parts = {
        f"h.{name}.values": expected.values.view(torch.uint8),
        f"h.{name}.metadata": expected.metadata,
        f"h.{name}.scales": ops.swizzle_scales(scales).view(scale_dtype),
    }
    assert same(load_file("out"), others | parts)
    assert compress("--restore", "out", "back").exit_code == 0
    assert same(load_file("back"), tensors)


def test_fp4_may_be_empty_or_have_no_block_scales(compress):
    tensors = {"bare": sparse_fp4(3, 24), "w": sparse_fp4(3, 32), "w_scale": torch.ones(3, 1)}
    for name, rows, k in ("flat", 0, 64), ("thin", 4, 0):
        tensors[name] = sparse_fp4(rows, k)
        tensors[f"{name}_scale"] = torch.ones(rows, k // 16).to(E4M3)
    assert "4 matrices packed" in compress("in", "out", "--fp4", tensors=tensors).stdout
    assert {name for name in load_file("out") if "scale" in name} == {
        "w_scale",
        "flat.scales",
        "thin.scales",
    }
    compress("--restore", "out", "back")
    assert same(load_file("back"), tensors)


def test_the_scale_of_a_block_of_zeros_gives_way_to_its_neighbour(compress):
    packed, scales = sparse_fp4(2, 32), torch.tensor([[2, 3], [5, 7]]).to(E4M3)
    packed[0, :8], packed[1, 8:] = 0x88, 0
    compress("in", "out", "--fp4", tensors={"w": packed, "w_scale": scales})
    compress("--restore", "out", "back")
    back = load_file("back")
    assert back["w_scale"].tolist() == [[3, 3], [5, 5]]
    assert values_of(back["w"], back["w_scale"]).equal(values_of(packed, scales))


@pytest.mark.parametrize(("format", "dtype", "vector"), [("nvfp4", E4M3, 16), ("mxfp4", E8M0, 32)])
def test_dense_fp4_is_pruned_and_quantised_again_under_its_global_scale(
    compress, format, dtype, vector
):
    packed, scales = random_bytes(0, 256, 9, 64), random_bytes(100, 127, 9, 128 // vector)
    tensors = {"w": packed, "w_scale": scales.view(dtype), "w_scale_2": torch.tensor(0.3)}
    compress("in", "out", "--fp4", "--prune", "--dtype", format, tensors=tensors)
    compress("--restore", "out", "back")
    back, pruned = load_file("back"), ops.prune(values_of(packed, scales.view(dtype)), pairs=True)
    expected = ops.quantize(pruned, format, scale_vector=2 * vector, global_scale=1)
    assert values_of(back["w"], back["w_scale"]).equal(ops.dequantize(expected))
    assert back["w_scale"].shape == scales.shape
    assert back["w_scale_2"].equal(tensors["w_scale_2"])


@pytest.mark.parametrize(("format", "vector"), [("nvfp4", 32), ("mxfp4", 64)])
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float], ids=str)
def test_floats_are_quantised_to_sparse_fp4(compress, format, vector, dtype):
    dense = weight(130, 192, dtype=dtype)
    pruned = ops.prune(dense, pairs=True)
    expected = ops.quantize(pruned, format, scale_vector=vector)
    elements = ops.compress(expected.values.view(FP4), "sm120")
    options = f"in out --dtype {format} --arch sm120 --transpose w".split()
    for source, more in (pruned, []), (dense, ["--prune"]):
        assert compress(*options, *more, tensors={"w": source.T.contiguous()}).exit_code == 0
        parts = {
            "w.values": elements.values.view(torch.uint8),
            "w.metadata": elements.metadata,
            "w.scales": ops.swizzle_scales(expected.scales),
            "w.global_scale": torch.as_tensor(expected.global_scale),
        }
        if format == "mxfp4":
            parts["w.scales"] = parts["w.scales"].view(torch.uint8)
        assert same(load_file("out"), parts)
    compress("--restore", "out", "back")
    assert load_file("back")["w"].dtype == dtype
    assert load_file("back")["w"].T.equal(ops.dequantize(expected, dtype))


def test_fp4_that_is_left_is_copied_and_pointed_out(compress):
    tensors = {"w": sparse_fp4(4, 32), "w_scale": torch.ones(4, 2).to(E4M3), "e": weight(4, 8)}
    result = compress("in", "out", "--prune", tensors=tensors)
    assert "such as w; --fp4 takes those" in result.stdout
    assert load_file("out")["w"].equal(tensors["w"])
    assert json.loads(notes_of("out")["pytest_cutlass"])["version"] == 1
    assert "--fp4" not in compress("in", "out", "--prune", "--exclude", "w").stdout


def test_fp4_whose_scales_were_not_found_is_pointed_out(compress):
    tensors = {"w": sparse_fp4(4, 32), "w_scales": torch.ones(4, 2).to(E4M3)}
    assert (
        "no block scales for 1, such as w;"
        in compress("in", "out", "--fp4", tensors=tensors).stdout
    )
    assert "no block scales" not in compress("in", "out", "--fp4", tensors=GOOD_FP4).stdout


def test_a_version_2_file_opens_and_is_what_is_written(compress):
    scales = {"name": "p_scale", "dtype": "F8_E4M3", "format": "nvfp4", "vector": 16}
    kinds = {
        "p": {"kind": "packed", "dtype": "U8", "scales": scales | {"requantized": False}},
        "q": {"kind": "quantized", "dtype": "F16", "format": "nvfp4"},
    }
    layout = {"shape": [1, 32], "transposed": False, "arch": "sm100", "tile_k": 128}
    records = {name: layout | {"fp4": kind} for name, kind in kinds.items()}
    tensors = {"q.global_scale": torch.tensor(0.5)}
    for name in kinds:
        values, metadata, swizzled = (torch.zeros(each).byte() for each in ((1, 16), 2048, 512))
        values[0, 0], values[0, 1], metadata[0], swizzled[0] = 0x71, 0x0A, 0xD, 0x44  # 0x44 is 3
        parts = {"values": values, "metadata": metadata, "scales": swizzled.view(E4M3)}
        tensors |= {f"{name}.{suffix}": part for suffix, part in parts.items()}
    notes = {"pytest_cutlass": json.dumps({"version": 2, "tensors": records})}
    compress("--restore", "in", "back", tensors=tensors, notes=notes)
    back = load_file("back")
    assert back["p"].tolist() == [[0, 0x71, 0, 0x0A] + [0] * 12]
    assert back["p_scale"].tolist() == [[3, 3]]
    assert back["q"].tolist() == [[0, 0, 0.75, 9, 0, 0, -1.5, 0] + [0] * 24]
    for name, option in ("p", "--fp4"), ("q", "--dtype=nvfp4"):
        compress("back", "out", option)
        written = json.loads(notes_of("out")["pytest_cutlass"])
        assert written == {"version": 2, "tensors": {name: records[name]}}


def fp4_file(*scales, dtype=E4M3):
    return {"w": sparse_fp4(1, 64), "w_scale": torch.tensor([scales]).to(dtype)}


def fp4_record(**changes):
    layout = {"shape": [1, 64], "transposed": False, "arch": "sm100", "tile_k": 128}
    fp4 = {"kind": "quantized", "dtype": "F16", "format": "nvfp4"} | changes
    return record(version=2, tensors={"w": layout | {"fp4": fp4}})


def record(**changes):
    packed = {"shape": [2, 8], "transposed": False, "arch": "sm90", "tile_k": 128}
    return {"pytest_cutlass": json.dumps({"version": 1, "tensors": {"w": packed}} | changes)}


OVERFULL = torch.zeros(8, 16).half()
OVERFULL[5, 8:11] = 1
FAINTLY_OVERFULL = torch.tensor([[0] * 8 + [1, 0, 1, 0, 1e-6, 0] + [0] * 18])
GOOD_FP4 = fp4_file(1, 1, 2, 2)
NO_SCALES = {"w.values": torch.zeros(1, 16).byte(), "w.metadata": torch.zeros(2048).byte()}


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
        ("--restore in out", {"w": OVERFULL}, record(version=3, tensors=0), "versions 1 and 2"),
        ("--restore in out", {"w": OVERFULL}, record(tensors=0), "damaged record"),
        ("--restore in out", NO_SCALES, fp4_record(), "usable w.scales, which must be F8_E4M3"),
        ("--restore in out", NO_SCALES, fp4_record(format="fp5"), "damaged record"),
        ("--restore in out --fp4", NO_SCALES, fp4_record(), "takes no other option"),
        ("in out", GOOD_FP4, None, "--fp4 takes packed FP4"),
        ("in out --fp4", {"w": OVERFULL}, None, "no matrix of type U8, F4"),
        ("in out --fp4 --arch sm90", GOOD_FP4, None, "sm90 has no FP4 kernel"),
        ("in out --fp4 --dtype f16", GOOD_FP4, None, "and not f16"),
        ("in out --fp4 --dtype mxfp4", GOOD_FP4, None, "it has nvfp4 scales"),
        ("in out --fp4 --dtype nvfp4", {"w": sparse_fp4(1, 64)}, None, "no block scales"),
        ("in out --fp4 --transpose w", GOOD_FP4, None, "no --transpose"),
        ("in out --fp4", {"w": sparse_fp4(1, 64) | 1}, None, "(byte 0): more than 2 of the 4 p"),
        ("in out --fp4", fp4_file(1, 1, 2, 3), None, "row 0, column 32: the 32 elements"),
        ("in out --fp4", fp4_file(1, 1, 2, 3), None, "add --dtype nvfp4"),
        ("in out --fp4", fp4_file(1, 2, dtype=E8M0), None, "add --dtype mxfp4"),
        ("in out --fp4", fp4_file(1, torch.nan), None, "NaN or negative"),
        ("in out --fp4", fp4_file(1, -1), None, "NaN or negative"),
        ("in out --fp4", fp4_file(1, 1, 1), None, "w_scale is F8_E4M3 [1, 3], which is not"),
        ("in out --fp4", fp4_file(1, 1, dtype=torch.half), None, "w_scale is F16 [1, 2]"),
        ("in out --fp4", GOOD_FP4 | {"w_packed": sparse_fp4(1, 64)}, None, "both need w_scale"),
        ("in out --fp4", GOOD_FP4 | {"w.scales": weight(4)}, None, "a name that is taken"),
        ("in out --dtype nvfp4", {"w": OVERFULL}, None, "16 is not whole blocks of 32"),
        ("in out --dtype nvfp4", {"w": FAINTLY_OVERFULL}, None, "w: row 0, column 8"),
        ("in out --dtype nvfp4 --prune", {"w": 1 / FAINTLY_OVERFULL}, None, "NaN or Inf"),
        ("in out --dtype nvfp4 --arch sm80", {"w": weight(4, 32)}, None, "sm80 has no FP4"),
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
