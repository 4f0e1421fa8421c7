"""How many launches a soak checks in a second, and how surely it finds a rare race. Needs a GPU.

make bench
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
from mutants import gpu
from planting import Given, declared

from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.verdicts import first_failure
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.runner.stages import check_results
from pytest_cutlass.toolchain.cutlass import find_cutlass

LAUNCHES, RUNS, RACE_LAUNCHES = 50_000, 20, 2000
SHAPE = "128x128x256"


def case_of(function):
    """With `exact` as its only other check."""
    case = candidate_cases(*declarations(function), Given(Path(), "", "f", function), function)[0]
    return replace(case, problem=case.problem.parse(SHAPE), is_brief=True)


def from_cutlass():
    (entry,) = Entry.read({"op": "gemm", "arch": "sm80", "a": "f16", "shapes": SHAPE})
    ((_, (case,)),) = entry.listings()
    kernel = case.subject.kernel
    built = Builder(find_cutlass(), default_cache()).build([kernel], lambda *_: None)[kernel]
    return replace(case, subject=replace(case.subject, built=built), is_brief=True, timed=False)


def rate(name, case):
    assert not first_failure(check_results(replace(case, soak=100)))
    start = time.perf_counter()
    assert not first_failure(check_results(replace(case, soak=LAUNCHES)))
    print(f"{name}: {LAUNCHES / (time.perf_counter() - start):,.0f} checked launches a second")


if not torch.cuda.is_available():
    print("soak: needs a GPU")
    sys.exit()
print(f"soak of {SHAPE} on the {torch.cuda.get_device_name()}")
rate("CUTLASS's sm80 kernel", from_cutlass())
for in_a_graph in True, False:
    product = declared(lambda a, b: a @ b, "gemm", a="f16", d="f16", capturable=in_a_graph)
    rate(f"torch.mm, capturable={in_a_graph}", case_of(product))
for name, function in (
    ("a race in 1 launch of 100", gpu.cuda_races_once_in_a_hundred),
    ("no race", gpu.cuda_plain),
):
    cases = (replace(case_of(function), run_seed=seed, soak=RACE_LAUNCHES) for seed in range(RUNS))
    failures = [*filter(None, (first_failure(check_results(each)) for each in cases))]
    checks = " ".join(sorted({each.check for each in failures}))
    print(f"{name}: {len(failures)} of {RUNS} soaks of {RACE_LAUNCHES:,} launches fail {checks}")
