import shlex
import subprocess
import sys
from pathlib import Path

import pytest

HEAD = "import ctypes, time, pytest, torch\nfrom pytest_cutlass import candidate\n"
CPU = '@candidate("gemm", a="f32", device="cpu")\n'
SCALED = '@candidate("blockscaled_gemm", a="nvfp4"'
SMOKE = "--cutlass-level=smoke"
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(pytester, monkeypatch):
    """With no compiler on the path, and no GPU."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(text, *arguments):
        pytester.makepyfile(test_mine=HEAD + text)
        return pytester.runpytest_subprocess(*arguments)

    return run


def test_the_examples_pass_on_the_cpu_and_skip_without_a_gpu(run):
    options = "--cutlass-require=cpu", f"--cutlass-faults={EXAMPLES}", "--cutlass-simulate=never"
    result = run("", EXAMPLES, "-p", "no:cacheprovider", *options)
    assert result.ret == pytest.ExitCode.OK
    result.stdout.fnmatch_lines(
        [
            "dense *cpu *- * passed",
            "dense *cuda *skipped*",
            "blockscaled *cpu *- * passed",
            "conv *cpu *- * passed",
            "*needs a GPU: *",
            "checks that applied to no case: model, repeat, workspace, stream, graph",
        ]
    )


def test_any_name_any_callable_and_marks_work(run, pytester):
    pytester.makepyfile(beside="def product(a, b): return a @ b")
    text = f"""
import beside
renamed = candidate("GEMM", a=torch.float32, device="cpu")(beside.product)

@pytest.mark.skip(reason="above")
{CPU}def marked_above(a, b): assert False

{CPU}@pytest.mark.xfail(strict=True)
def marked_below(a, b): assert False

@torch.no_grad()
{CPU}@candidate("gemm", a="f64", device="cpu", multiple_of={{"K": 8}}, contiguous=True)
def test_stacked(b, a, *, unrelated=3):
    assert a.dtype == torch.float32 or (len(b) % 8 == 0 and b.is_contiguous())
    return a @ b

def test_it_stays_callable():
    assert renamed(torch.eye(2), torch.eye(2)).sum() == 2
"""
    result = run(text, SMOKE, "-v", "-n2")
    result.assert_outcomes(passed=16, skipped=5, xfailed=5)
    result.stdout.fnmatch_lines(["*::test_stacked[[]cpu-f64-f64-f64/127x129x256]*"])
    result.stdout.fnmatch_lines(["dense *cpu *15 passed, 5 known fault*"])
    result = pytester.runpytest_subprocess("test_mine.py::renamed", "-m", "cpu and dense", "--co")
    result.stdout.fnmatch_lines(["* tests collected*"])


def test_a_convolution_gets_what_it_declares_and_is_timed_beside_torch(run):
    text = """
LAST = dict(device="cpu", memory_format=torch.channels_last, contiguous=True, multiple_of={"c": 4})

@candidate("conv2d_wgrad", x="f32", filter=(1, 2), stride=2, timed="2x8x8x4*5x1x2", **LAST)
def mine(x, dy, shape):
    assert x.is_contiguous(memory_format=torch.channels_last)
    assert shape == (dy.shape[1], x.shape[1], 1, 2) and x.shape[1] % 4 == 0
    return torch.nn.grad.conv2d_weight(x.double(), shape, dy.double(), 2).float()
