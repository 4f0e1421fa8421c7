"""Entries with `source` and `type`: their keys, their ids, and what is read from a type."""

import json
import re
import tomllib
from pathlib import Path
from random import Random

import pytest

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.registry.files import load_cases
from pytest_cutlass.registry.sources import Sources

HERE = Path(__file__).parent
EXAMPLE = {"source": str(HERE.parents[1] / "examples/my_gemm.cu"), "type": "mine::Gemm<128>"}
HALF, PINGPONG = "gemm-sm80-f16-f16-f16-tnt-64x128x", "tnt-64x48x128-cluster1x2-pingpong-stages3"
READ_AS = {
    "2x": {
        "Half<>": f"{HALF}32-multistage",
        "Gelu": f"{HALF}32-multistage-gelu",
        "Narrow": "gemm-sm80-f16-f16-f16-tnn-64x128x32-multistage",
        "InHalf": f"{HALF}32-multistage-scalars_f16",
        "NoC": f"{HALF}32-multistage",
        "SharesK": f"{HALF}64-multistage",
        "Derived": f"{HALF}32-multistage",
        "Simt": "gemm-sm80-f32-f32-f32-nnn-128x128x8-multistage-stages2-byreferences",
        "Bytes": "gemm-sm80-s8-s8-s8-tnt-128x256x64-multistage-byreferences",
    },
    "3x": {
        "Config<>::Gemm": f"gemm-sm90-f16-f16-f16-{PINGPONG}",
        "Biased": f"gemm-sm90-f16-f16-f16-{PINGPONG}-bias_bf16-silu",
        "Promotes": f"gemm-sm90-e5m2-e5m2-f16-{PINGPONG}",
        "Fast": f"gemm-sm90-e5m2-e5m2-f16-{PINGPONG}-fastaccum",
        "Bare": f"gemm-sm90-f16-f16-f16-{PINGPONG}",
        "Derived": f"gemm-sm90-f16-f16-f16-{PINGPONG}",
    },
}
REFUSED = {
    "2x": {
        "Custom": "its epilogue, MyEpilogue; .* @candidate",
        "Logistic": "activation, cutlass::epilogue::thread::Sigmoid",
        "NoBeta": "LinearCombination with NoBetaScaling",
        "Truncates": "LinearCombination with round_toward_zero",
        "Gathers": "a gathered, scattered or permuted a",
        "Batched": "cutlass::gemm::device::GemmBatched",
        "Complex": "a gemm of cutlass::complex<float>",
        "Conv": "cutlass::conv::device::ImplicitGemmConvolution",
        "Half<>::GemmKernel": "not a device-level type",
        "Rows": "cutlass::layout::RowMajor, which is no plain device-level GEMM",
    },
    "3x": {
        "Tree": "an EVT tree, Sm90TreeVisitor; .* @candidate",
        "Aux": "its epilogue, cutlass::epilogue::fusion::LinCombPerRowBiasEltActAux",
        "Crossed": "a ColumnMajor c beside a RowMajor d",
        "MyKernel": "not a device-level type",
    },
}


def text_of(**keys):
    lines = (f"{key} = {json.dumps(it)}\n" for key, it in keys.items() if it is not None)
    return f"[[kernels]]\n{''.join(lines)}"


@pytest.fixture
def load(registry):
    return lambda **keys: load_cases(registry(text_of(**{**EXAMPLE, "arch": "sm80", **keys})))


@pytest.fixture
def cases_of(compiler, load):
    """The compiler is asked about all of a file's types at once, which the cache then holds."""

    def cases(api, type):
        keys = {"source": str(HERE / f"kinds_{api}.cu"), "arch": "sm80" if api == "2x" else "sm90"}
        with pytest.raises(BadInput, match="no model"):
            load(**keys, type=[*REFUSED[api], *READ_AS[api]])
        return load(**keys, type=type)

    return cases


def pairs(table):
    return [(api, type) for api, types in table.items() for type in types]


@pytest.mark.parametrize(("api", "type"), pairs(READ_AS))
def test_the_description_is_read_from_the_type(cases_of, api, type):
    assert cases_of(api, type)[0].subject.kernel.alias == READ_AS[api][type]


@pytest.mark.parametrize(("api", "type"), pairs(REFUSED))
def test_what_has_no_model_is_refused_by_name(cases_of, api, type):
    with pytest.raises(BadInput, match=f"entry 1: {re.escape(type)} in .*{REFUSED[api][type]}"):
        cases_of(api, type)


def test_each_tensor_has_its_own_alignment(cases_of):
    assert cases_of("2x", "Narrow")[0].subject.mma.alignments == (8, 2, 4, 4)


@pytest.mark.parametrize(
    ("api", "type", "has_c", "has_batches"),
    [
        ("2x", "Half<>", True, True),
        ("2x", "NoC", False, True),
        ("2x", "Simt", True, False),
        ("3x", "Biased", True, True),
        ("3x", "Bare", False, False),
    ],
)
def test_a_type_gets_only_the_problems_that_it_can_take(cases_of, api, type, has_c, has_batches):
    problems = [each.problem for each in cases_of(api, type) if not each.problem.is_search]
    assert any(each.beta for each in problems) == has_c
    assert any(each.batch > 1 for each in problems) == has_batches


