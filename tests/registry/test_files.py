import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.terms import BadInput, Level, Target
from pytest_cutlass.executors.executor import Gpu
from pytest_cutlass.registry.files import BUILT_IN, load_cases, load_faults

ROOT = Path(__file__).parents[2]
SCALED = {"op": '"blockscaled_gemm"', "arch": '"sm100"', "a": '"nvfp4"'}
SPARSE_SCALED = SCALED | {"op": '"sparse_blockscaled_gemm"'}
BLOCKWISE = {"op": '"blockwise_gemm"', "a": '"e4m3"'}
PAIRS = {"arch": '"sm100"', "schedule": '"2sm"', "runtime_cluster": "true"}


@pytest.fixture
def load(registry):
    """Loads one entry. A keyword holds TOML text, or None to leave the key out."""

    def load(**keys):
        keys = {"op": '"gemm"', "arch": '"sm90"', "a": '"f16"', "shapes": '"8x16x24"'} | keys
        lines = (f"{key} = {value}" for key, value in keys.items() if value is not None)
        return load_cases(registry("\n".join(["[[kernels]]", *lines])))

    return load


def ids(cases):
    return [case.id for case in cases]


def test_lists_multiply_out_into_readable_ids(load):
    assert ids(load(arch='["sm80", "sm100"]', beta="[0, -0.5]", shapes='"8x16x24x3"')) == [
        "gemm-sm80-f16-f16-f32-tnt-128x128x64-multistage/8x16x24-batch3",
        "gemm-sm80-f16-f16-f32-tnt-128x128x64-multistage/8x16x24-batch3-beta-0.5",
        "gemm-sm100-f16-f16-f32-tnt-128x128x64-1sm/8x16x24-batch3",
        "gemm-sm100-f16-f16-f32-tnt-128x128x64-1sm/8x16x24-batch3-beta-0.5",
    ]


def test_the_edges_try_each_fallback_and_the_kernel_is_told_it(load):
    cases = load(**PAIRS, a='"e2m3"', b='"e5m2"', runtime_type="true", shapes=None)
    told = [case.subject.choices(case.options) for case in cases]
    assert {tuple(each.fallback_cluster) for each in told} == {(2, 1), (2, 2), (4, 1), (4, 2)}
    assert {(*each.cluster, each.a, each.b) for each in told} == {(4, 2, 3, 1)}


def test_the_edges_of_a_persistent_kernel_with_a_cluster_limit_its_clusters(load):
    for cluster, limits in ('"2x1"', {0, 1, 3}), (None, {0}):
        cases = load(cluster=cluster, shapes=None)
        assert {it.subject.choices(it.options).max_active_clusters for it in cases} == limits


def test_stream_k_is_told_of_no_more_clusters_than_a_real_gpu_surely_holds(load, monkeypatch):
    (case,) = load(cluster='"4x1"', streamk="true", max_active_clusters=33)
    for gpu, told in (None, 33), (Gpu("H100", 90, 132, 227 * 1024, (13, 0)), 27):
        monkeypatch.setattr(type(case.subject.executor), "gpu", gpu)
        assert case.subject.choices(case.options).max_active_clusters == told


def test_a_convolution_names_its_operands_and_settings(load):
    (case,) = load(
        op='"conv2d"', a=None, x='"bf16"', shapes='"2x9x9x8*16x3x3"', stride='"2x1"', padding=1
    )
    assert case.id.endswith("/2x9x9x8-16x3x3-stride2x1-padding1x1")
    assert case.problem.shapes.d == (2, 5, 9, 16)


def test_a_gradient_takes_the_forward_problem_and_a_setting_for_each_of_three_axes(load):
    keys = {"op": '"conv3d_dgrad"', "a": None, "dy": '"f16"', "shapes": '"2x4x9x9x8*16x1x3x3"'}
    (case,) = load(**keys, dilation='"1x2x1"', padding=1)
    assert case.id.endswith("/2x4x9x9x8-16x1x3x3-padding1x1x1-dilation1x2x1")
    assert case.problem.shapes == ((2, 6, 7, 9, 16), (16, 1, 3, 3, 8), (2, 4, 9, 9, 8))
    for change, message in (
        ({"stride": '"2x2"'}, "not of the form N or DxHxW"),
        ({"shapes": '"2x9x9x8*16x3x3"'}, "not of the form NxDxHxWxC"),
        ({"dy": '"tf32"'}, "conv3d_dgrad on sm90 cannot have dy = tf32"),
        ({"arch": '"sm80"', "alignment": 2}, "cannot have alignment = 2"),
    ):
        with pytest.raises(BadInput, match=message):
            load(**keys | change)


