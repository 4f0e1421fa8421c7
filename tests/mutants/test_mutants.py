import contextlib
import random
from dataclasses import replace

import pytest
from simulated import IS_THOROUGH, slow

from mutants import subjects
from mutants.headers import COMPRESSOR_CHANGES
from pytest_cutlass.executors.cuda.device import find_gpu
from pytest_cutlass.runner.worker import Worker
from pytest_cutlass.toolchain.cutlass import find_cutlass
from pytest_cutlass.toolchain.unit import KERNELS

HOPPER = pytest.mark.skipif(getattr(find_gpu(), "capability", 0) != 90, reason="needs Hopper")
LARGE = 2**17  # elements
ALL = [(each, ()) for each in subjects.on_cpu()]
ALL += [(each, HOPPER) for each in subjects.on_hopper() + subjects.compressors()]
# Each is a compile. These are a wrong result, a race and a deadlock.
QUICK = (
    "cutlass_drops_a_k_tile",
    "sm100_reads_the_accumulator_early",
    "sm100_never_releases_a_stage",
)
ALL += [
    (replace(each, name=f"simulated-{each.name}"), () if each.name in QUICK else slow)
    for each in subjects.simulated()
]


def specimens(faulty):
    chosen = [(each, marks) for each, marks in ALL if bool(each.check) == faulty]
    return [pytest.param(each, id=each.name, marks=marks) for each, marks in chosen]


@pytest.fixture(scope="module")
def worker():
    with contextlib.closing(Worker(60, None, in_process=False)) as worker:
        yield worker


def test_each_change_finds_its_line_in_the_header():
    for name, change in (subjects.HOPPER | subjects.BLACKWELL | COMPRESSOR_CHANGES).items():
        root = KERNELS if change.header.endswith(".cuh") else find_cutlass().root / "include"
        assert change.old in (root / change.include).read_text(), name


@pytest.mark.parametrize("specimen", specimens(faulty=True))
def test_a_mutant_is_caught_and_its_cause_named(specimen, worker):
    failure = subjects.first_failure(specimen.cases(), 0, worker)
    assert failure is not None
    print(failure.id, failure.check, failure.detail)
    assert specimen.check in (failure.check, "*")
    assert specimen.cause in failure.detail


@pytest.mark.parametrize("specimen", specimens(faulty=False))
def test_a_correct_subject_raises_no_alarm(specimen, worker):
    cases = specimen.cases()
    if not IS_THOROUGH:  # a few large cases take most of the time, so the subjects share them
        draw = random.Random(specimen.name).random
        cases = [it for it in cases if getattr(it.problem, "elements", 0) < LARGE or draw() < 0.2]
    assert subjects.first_failure(cases, 0, worker) is None


def test_a_sum_may_be_rescaled_for_a_block_that_adds_nothing(worker):
    (specimen,) = (each for each, _ in ALL if each.name == "rescales_one_running_sum")
    (case,) = (each for each in specimen.cases() if each.problem.id == "131x137x133")
    assert subjects.first_failure([case], 16, worker) is None
