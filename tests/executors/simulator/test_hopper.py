"""Simulated kernels give the very bits that an H100 gave, on random data.

To record the outputs again, from the report of a run of `-m 'sm80 or sm90'` on a Hopper GPU:
PYTHONPATH=tests python tests/executors/simulator/test_hopper.py REPORT
"""

import json
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from simulated import on_the_simulator, slow

from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.grouping import grouped
from pytest_cutlass.core.terms import Level, Stage
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.files import BUILT_IN, load_cases
from pytest_cutlass.report.schema import load_report
from pytest_cutlass.runner.simulation import on_its_gpu
from pytest_cutlass.runner.tasks import stages_of
from pytest_cutlass.toolchain.cutlass import find_cutlass

FILE = Path(__file__).with_name("h100_outputs.json")
SM_COUNT = 132  # Stream-K's partitions, and so its sums, depend on it
APPROXIMATED = "transformexp", "transformsigmoid"  # the simulator lacks the bits of ex2.approx
MOST_PRODUCTS, MOST_CASES = 2**28, 4


@cache
def cases_by_id():
    return {case.id: case for case in load_cases(BUILT_IN) if case.level <= Level.STANDARD}


def simulated_digests(case, binary, seed):
    subject = on_the_simulator(replace(case.subject, built=binary), capability=90)
    case = on_its_gpu(replace(case, subject=subject, run_seed=seed))
    executor = replace(case.subject.executor, sm_count=SM_COUNT)
    testbed = Testbed(replace(case, subject=replace(case.subject, executor=executor)))
    data = OPERATIONS[case.problem.operation].oracle.draw(testbed.case, Check.BOUND)
    testbed.run(data)
    return " ".join(testbed.digests(data))


def pytest_generate_tests(metafunc):
    """The smoke level has built its kernels already."""
    record, parameters = json.loads(FILE.read_text()), []
    for kernel, ids in grouped(record["digests"], lambda id: id.partition("/")[0]).items():
        marks = () if kernel in record["smoke"] else slow
        parameters.append(pytest.param(record, ids, id=kernel, marks=marks))
    metafunc.parametrize(("record", "ids"), parameters)


def test_a_kernel_gives_the_recorded_bits(compiler, record, ids):
    if (cutlass := find_cutlass()).version != record["cutlass"]:
        pytest.skip(f"the outputs are those of CUTLASS {record['cutlass']}")
    cases = [cases_by_id()[id] for id in ids]
    (binary,) = Builder(cutlass, default_cache()).build([cases[0].subject.kernel], print).values()
    found = {case.id: simulated_digests(case, binary, record["seed"]) for case in cases}
    assert found == {id: record["digests"][id] for id in ids}


def recorded(report):
    """A few of each kernel's small cases, spread over its list."""
    (setup,) = report.setups
    passed = (it for it in report.tests if it.ran_on and it.outcome is Outcome.PASSED)
    bits = {each.id: " ".join(each.bits) for each in passed if each.bits}
    cases = [x for x in cases_by_id().values() if x.id in bits and Stage.SIM in stages_of(x)]
    cases = [x for x in cases if not (x.problem.is_empty or any(y in x.id for y in APPROXIMATED))]
    small = (each for each in cases if each.subject.products(each.problem) <= MOST_PRODUCTS)
    by_kernel = grouped(small, lambda case: case.subject.id).values()
    chosen = [case for each in by_kernel for case in each[:: -(len(each) // MOST_CASES + 1)]]
    return {
        "version": 1,
        **{name: getattr(setup, name) for name in ("gpu", "cutlass", "nvcc", "seed")},
        "smoke": sorted({each.subject.id for each in cases if each.level is Level.SMOKE}),
        "digests": {case.id: bits[case.id] for case in chosen},
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(recorded(load_report(Path(sys.argv[1]))), indent=1) + "\n")
