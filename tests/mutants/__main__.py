"""Print the mutation score. Exits with 1 if a mutant survives or a correct subject fails."""

import argparse
import contextlib
import os
import sys
from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

from mutants import peers, subjects
from pytest_cutlass.core.child import Child, Fatal
from pytest_cutlass.executors.cuda.device import find_gpu
from pytest_cutlass.report.wording import table
from pytest_cutlass.runner.worker import Worker
from pytest_cutlass.subjects.search_space import SearchSpace
from pytest_cutlass.toolchain.machine import usable_cores

COLUMNS = "pytest-cutlass", *peers.RULES


def peer_fails(name, cases, child):
    problems = (case for case in cases if not isinstance(case.problem, SearchSpace))
    try:
        return not all(child.call(peers.passes, name, case) for case in problems)
    except Fatal:
        return True


def examine(jobs):
    """Each (name, column) that fails, with what to show there. Peers get only the first seed."""
    failures = {}
    with (
        contextlib.closing(Worker(60, None, in_process=False)) as worker,
        contextlib.closing(Child()) as child,
    ):
        for specimen, seed in jobs:
            cases = specimen.cases()
            if ours := subjects.first_failure(cases, seed, worker):
                failures[specimen.name, COLUMNS[0]] = ours.check
                if not specimen.check:
                    print(f"false alarm at seed {seed}: {ours}", file=sys.stderr)
            for name in peers.RULES:
                if seed == 0 and peer_fails(name, cases, child):
                    failures[specimen.name, name] = "fails"
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m mutants", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="for each correct subject")
    parser.add_argument("--only", default="*", metavar="GLOB", help="of subjects' names")
    arguments = parser.parse_args()
    has_hopper = getattr(find_gpu(), "capability", 0) == 90
    specimens = (subjects.on_hopper() if has_hopper else []) + subjects.on_cpu()
    specimens = [each for each in specimens if fnmatch(each.name, arguments.only)]
    if not specimens or arguments.seeds < 1:
        parser.error("there is nothing to score")
    jobs = [
        (each, seed) for each in specimens for seed in range(1 if each.check else arguments.seeds)
    ]
    cores = usable_cores()
    os.environ["OMP_NUM_THREADS"] = "1"
    with ThreadPoolExecutor(cores) as pool:
        failures = ChainMap(*pool.map(examine, (jobs[i::cores] for i in range(cores))))

    rows, totals = [["subject", *COLUMNS]], []
    for is_faulty, words in (True, "faulty, caught"), (False, "correct, false alarms"):
        names = [each.name for each in specimens if bool(each.check) == is_faulty]
        rows += [[name, *(failures.get((name, each), "-") for each in COLUMNS)] for name in names]
        counts = [sum((name, each) in failures for name in names) for each in COLUMNS]
        totals.append([f"{len(names)} {words}", *counts])
    print(*table([*rows, *totals]), sep="\n")
    if not has_hopper:
        print("\nThe CUDA kernels and the changed headers need a Hopper GPU, and did not run.")
    return any(bool(each.check) != ((each.name, COLUMNS[0]) in failures) for each in specimens)


sys.exit(main())
