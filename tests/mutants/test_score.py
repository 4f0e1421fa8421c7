import subprocess
import sys
from pathlib import Path

import pytest

from mutants import peers, subjects

CORRECT = [each for each in subjects.on_cpu() if not each.check]


@pytest.mark.parametrize("specimen", CORRECT, ids=lambda each: each.name)
def test_the_loosest_rule_passes_each_correct_subject(specimen):
    assert peers.passes("similarity", specimen.cases()[0])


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
