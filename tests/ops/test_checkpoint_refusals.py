"""The options and tensors that `pytest-cutlass compress` refuses."""

import pytest
import torch
from checkpoints import E8M0, GOOD_FP4, LARGEST, compress, fp4_file, record, sparse_fp4, weight
from safetensors.torch import save_file


def fp4_record(**changes):
    layout = {"shape": [1, 64], "transposed": False, "arch": "sm100", "tile_k": 128}
    fp4 = {"kind": "quantized", "dtype": "F16", "format": "nvfp4"} | changes
    return record(version=2, tensors={"w": layout | {"fp4": fp4}})


OVERFULL = torch.zeros(8, 16).half()
OVERFULL[5, 8:11] = 1
FAINTLY_OVERFULL = torch.tensor([[0] * 8 + [1, 0, 1, 0, 1e-6, 0] + [0] * 18])
TINY = torch.tensor([[1e-9, 0, 1, 0]])
LOSSY = "in out --include w"
TO_F16 = f"{LOSSY} --arch sm80 --dtype f16"
NO_SCALES = {"w.values": torch.zeros(1, 16).byte(), "w.metadata": torch.zeros(2048).byte()}


@pytest.mark.parametrize(
    ("arguments", "tensors", "notes", "message"),
    [
        ("in out --arch sm80", {"w": OVERFULL}, None, "w: row 5, column 8: more than 2 of the 4"),
        (
            "in out --arch sm80 --transpose w",
            {"w": OVERFULL.T.contiguous()},
            None,
            "its transpose, row 5,",
        ),
        (
            TO_F16,
            {"w": OVERFULL.float() * 1e6},
            None,
            "w: it has values that are too",
        ),
        ("in out", {"w": OVERFULL}, None, "give --arch sm80, sm90, sm100 or sm120"),
        ("in out --arch sm90", {"w": OVERFULL}, None, "K tile: give --tile-k"),
        (
            "in out --arch sm80 --prune",
            {"w": OVERFULL},
            None,
            "--prune loses values, so it touches",
        ),
        ("in out --dtype nvfp4", {"w": OVERFULL}, None, "--dtype loses values, so it touches"),
        ("in out --scale-rounding ocp", {"w": OVERFULL}, None, "goes with --dtype mxfp4"),
        ("in out --include *", {"w": OVERFULL, "b": weight(4)}, None, "b cannot be packed: its sh"),
        (
            "in out --include *",
            {"w": OVERFULL.double()},
            None,
            "w cannot be packed: its type is F64",
        ),
        ("in out --include e.*", {"e.up_bias": OVERFULL}, None, "cannot be packed: it is a bias"),
        (TO_F16, {"w": TINY}, None, "such as 1e-09, that are 0 in torch.float16"),
        (f"{TO_F16} --prune", {"w": TINY}, None, "such as 1e-09, that are 0 in torch.float16"),
        (f"{LOSSY} --dtype mxfp4", {"w": LARGEST}, None, "past torch.float16's range"),
        (f"{LOSSY} --dtype f32", {"w": OVERFULL}, None, "valid: f16, bf16"),
        ("in out --arch sm91", {"w": OVERFULL}, None, "did you mean sm90"),
        ("in out --arch sm90 --tile-k 48", {"w": OVERFULL}, None, "a multiple of 32"),
        ("in out --exclude emb*", {"w": OVERFULL}, None, "'emb*' matches no tensor"),
        ("in out", {"b": weight(4)}, None, "nothing to compress"),
        (
            "in out --arch sm80",
            {"w": OVERFULL, "w.values": weight(4)},
            None,
            "a name that is taken",
        ),
        ("in in", {"w": OVERFULL}, None, "is the input"),
        ("in .", {"w": OVERFULL}, None, "no regular file"),
        ("in nowhere/out", {"w": OVERFULL}, None, "there is no folder"),
        ("in new/", {"w": OVERFULL}, None, "names a folder"),
        ("/dev/null out", {"w": OVERFULL}, None, "/dev/null is not a whole"),
        ("missing out", {"w": OVERFULL}, None, "missing: No such file"),
        ("out back", {"w": OVERFULL}, None, "out is not a whole safetensors file"),
        ("in out", {"w": OVERFULL}, record(), "compressed already"),
        ("--restore in out", {"w": OVERFULL}, None, "no record of a layout"),
        ("--restore in out --prune", {"w": OVERFULL}, record(), "takes no other option"),
        ("--restore in out", {"w": OVERFULL}, record(), "lacks a usable w.values"),
        ("--restore in out", {"w": OVERFULL}, record(version=4, tensors=0), "versions 1 to 3"),
        ("--restore in out", {"w": OVERFULL}, record(tensors=0), "damaged record"),
        ("--restore in out", NO_SCALES, fp4_record(), "usable w.scales, which must be F8_E4M3"),
        ("--restore in out", NO_SCALES, fp4_record(format="fp5"), "damaged record"),
        ("--restore in out --fp4", NO_SCALES, fp4_record(), "takes no other option"),
        ("in out", GOOD_FP4, None, "--fp4 takes packed FP4"),
        ("in out --fp4", {"w": OVERFULL}, None, "no matrix of type U8, F4"),
        ("in out --fp4 --arch sm90", GOOD_FP4, None, "sm90 has no FP4 kernel"),
        ("in out --fp4 --dtype f16", GOOD_FP4, None, "and not f16"),
        (f"{LOSSY} --fp4 --dtype mxfp4", GOOD_FP4, None, "it has nvfp4 scales"),
        (f"{LOSSY} --fp4 --dtype nvfp4", {"w": sparse_fp4(1, 64)}, None, "no block scales"),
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
        (f"{LOSSY} --dtype nvfp4", {"w": OVERFULL}, None, "16 is not whole blocks of 32"),
        (f"{LOSSY} --dtype nvfp4", {"w": FAINTLY_OVERFULL}, None, "w: row 0, column 8"),
        (f"{LOSSY} --dtype nvfp4 --prune", {"w": 1 / FAINTLY_OVERFULL}, None, "NaN or Inf"),
        (f"{LOSSY} --dtype nvfp4 --arch sm80", {"w": weight(4, 32)}, None, "sm80 has no FP4"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(
    tmp_path, monkeypatch, arguments, tensors, notes, message
):
    monkeypatch.chdir(tmp_path)
    save_file(tensors, "in", notes)
    (tmp_path / "out").write_text("an earlier result")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = compress(f"--force {arguments}")
    assert result.exit_code == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
