import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from planting import NO_LAUNCH, FaultyByM, on_cpu

from mutants import peers, subjects
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.formats import F32

CORRECT = [each for each in subjects.on_cpu() if not each.check]


@pytest.mark.parametrize("specimen", CORRECT, ids=lambda each: each.name)
def test_the_loosest_rule_passes_each_correct_subject(specimen):
    assert peers.passes("similarity", specimen.cases()[0])


def test_a_kernel_that_does_not_launch_fails_a_rule():
    case = replace(CORRECT[0].cases()[0], subject=on_cpu(FaultyByM, F32))
    assert peers.passes("similarity", replace(case, problem=Gemm(NO_LAUNCH + 2, 8, 8)))
    assert not peers.passes("similarity", replace(case, problem=Gemm(NO_LAUNCH, 8, 8)))


def test_the_score_gives_each_rules_verdict():
    command = [sys.executable, "-m", "mutants", "--only", "zeroes_one_tile_of_many"]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert table.splitlines()[1].split()[1:] == [
        "exact",
        "fails",
        "fails",
        "fails",
        "-",
        "fails",
        "-",
    ]
