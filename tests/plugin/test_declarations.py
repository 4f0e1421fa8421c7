"""Candidates as people write them: layouts, shapes, lists, parameters, and the hints."""

import shlex

import pytest

HEAD = "import pytest, torch\nfrom pytest_cutlass import candidate\n"
SMOKE = "--cutlass-level=smoke"


@pytest.fixture
def run(pytester):
    def run(text, *arguments):
        pytester.makepyfile(test_mine=HEAD + text)
        return pytester.runpytest_subprocess(*arguments)

    return run


def test_lists_and_parameters_multiply_out_and_a_failure_reruns(run, pytester):
    text = """
@pytest.mark.parametrize("tile", [16, pytest.param(48, marks=pytest.mark.skip(reason="wide")), 33])
@candidate("gemm", a=["f16", torch.bfloat16], d="a", device="cpu", shapes=["5x6x64", "3x2x7"])
@pytest.mark.parametrize("widen, unused", ((f, 0) for f in [lambda x: x.double()]), ids=["f64"])
def mine(a, b, out_dtype, tile, widen, unused):
    assert out_dtype == a.dtype
    k = len(b) // tile * tile or len(b)
    return (widen(a[:, :k]) @ widen(b[:k])).float().to(out_dtype)
"""
    result = run(text, "-v")
    result.assert_outcomes(passed=6, failed=2, skipped=4)
    result.stdout.fnmatch_lines(["*::mine[[]cpu-bf16-bf16-bf16-f64-tile16/5x6x64] PASSED*"])
    result.stdout.fnmatch_lines(["  in      gemm-cpu-f16-f16-f16-f64-tile33-mine/5x6x64"])
    command = next(line for line in result.outlines if line.startswith("  rerun"))
    pytester.runpytest_subprocess(*shlex.split(command)[2:]).assert_outcomes(failed=1)
    timed = pytester.runpytest_subprocess("--cutlass-speed", "-m", "speed", "-k", "bf16 and 3x2x7")
    timed.assert_outcomes(passed=2, skipped=1)


def test_a_function_gets_the_layouts_that_it_declares(run):
    text = """
@candidate("gemm", a="f32", device="cpu", layout="tnn", multiple_of={"k": 8, "m": 4})
def column_major(a, b, d):
    assert (a.stride(1), b.stride(0), d.stride(0)) == (1, 1, 1)
    assert b.stride(1) % 8 == 0 == d.stride(1) % 4
    d.copy_(a @ b)

SEEN = set()

@candidate("gemm", a="f32", device="cpu", layout="any", shapes="9x10x11")
def any_layout(a, b, d):
    SEEN.add((a.stride(1), b.stride(1), d.stride(1), a.data_ptr() % 16, d.data_ptr() % 16))
    d.copy_(a @ b)

def test_all_were_seen():
    assert len(SEEN) == 16
"""
    run(text, SMOKE, "--pdb").assert_outcomes(passed=5 + 16 + 1)


def test_a_crash_in_the_search_for_a_hint_leaves_the_failure_as_it_is(run):
    text = """
@candidate("gemm", a="f32", device="cpu", shapes="8x9x10")
def aborts(a, b):
    if b.stride(1) != 1:
        __import__("os").abort()
    return a @ b + 1
"""
    run(text).stdout.fnmatch_lines(["exact: 72 of 72 elements wrong"])


def test_a_hint_names_the_keys_that_help_and_they_do(run):
    functions = """
@candidate("gemm", a="f32", device="cpu", {})
def demanding(a, b):
    assert b.T.is_contiguous() and len(b) % 16 == 0 and b.shape[1] % 8 == 0
    return a @ b

@candidate("gemm", device="cpu", {})
def tf32(a, b):
    a, b = ((x.contiguous().view(torch.int32) & -8192).view(torch.float32) for x in (a, b))
    return a @ b

@candidate("conv2d", x="f32", device="cpu", {})
def nhwc(x, w):
    assert x.stride(1) == 1
    return torch.nn.functional.conv2d(x.double(), w.double()).float()
"""
    keys = (
        'layout="tnt", contiguous=True, multiple_of={"n": 8, "k": 16}',
        'a="tf32", b="tf32"',
        'memory_format="channels_last"',
    )
    result = run(functions.format("", 'a="f32"', ""), "-k", "64x64x64 or 6x8x8x16")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines([f"  hint    it passes with {each}; if *" for each in keys])
    run(functions.format(*keys), SMOKE).assert_outcomes(passed=15)