def test_an_entrys_own_stride_leaves_out_the_edge_that_is_refused_for_one(load):
    keys = {"op": '"conv2d_dgrad"', "a": None, "dy": '"f16"', "shapes": None}
    refused = [
        [it for it in load(**keys, stride=n) if it.expect is Expect.REFUSE] for n in (None, 1)
    ]
    assert [len(each) for each in refused] == [3, 2]


@pytest.mark.parametrize(
    "spelling",
    [
        *({"a": f'"{name}"'} for name in ("fp16", "Float16", "HALF", "torch.float16", " f16 ")),
        *({"arch": f'"{name}"'} for name in ("SM_90a", "sm90a", "sm_90", "Hopper", "9.0")),
        {"arch": 90},
        {"op": '"GEMM"', "layout": '"TNT"', "schedule": '"Co-operative"', "cluster": '"1x1x1"'},
        {"shapes": '"8 X 16 \N{MULTIPLICATION SIGN} 24x1"', "alpha": "1.0"},
        {"b": '"f16"', "c": '"float"', "d": '"fp32"', "tile": '"128x128x64"', "alignment": 8},
    ],
    ids=str,
)
def test_usual_spellings_and_spelled_out_defaults_give_the_same_case(load, spelling):
    assert ids(load(**spelling)) == ids(load())


def test_a_file_from_windows_reads_the_same(load, tmp_path):
    expected = load()
    path = tmp_path / "mine.toml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_cases(path) == expected


