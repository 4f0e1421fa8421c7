"""Print the mutation score. Exits with 1 if a mutant survives or a correct subject fails."""

import argparse
import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

from mutants import peers, subjects
from pytest_cutlass.plugin.isolation import Isolation
from pytest_cutlass.registry.space import Space
from pytest_cutlass.reporting.tables import table
from pytest_cutlass.runtime.child import Child, Fatal
from pytest_cutlass.runtime.device import find_gpu

COLUMNS = "pytest-cutlass", *peers.RULES


def peer_fails(name, cases, worker):
    problems = (case for case in cases if not isinstance(case.problem, Space))
    try:
        return not all(worker.call(peers.passes, name, case) for case in problems)
    except Fatal:
        return True


def examine(specimens, seeds):
    """For each: the check of ours that fails, and whether each other rule does."""
    results = {}
    with (
        contextlib.closing(Isolation(60, None, in_process=False)) as isolation,
        contextlib.closing(Child()) as worker,
    ):
        for each in specimens:
            cases = each.cases()
            tried = range(1 if each.check else seeds)
            failures = (subjects.first_failure(cases, seed, isolation) for seed in tried)
            ours = next(filter(None, failures), None)
            others = ("fails" * peer_fails(name, cases, worker) for name in peers.RULES)
            results[each.name] = [ours.check if ours else "", *others]
            print(each.name, *results[each.name], file=sys.stderr)
    return results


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
    jobs = len(os.sched_getaffinity(0))
    os.environ["OMP_NUM_THREADS"] = "1"
    with ThreadPoolExecutor(jobs) as pool:
        shares = pool.map(lambda i: examine(specimens[i::jobs], arguments.seeds), range(jobs))
        results = {name: row for share in shares for name, row in share.items()}

    rows = [["subject", *COLUMNS]]
    totals = []
    for is_faulty, words in (True, "faulty, caught"), (False, "correct, false alarms"):
        names = [each.name for each in specimens if bool(each.check) == is_faulty]
        rows += [[name, *(cell or "-" for cell in results[name])] for name in names]
        counts = [sum(bool(results[name][i]) for name in names) for i in range(len(COLUMNS))]
        totals.append([f"{len(names)} {words}", *counts])
    print(*table([*rows, *totals]), sep="\n")
    if not has_hopper:
        print("\nThe CUDA kernels and the changed headers need a Hopper GPU, and did not run.")
    return any(bool(each.check) != bool(results[each.name][0]) for each in specimens)


sys.exit(main())
