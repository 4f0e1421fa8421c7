import json

import pytest
import torch
from checkpoints import (
    E4M3,
    E8M0,
    FP4,
    GOOD_FP4,
    LARGEST,
    notes_of,
    random_bytes,
    record,
    same,
    sparse_fp4,
    weight,
)
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from pytest_cutlass import ops
from pytest_cutlass.cli import app

PRUNE = "--arch=sm100", "--prune", "--include"


@pytest.fixture
def compress(tmp_path, monkeypatch):
    """Runs the command in a folder of its own, on `in` if tensors are given, and with --force."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, tensors=None, notes=None):
        if tensors is not None:
            save_file(tensors, "in", notes)
        return CliRunner().invoke(app, ["compress", "--force", *arguments])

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
    layout = "--arch", arch, "--tile-k=128"
    packed = compress("in", "out", *layout, tensors=tensors, notes={"format": "pt"})
    assert "Copied 1 with three extents that are not sparse, such as mask." in packed.stdout
    assert f"4 matrices packed for {arch}" in packed.stdout
    assert "tensors: 9 of 9" in packed.stderr
    expected = ops.compress(tensors["half[0]"], arch, tile_k=128)
    assert load_file("out")["half[0].values"].equal(expected.values)
    assert compress("--restore", "out", "back").exit_code == 0
    assert same(load_file("back"), tensors)
    assert notes_of("back") == {"format": "pt"}


def test_options_choose_what_is_pruned_along_which_extent_and_in_which_type(compress):
    dense = weight(8, 32, dtype=torch.float)
    tensors = {"h.0.w": dense, "h.1.w": dense.T.contiguous(), "h.2.w": dense + 1, "wte": dense + 2}
    options = "--prune --dtype bf16 --tile-k 64 --include h.* --exclude *2* --transpose h.1.w"
    assert compress("in", "out", "--arch=sm90", *options.split(), tensors=tensors).exit_code == 0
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
    result = compress("in", "out", *PRUNE, "*", tensors=tensors)
    assert result.stdout.splitlines()[1:] == [
        "      2  h.*.w",
        "Copied 2 that are named as scales, such as h.0.w_scale_inv; a whole name packs one.",
    ]
    assert load_file("out")["h.0.w_scale_inv"].equal(weight(4, 8))
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600
    compress("in", "out", *PRUNE, "h.0.w_scale_inv")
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
    compress("in", "out", "--fp4", *PRUNE, "w", "--dtype", format, tensors=tensors)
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
    options = f"in out --dtype {format} --arch sm120 --include w --transpose w".split()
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
    result = compress("in", "out", *PRUNE, "e", tensors=tensors)
    assert "such as w; --fp4 takes those" in result.stdout
    assert load_file("out")["w"].equal(tensors["w"])
    assert json.loads(notes_of("out")["pytest_cutlass"])["version"] == 1
    assert "--fp4" not in compress("in", "out", *PRUNE, "e", "--exclude", "w").stdout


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
        compress("back", "out", option, "--include", name)
        written = json.loads(notes_of("out")["pytest_cutlass"])
        assert written == {"version": 2, "tensors": {name: records[name]}}


@pytest.mark.parametrize("options", ["", "--dtype f16", "--dtype nvfp4", "--dtype mxfp4"])
@pytest.mark.parametrize("transposed", [False, True])
def test_experts_are_packed_as_a_batch_of_what_each_gives_alone(compress, options, transposed):
    experts = weight(3, 130, 192, dtype=torch.bfloat16)
    experts[:, 0, 0] = 200  # so that each has the global scale of all
    experts = experts.mT.contiguous() if transposed else experts
    tensors = {"w": experts, **{f"w{i}": each.clone() for i, each in enumerate(experts)}}
    more = ["--transpose", "w*"] if transposed else []
    compress("in", "out", *PRUNE, "w*", *options.split(), *more, tensors=tensors)
    packed = load_file("out")
    for part in {name[2:] for name in packed if name.startswith("w.")} - {"global_scale"}:
        alone = torch.stack([packed[f"w{i}.{part}"] for i in range(3)])
        assert same({part: packed[f"w.{part}"]}, {part: alone})
    assert json.loads(notes_of("out")["pytest_cutlass"])["version"] == 3
    compress("--restore", "out", "back")
    back = load_file("back")
    assert back["w"].equal(torch.stack([back[f"w{i}"] for i in range(3)]))
    assert 0.3 < back["w"].count_nonzero() / experts.numel() <= 0.5


def test_sparse_experts_need_no_name_and_their_biases_stay(compress):
    scales = random_bytes(1, 127, 2, 65, 10).repeat_interleave(2, 2).view(E4M3)
    tensors = {"e.w": ops.prune(weight(2, 8, 32)), "e.w_bias": weight(2, 8)}
    tensors |= {"e.q": sparse_fp4(130, 320).view(2, 65, -1), "e.q_scale": scales}
    for option, name in ("--arch=sm80", "e.w"), ("--fp4", "e.q"):
        compress("in", "out", option, tensors=tensors)
        assert {f"{name}.values", "e.w_bias"} <= load_file("out").keys()
        compress("--restore", "out", "back")
        assert same(load_file("back"), tensors)


def test_a_version_3_file_opens(compress):
    metadata = torch.zeros(2, 64 * 32 // 8, dtype=torch.uint8)
    metadata[0, 0], metadata[1, 0] = 0x04, 0x0C
    packed = {"shape": [2, 1, 4], "transposed": False, "arch": "sm90", "tile_k": 32}
    values = torch.tensor([[[1, 2, 0, 0, 0, 0, 0, 0]], [[5, 6, 0, 0, 0, 0, 0, 0]]]).half()
    tensors = {"w.values": values, "w.metadata": metadata}
    notes = record(version=3, tensors={"w": packed})
    compress("--restore", "in", "out", tensors=tensors, notes=notes)
    assert load_file("out")["w"].tolist() == [[[1, 2, 0, 0]], [[5, 0, 0, 6]]]


def test_a_tiny_value_that_pruning_drops_anyway_is_no_error(compress):
    tensors = {"w": torch.tensor([[1e-9, 2, 1, 0]])}
    assert compress("in", "out", *PRUNE, "w", "--dtype=f16", tensors=tensors).exit_code == 0


def test_a_stored_value_that_was_rounded_past_its_type_comes_back_finite(compress):
    compress("in", "out", "--include=w", "--dtype=mxfp4", tensors={"w": LARGEST.float()})
    notes = {"pytest_cutlass": notes_of("out")["pytest_cutlass"].replace("F32", "F16")}
    compress("--restore", "in", "back", tensors=load_file("out"), notes=notes)
    assert load_file("back")["w"].equal(LARGEST)


@pytest.mark.parametrize(("rounding", "restored"), [("cutlass", 8), ("ocp", 6)])
def test_mx_scales_are_rounded_either_way(compress, rounding, restored):
    options = "--include=w", "--dtype=mxfp4", f"--scale-rounding={rounding}"
    compress("in", "out", *options, tensors={"w": LARGEST.sign() * 7})
    compress("--restore", "out", "back")
    assert load_file("back")["w"][0, 0] == restored