"""
    result = run(text, SMOKE, "--cutlass-speed")
    result.assert_outcomes(passed=6)
    id = "conv2d_wgrad-cpu-f32-f32-f32-channelslast-filter1x2-stride2x2-mine"
    result.stdout.fnmatch_lines([f"{id}*"])
    result.stdout.fnmatch_lines(["*2x8x8x4-5x1x2-stride2x2 *torch f32*"])


def test_a_relative_import_works_in_importlib_mode(pytester):
    pytester.mkpydir("pkg")
    pytester.mkpydir("pkg/sub")
    text = f"{HEAD}from ..impl import product\n{CPU}def mine(a, b): return product(a, b)"
    pytester.makepyfile(**{"pkg/impl": "product = lambda a, b: a @ b", "pkg/sub/test_it": text})
    # pytester's own runner would put the working folder on the path.
    command = sys.executable, "-B", "-Pm", "pytest", SMOKE, "--import-mode=importlib"
    assert subprocess.run(command, check=False).returncode == pytest.ExitCode.OK


def test_wrong_results_say_what_to_change_and_a_crash_costs_one_case(run):
    bodies = {
        "shape": "return (a @ b).T[None]",
        "kind": "return (a @ b).half()",
        "place": 'return (a @ b).to("meta")',
        "nothing": "a @ b",
        "array": "return (a @ b).numpy()",
        "transposes": "return a.t_().T @ b",
        "raises": "return 1 / 0",
        "crashes": "ctypes.string_at(0)",
        "skips": 'pytest.skip("not today")',
        "stops": "breakpoint()",
        "skips_when_packed": "return pytest.skip() if a.is_contiguous() else a @ b + 1",
        "right": "return a @ b",
    }
    text = "".join(f"{CPU}def {name}(a, b):\n    {body}\n" for name, body in bodies.items())
    result = run(text, "-k", "64x64x64 or (when_packed and 2x3x5)")
    result.assert_outcomes(passed=1, failed=10, skipped=2)
    result.stdout.fnmatch_lines(
        [
            "completes: returned shape [[]1, 64, 64], and d is [[]M, N] = [[]64, 64]*",
            "completes: returned dtype torch.float16, *torch.float32; convert*change `d=`*",
            "completes: returned a tensor on device meta, *change `device=`*",
            "completes: returned None; return a torch tensor, or name `d` and write into it",
            "completes: returned a ndarray; return a torch tensor*",
            "completes: changed the shape or the strides of a in place; use a view",
            "completes: raised ZeroDivisionError: division by zero",
            '*test_mine.py", line *, in raises',
            "completes: crash: SIGSEGV",
            "completes: raised RuntimeError: breakpoint() needs pytest's --pdb*",
            "exact: 6 of 6 elements wrong",
            "[[]1] not today",
        ]
    )


def test_a_failure_explains_itself_and_reruns_and_the_search_shrinks_it(run, pytester):
    text = f"""{CPU}def Short(a, b):
    assert a.numel() and b.numel()
    return a[:, :40] @ b[:40]
"""
    result = run(text, "-k", "64x64x64 or drawn or 0x9x17", "--cutlass-seed=3")
    result.assert_outcomes(failed=2, skipped=1)
    result.stdout.fnmatch_lines(
        [
            "exact: * of 4,096 elements wrong",
            "  in      gemm-cpu-f32-f32-f32-Short/64x64x64",
            "  first   d[[]0, 0] = *",
            "  where   all rows, all columns",
            "  likely  the end of K is missing: the error equals the sum over k = 40..63",
            "  shrunk  to gemm-cpu-f32-f32-f32-Short/1x1x41",
            "dense *cpu *2 failed, 1 refused*",
        ]
    )
    first = next(line for line in result.outlines if line.startswith("  first"))
    command = next(line for line in result.outlines if line.startswith("  rerun"))
    again = pytester.runpytest_subprocess(*shlex.split(command)[2:])
    again.assert_outcomes(failed=1)
    assert first in again.outlines
    pytester.runpytest_subprocess("--lf").assert_outcomes(failed=2)

    faults = '[[faults]]\ncases = "*-Short/*x*"\ncheck = ["exact", "bound"]\nreason = "Known."'
    option = f"--cutlass-faults={pytester.makefile('.toml', faults=faults)}"
    pytester.runpytest_subprocess("-k", "64x64x64 or drawn", option).assert_outcomes(
        xfailed=1, passed=1
    )


def test_a_known_fault_hides_no_other_failure_from_a_search_and_the_rerun_works(run, pytester):
    text = f"""{CPU}def twice(a, b):
    if (a != a.round()).any():
        raise OSError("a second fault")
    return a @ b + 1
"""
    faults = '[[faults]]\ncases = "*-twice/*x*"\ncheck = "exact"\nreason = "Known."\n'
    kernels = '[[kernels]]\nop = "gemm"\narch = "cpu"\na = "f32"'
    option = f"--cutlass-cases={pytester.makefile('.toml', mine=faults + kernels)}"
    selection = "--pyargs", "pytest_cutlass.cases", "test_mine.py", "-k", "twice and drawn"
    result = run(text, *selection, option)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*a second fault*"])
    command = next(line for line in result.outlines if line.startswith("  rerun"))
    pytester.runpytest_subprocess(*shlex.split(command)[2:]).assert_outcomes(failed=1)


def test_a_first_call_may_compile_and_a_function_that_keeps_hanging_is_given_up(run):
    text = f"""{CPU}def hangs(a, b, calls=[]):
    time.sleep(7 if len(a) != 64 else 0 if calls else 1.5)
    calls.append(1)
    return a @ b