def test_the_bit_exact_model_is_only_for_an_order_that_is_known(cases_of):
    subjects = {(api, x): cases_of(api, x)[0].subject for api, x in pairs(READ_AS)}
    unknown = {key for key, it in subjects.items() if not it.mma.generated.is_modelled}
    unknown.remove(("2x", "Bytes"))  # integers have only one answer
    assert unknown == {("2x", "InHalf"), ("2x", "SharesK"), ("2x", "Derived"), ("3x", "Derived")}


@pytest.mark.parametrize(
    "type",
    [
        "Gemm; int x",
        "Gemm // x",
        "decltype(f())",
        "A<1>, B",
        "A<1",
        "A<1>>",
        "A<(1 > 2)>",
        'A<"x">',
        "Gemm\n#include <x>",
        "Gemm *",
        "A@",
        "A::",
        "Gémm",
        "A<" * 5000 + ">" * 5000,
    ],
    ids=lambda each: each[:20],
)
def test_a_type_is_only_a_name(load, type):
    with pytest.raises(BadInput, match=r"type: expected the name of a C\+\+ type"):
        load(type=type)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": None}, "`type` is missing"),
        ({"source": None}, "`op` is missing .* and `source`"),
        ({"arch": None}, "`arch` is missing"),
        ({"arch": "cpu"}, "arch: unknown architecture 'cpu'"),
        ({"source": "absent.cu"}, r"source: .*absent\.cu: No such file"),
        ({"source": "."}, "source: .*: Is a directory"),
        ({"source": 'a".cu'}, "no #include can name"),
        ({"include": "absent"}, "include: .*absent is not a folder"),
        ({"define": "-DX"}, "define: expected NAME or NAME=VALUE"),
        ({"define": "X=1\n-o"}, "define: expected NAME or NAME=VALUE"),
        ({"flags": "-O3"}, "cannot have flags = -o3"),
    ],
)
def test_a_bad_key_is_named_before_anything_compiles(load, monkeypatch, keys, message):
    monkeypatch.setenv("CUDACXX", "absent")
    with pytest.raises(BadInput, match=f"entry 1: .*{message}"):
        load(**keys)


def test_another_cutlass_among_the_headers_is_refused(load):
    with pytest.raises(BadInput, match=r"holds a CUTLASS; .* --cutlass-dir"):
        load(include=str(Sources.installed().builder.cutlass.root / "include"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"type": "mine::Gem"}, 'sm80: `type` names no type of it: .* has no member "Gem"'),
        ({"arch": "sm90"}, 'needs arch = "sm80", which later GPUs run too, and not sm90'),
        ({"tile": "64x64x32"}, "`tile` is read from the type"),
        ({"op": "sparse_gemm"}, "cannot have op = sparse_gemm"),
    ],
)
def test_a_key_that_does_not_suit_the_type_names_the_cause(compiler, load, keys, message):
    with pytest.raises(BadInput, match=message):
        load(**keys)


def test_a_compile_error_is_shown_at_the_line_of_the_users_header(compiler, load, tmp_path):
    (folder := tmp_path / "my headers, new").mkdir()
    (folder / "sizes.h").write_text("\n\nint rows = undeclared;\n")
    (tmp_path / "broken.cu").write_text("#include <sizes.h>\n")
    with pytest.raises(BadInput, match=re.escape(f"{folder}/sizes.h(3): error: ")):
        load(source="broken.cu", include=folder.name)


def test_an_error_inside_cutlass_names_the_line_that_led_there(compiler, load, tmp_path):
    (tmp_path / "odd.cu").write_text(f'#include "{EXAMPLE["source"]}"\n\nmine::Gemm<0> gemm;\n')
    with pytest.raises(BadInput, match=re.escape(f"reached from {tmp_path}/odd.cu(3)")):
        load(source="odd.cu")


def test_an_id_has_the_entrys_words_and_two_files_cannot_share_one(compiler, registry, tmp_path):
    entry = text_of(source="src/my gemm.cu", type=" ::mine :: Gemm< 128 >", arch="Ampere")
    for name in "ab":
        (tmp_path / name / "src").mkdir(parents=True)
        (tmp_path / name / "src/my gemm.cu").write_text(Path(EXAMPLE["source"]).read_text())
    paths = [registry(entry, f"{name}/cases.toml") for name in "ab"]
    assert {load_cases(each)[0].subject.id for each in paths} == {"src_my_gemm.mine_Gemm_128.sm80"}
    with pytest.raises(BadInput, match="give one of the entries a `label`"):
        load_cases(*paths)
    registry(f'{entry}label = "b"', "b/cases.toml")
    assert load_cases(*paths)[-1].subject.id == "b.mine_Gemm_128.sm80"


def test_a_drawn_problem_prints_an_entry_that_lists_it(compiler, load, registry):
    search = load(type=["mine::Gemm<64>", "mine::Gemm<128>"], include=".", define=["MINE=1"])[-1]
    case = search.problem.case(search, Random(0).randrange)
    text = "\n".join(search.problem.entry(case))
    assert tomllib.loads(text)["kernels"][0].items() >= EXAMPLE.items()
    assert [each.id for each in load_cases(registry(text, "drawn.toml"))] == [case.id]
    assert case.subject.id == "my_gemm.mine_Gemm_128.sm80.MINE_1"