def test_an_entrys_settings_override_those_of_its_edges(load):
    cases = load(shapes=None, beta=5, ld_pad=0)
    assert {(case.problem.beta, case.options.ld_pad) for case in cases[:-1]} == {(5, 0)}
    assert cases[-1].id.endswith("/drawn-beta5-ldpad0")
    assert {case.expect for case in cases} == set(Expect) - {Expect.SPLIT}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tiles": '"64x64x64"'}, "unknown key 'tiles'; did you mean tile?"),
        ({"a": '"bfloat"'}, "a: unknown type 'bfloat'; did you mean bf16?"),
        ({"arch": '"sm_91"'}, "arch: unknown architecture 'sm_91'; did you mean sm90?"),
        ({"a": '"fp4"'}, "did you mean nvfp4?"),
        ({"tile": "[128, 128, 64]"}, 'one string, "MxNxK"'),
        ({"op": '"gem"'}, "did you mean gemm?"),
        ({"op": None}, "`op` is missing"),
        ({"a": None}, "`a` is missing"),
        ({"A": '"f16"'}, "`a` is given twice"),
        ({"level": '"nighly"'}, "did you mean nightly?"),
        ({"a": "[]"}, "a: an empty list"),
        ({"streamk": '"true"'}, "expected true or false"),
        ({"alpha": "nan"}, "alpha: expected a number"),
        ({"shapes": '"8x16"'}, "'8x16' is not of the form MxNxK"),
        ({"shapes": '"edge"'}, '"edges"'),
        ({"shapes": '"8x8x8x0"'}, "no batches"),
        ({"shapes": '"262144x131072x8"'}, "past the limit"),
        ({"refused": '"8x16x24"'}, "both accepted and refused"),
        ({"tile": '"64x64x64; system()"'}, "not of the form MxNxK"),
        ({"arch": '"sm80"', "a": '"e4m3"'}, "gemm on sm80 cannot have a = e4m3"),
        ({"arch": '"sm120"', "a": '"e4m3"', "cluster": '"2x1"'}, "nearest valid value is 1x1"),
        ({"arch": '"sm100"', "schedule": '"2sm"', "cluster": '"1x2"'}, "value is 2x2"),
        ({"schedule": '"cooperative"', "tile": '"64x128x64"'}, "nearest valid value is 128"),
        ({"schedule": '"pingpong"', "streamk": "true"}, "cannot have streamk = true"),
        ({"schedule": '"ping-pang"'}, "nearest valid value is pingpong"),
        ({"schedule": '"cooperative"', "alignment": 2}, "nearest valid value is 8"),
        ({"a": '"s8"', "layout": '"ttt"'}, "nearest valid value is tnt"),
        ({"a": '"s8"', "alpha": 1.4}, "whole alpha"),
        ({"b": '"bf16"'}, "nearest valid value is f16"),
        ({"fast_accum": "true"}, "cannot have fast_accum"),
        ({"tile": '"256x256x256"'}, "shared memory"),
        ({"arch": '"cpu"', "tile": '"64x64x64"'}, "CPU product has no tile"),
        ({"op": '"sparse_gemm"', "arch": '"cpu"'}, "nearest valid value is sm80"),
        (SCALED | {"b": '"mxfp4"'}, "nearest valid value is nvfp4"),
        (SCALED | {"a": '"mxfp6"'}, "did you mean mxfp6_e2m3?"),
        (SCALED | {"arch": '"sm90"'}, "use sm100 or"),
        (SCALED | {"a": '"e4m3"'}, "nearest valid value is mxfp8"),
        (SCALED | {"a": '"e2m1"'}, "(valid: nvfp4, mxfp4, mxfp4_16)"),
        ({"a": '"nvfp4"'}, "nvfp4, which goes with blockscaled_gemm"),
        (SCALED | {"cluster": '"8x1"'}, "nearest valid value is 4x1"),
        (SCALED | {"a": '"mxfp4"', "b": '"mxfp8"', "alignment": 32}, "valid value is 128"),
        (SCALED | {"arch": '"sm120"', "tile": '"256x128x256"'}, "110,592 bytes of shared memory"),
        (SPARSE_SCALED | {"d": '"mxfp4"'}, "nearest valid value is nvfp4"),
        (SPARSE_SCALED | {"d": '"nvfp4"', "c": '"f32"'}, "nvfp4 output cannot have c = f32"),
        (SCALED | {"d": '"nvfp4"', "layout": '"tnn"'}, "nvfp4 output cannot have layout"),
        (SCALED | {"d": '"nvfp4"', "epilogue": '"direct"'}, "nvfp4 output cannot have epilogue"),
        (SCALED | {"d": '"nvfp4"', "shapes": '"huge"'}, "cannot have a block-scaled d"),
        (SCALED | {"emulated": '"perhaps"'}, "emulated"),
        (SPARSE_SCALED | {"a": '"mxfp4"', "b": '"mxfp8"'}, "nearest valid value is mxfp4"),
        (SPARSE_SCALED | {"tile": '"128x64x256"'}, "nearest valid value is 128"),
        (SPARSE_SCALED | {"compressor": "true"}, "cannot have compressor"),
        (BLOCKWISE | {"scale_block": '"1x96x128"'}, "scale_block N = 96; the nearest valid"),
        (BLOCKWISE | {"scale_block": '"1x128x64"'}, "nearest valid value is 128"),
        (BLOCKWISE | {"fast_accum": "true"}, "cannot have fast_accum"),
        ({"a": '"e4m3"', "b": '"e2m1"'}, "cannot have b = e2m1"),
        ({"a": '"e4m3"', "runtime_type": "true"}, "cannot have runtime_type"),
        ({"arch": '"sm100"', "runtime_type": "true"}, "cannot have runtime_type"),
        ({"runtime_cluster": "true"}, "cannot have runtime_cluster"),
        ({"fallback_cluster": '"1x1"'}, "needs a kernel with runtime_cluster = true"),
        (PAIRS | {"fallback_cluster": '"1x2"'}, "(valid: 2x1, 2x2, 4x1, 4x2)"),
        ({"max_active_clusters": 3}, "needs a persistent kernel with a cluster"),
        ({"mma": '"16x8x8"'}, "cannot have mma = 16x8x8; leave it out"),
        ({"arch": '"sm80"', "mma": '"16x8x4"'}, "(valid: 16x8x16, 16x8x8)"),
        ({"scalars": '"s32"'}, "f32 output cannot have scalars = s32"),
        (SCALED | {"layout": '"ntt"'}, "cannot have layout = ntt"),
        (SCALED | {"a": '"mxfp4"', "layout": '"ntt"', "mma": '"mxf4"'}, "value is mxf8f6f4"),
        (
            PAIRS | {"a": '"e2m1"', "layout": '"ttt"'},
            "tile N = 128; the nearest valid value is 256",
        ),
        (BLOCKWISE | {"arch": '"sm100"', "streamk": "true"}, "cannot have streamk"),
        ({"emulated": "true"}, "unknown key 'emulated'"),
        ({"shapes": '["edges", "EDGES"]'}, "duplicate id gemm-sm90-f16"),
        ({"a": '["f16", "half"]'}, "duplicate id gemm-sm90-f16"),
    ],
    ids=lambda value: "" if isinstance(value, str) else str(value),
)
def test_a_mistake_names_the_file_the_entry_and_a_way_out(load, keys, message):
    with pytest.raises(
        BadInput, match=rf"mine.toml, \[\[kernels]] entry 1: .*{re.escape(message)}"
    ):
        load(**keys)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no [[kernels]] entry"),
        (b"[kernels]\nop = 'gemm'", "two brackets"),
        (b"[[kernel]]", "did you mean kernels?"),
        (b"[[kernels]]\nop = gemm", "line 2"),
        (b"version = 2\nnovelty = 1", "reads version = 1, and the file has 2"),
        ("[[kernels]]".encode("utf-16"), "save it as UTF-8"),
        (b"#" * (8 * 2**20 + 1), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(BadInput, match=f"bad.toml.*{re.escape(message)}"):
        load_cases(tmp_path / "bad.toml")


def test_a_duplicate_in_another_file_names_both(load, tmp_path):
    load()
    (tmp_path / "more").mkdir()
    (tmp_path / "more/more.toml").write_text((tmp_path / "mine.toml").read_text())
    (tmp_path / "._mine.toml").write_bytes(b"\xff")
    with pytest.raises(BadInput, match=r"more.toml.* duplicate id .*mine.toml"):
        load_cases(tmp_path)


def test_a_huge_product_is_refused_before_it_is_made(load):
    many = str(list(range(1, 1001)))
    with pytest.raises(BadInput, match="1,000,000,000 cases here, past the limit of 200,000"):
        load(alpha=many, beta=many, batch=many)


def test_the_built_in_levels_keep_their_budgets_and_smoke_has_the_main_families_and_every_target():
    cases = [case for case in load_cases(BUILT_IN) if case.subject.target is not Target.CPU]
    smoke, standard = ({c.subject.kernel for c in cases if c.level <= n} for n in list(Level)[:2])
    assert len(smoke) <= 12
    assert len(standard) <= 91
    assert Counter(each.target for each in standard)[Target.SM100] <= 24
    assert {each.target for each in smoke} == {each for each in Target if each.is_architecture}
    families = {it for c in cases if c.level is Level.SMOKE for it in c.subject.families}
    assert families == {"dense", "sparse", "blockscaled", "streamk", "conv", "compress"}


def test_every_registry_in_the_manual_and_the_examples_loads(compiler, registry):
    registry((ROOT / "examples/my_gemm.cu").read_text(), "my_gemm.cu")
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    blocks = [
        text for page in pages for text in re.findall("```toml\n(.*?)```", page.read_text(), re.S)
    ]
    for text in blocks + [path.read_text() for path in ROOT.glob("examples/*.toml")]:
        assert (
            load_cases(registry(text)) if "[[kernels]]" in text else load_faults([registry(text)])
        )
    assert blocks


def test_a_listed_shape_may_be_an_edge_too(load):
    edges = load(shapes=None)
    assert "/128x256x64" in "".join(ids(edges))
    both = load(shapes='["edges", "128x256x64"]')
    (listed,) = (case for case, edge in zip(both, edges, strict=True) if case != edge)
    assert listed.timed
    assert replace(listed, timed=False) in edges


def test_an_edge_that_a_setting_makes_impossible_is_left_out(load):
    conv = {"op": '"conv2d"', "a": None, "x": '"f16"', "padding": 0}
    assert all(min(case.problem.shapes.d[1:]) > 0 for case in load(**conv, shapes=None)[:-1])
    with pytest.raises(BadInput, match="larger than the padded image"):
        load(**conv, shapes='"1x2x2x8*8x3x3"')


def test_a_stored_emulated_entry_opens_as_the_kernel_that_it_stood_in_for(registry):
    entry = '[[kernels]]\nop = "blockscaled_gemm"\na = "nvfp4"\nd = "bf16"\nstreamk = true\n'
    real = entry + 'arch = "sm100"\nshapes = "128x128x256"\n'
    stored = entry + 'arch = "sm90"\nEmulated = true\ntile = ["128x128x64", "128x64x64"]\n'
    stored += 'shapes = "128x128x256"\nmust_split = "128x128x4096"\n'
    (alone,) = load_cases(registry(real + "emulated = false"))
    ids = [alone.id, f"{alone.subject.id}/128x128x4096"]
    assert [each.id for each in load_cases(registry(stored))] == ids
    assert [each.id for each in load_cases(registry(real + stored))] == ids