"""
    result = run(text, SMOKE, "--cutlass-timeout=1")
    result.assert_outcomes(passed=1, failed=3, skipped=1)
    result.stdout.fnmatch_lines(["[[]1] *hangs has hung 3 times in this run"])


def test_bad_declarations_are_collection_errors_that_name_the_cause(pytester):
    right = "def f(a, b): pass"
    mistakes = [
        (CPU + "def f(a, b, mask): pass", "unknown parameter `mask`; rename it to one of a, b, *"),
        (CPU + "def f(a): pass", "the function must name its operands `a` and `b`"),
        (CPU + "def f(a, b, /): pass", "`a` is passed by name*"),
        (CPU + "def f(a, b, d, beta): pass", "`beta` scales `c`, so name that too*"),
        *(
            (f"@pytest.mark.parametrize({arguments})\n{CPU}def f(a, b, x): pass", message)
            for arguments, message in (
                ("'y', [1]", "`parametrize` names `y`, and the function does not"),
                ("'a', [1]", "the suite chooses `a`, so it cannot be parametrized*"),
                ("'x', []", "`parametrize` has no values for `x`*"),
                ("'x', [1, 1]", "two of its parameters' values have the id x1*"),
                ("'x', [1], indirect=True", "a worker has no fixtures*"),
                ("'x, y', [1]", "`parametrize` names x, y, and gives (1,)"),
                ("'x', range(2000)", "`parametrize` gives 2,000 sets of values*"),
            )
        ),
        (CPU + CPU + right, "it is declared twice*"),
        (f'@candidate("gem", a="f16")\n{right}', "unknown operation 'gem'; did you mean gemm?*"),
        (SCALED + ")\n" + right, "the function must name `scale_a` and `scale_b`*"),
        (
            SCALED + ', scale_layout="tiled")\ndef f(a, b, scale_a, scale_b): pass',
            "unknown scale_layout 'tiled'*",
        ),
        (SCALED + ', b="mxfp4")\n' + right, "nvfp4 blockscaled_gemm cannot have b = mxfp4*"),
        (f'@candidate("gemm")\n{right}', "the type of `a` is missing*"),
        *(
            (f'@candidate("voxel_conv", {arguments})\ndef f(features, weights, {more}): pass', text)
            for arguments, more, text in (
                ('features="f32"', "", "the function must name `coords`*"),
                ('features="f32"', "coords, alpha", "unknown parameter `alpha`*"),
                ('features="f32"', "coords, stride", "with a stride *, so name `out_coords`"),
                ('features="f32", stride=(1, 2)', "coords, out_coords", "* so name `stride`"),
                ('features="f32", kernel_size=[]', "coords", "kernel_size: an empty list*"),
                ('features="s8", differentiable=True', "coords", "differentiable: *8-bit types"),
            )
        ),
        (f'@candidate("conv2d", x="f16")\n{right}', "unknown parameter `a`; * one of x, w, *"),
        *(
            (f'@candidate("conv2d", x="f16", {arguments})\ndef f(x, w): pass', message)
            for arguments, message in (
                ('multiple_of={"m": 8}', "multiple_of: unknown key 'm' (valid: k, c)"),
                ('memory_format="nhwc"', "unknown memory_format 'nhwc'*channels_last)"),
                ("filter=(3, 3, 3)", "filter: '3x3x3' is not of the form N or HxW*"),
                ("stride=0", "stride: expected a whole number from 1 *"),
                ('timed="1x2x2x8*8x3x3"', "timed: *larger than the padded image"),
                ('filter=3, timed="1x9x9x8*8x5x5"', "timed: *cannot take *; try 1x9x9x8*8x3x3"),
            )
        ),
        *(
            (f'@candidate("gemm", a="f16", {arguments})\n{right}', message)
            for arguments, message in (
                ("determinstic=True", "unknown key 'determinstic'; did you mean deterministic?*"),
                ('d="f17"', "d: unknown type 'f17'*"),
                ('d="s32"', "f16 by f16 gemm cannot have d = s32*"),
                ('d=["f16", "half"]', "it is declared twice*"),
                ("d=[]", "d: an empty list*"),
                ('layout="tn"', "f16 by f16 cannot have layout = tn; the nearest valid value is*"),
                ('b="s4", layout="ttt"', "f16 by s4 cannot have layout = ttt*"),
                ("in_place=True", "`in_place` passes one tensor as c and as d*"),
                ('shapes="16x7168"', "shapes: '16x7168' is not of the form MxNxK*"),
                ('shapes="1x2x3", multiple_of={"k": 8}', "shapes: *cannot take 1x2x3; try 1x2x8"),
                ('device="gpu"', "unknown device 'gpu'*"),
                ('contiguous="no"', "`contiguous` is True or False*"),
                ("multiple_of=8", "multiple_of: expected a dict*"),
                ('multiple_of={"k": 0}', "multiple_of: expected a whole number from 1 to 512*"),
                ('device="cpu", capturable=True', "a CUDA graph needs*"),
            )
        ),
    ]
    head = "import pytest\nfrom pytest_cutlass import candidate\n"
    pytester.makepyfile(**{f"test_{i:02}": head + text for i, (text, _) in enumerate(mistakes)})
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=len(mistakes))
    result.stdout.fnmatch_lines([f"@candidate f: {message}" for _, message in mistakes])
