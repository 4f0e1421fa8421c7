import importlib
import sys

import pytest

from pytest_cutlass.checks.search import find, search
from pytest_cutlass.core.terms import Level
from pytest_cutlass.core.verdicts import Check, Finding, Kind, Outcome, Verdict
from pytest_cutlass.registry.files import load_cases

GEMM = '[[kernels]]\nop = "gemm"\narch = "sm90"\na = "bf16"\ntile = "128x128x64"\ncluster = "2x1"\n'
CONV = '[[kernels]]\nop = "conv2d"\narch = "sm90"\nx = "f16"\n'


@pytest.fixture
def searched(registry):
    """Searches a registry's kernel, with `is_wrong` in place of the GPU."""

    def run(text, is_wrong, fatal=False, seed=0):
        def judge(case):
            tried.append(case)
            outcome = Outcome.FAILED if is_wrong(case) else Outcome.PASSED
            return [
                Verdict(
                    case.id,
                    Check.EXACT,
                    outcome,
                    Finding("wrong", Kind.FATAL if fatal else Kind.OTHER),
                )
            ]

        tried, space = [], load_cases(registry(text))[-1]
        return search(
            type(space)(space.subject, space.problem, run_seed=seed), Level.STANDARD, judge
        ), tried

    return run


def test_a_failure_shrinks_to_the_smallest_problem(searched):
    verdict, _ = searched(GEMM, lambda case: case.problem.m > 130 and case.problem.k > 64)
    assert (verdict.check, verdict.outcome) == (Check.EXACT, Outcome.FAILED)
    assert verdict.id.endswith("/drawn")
    assert 'shapes = "131x4x72"\n' in verdict.detail


@pytest.mark.parametrize(
    ("text", "is_wrong"),
    [
        (GEMM, lambda case: case.problem.beta and case.options.ld_pad),
        (CONV, lambda case: case.problem.stride[1] > 1 and case.problem.alpha != 1),
    ],
)
def test_the_printed_entry_lists_the_failing_case(searched, registry, text, is_wrong):
    verdict, _ = searched(text, is_wrong)
    _, shrunk, entry = verdict.detail.split("\n", 2)
    (case,) = load_cases(registry(entry, "shrunk.toml"))
    assert shrunk == f"shrunk  to {case.id}"
    assert is_wrong(case)


def test_draws_are_aligned_and_keep_the_entrys_settings(searched):
    verdict, tried = searched(GEMM + "beta = 0.5\nld_pad = 2", lambda case: False)
    assert verdict.id.endswith("/drawn-beta0.5-ldpad2")
    assert (verdict.outcome, verdict.measures) == (Outcome.PASSED, {"problems": len(tried)})
    assert len({case.problem.shape_id for case in tried}) > 10
    assert {(c.problem.beta, c.options.ld_pad, c.problem.k % 8) for c in tried} == {(0.5, 2, 0)}


def test_draws_depend_on_the_seed_and_not_on_the_modules_loaded(searched, tmp_path, monkeypatch):
    def drawn(seed):
        return [case.id for case in searched(GEMM, lambda case: False, seed=seed)[1]]

    before = [drawn(seed) for seed in range(4)]
    (tmp_path / "many_constants.py").write_text(f"NUMBERS = {list(range(600))}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "many_constants", importlib.import_module("many_constants"))
    assert [drawn(seed) for seed in range(4)] == before
    assert before[0] != before[1]


def test_shrinking_a_crash_costs_few_workers(searched):
    verdict, tried = searched(GEMM, lambda case: case.problem.m > 100, fatal=True)
    assert verdict.outcome is Outcome.FAILED
    assert sum(case.problem.m > 100 for case in tried) <= 5


@pytest.mark.filterwarnings("error")
def test_a_failure_with_a_long_description_is_found_without_a_warning():
    found = find(lambda choose: "x" * (40_000 + choose(9)), lambda x: len(x) > 40_003, 50, seed=0)
    assert len(found) == 40_004
