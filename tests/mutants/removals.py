"""Remove one wait, arrival or fence at a time from six kernels' PTX, and simulate them.

A removal is caught if it fails at every seed. Exits with 1 if fewer than 95% are, of those that
the cases reach and for which `HARMLESS` has no reason.
"""

import argparse
import re
import sys
from collections import Counter
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, lru_cache
from unittest import mock

from simulated import on_the_simulator

from mutants.harmless import HARMLESS
from mutants.subjects import is_news
from pytest_cutlass.checks.driver import Context, drive_launches
from pytest_cutlass.checks.generic import CHECKERS
from pytest_cutlass.core.verdicts import Check, first_failure
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.executors.simulator import runtime
from pytest_cutlass.executors.simulator.interpreter import Program
from pytest_cutlass.executors.simulator.ptx import read_entry
from pytest_cutlass.registry.catalogue import OPERATIONS
from pytest_cutlass.registry.files import BUILT_IN, load_cases
from pytest_cutlass.report.wording import table
from pytest_cutlass.runner.simulation import on_its_gpu, tracking_races
from pytest_cutlass.toolchain.binary import read_ptx
from pytest_cutlass.toolchain.cutlass import find_cutlass

KERNELS = {
    "gemm-sm80-f16-f16-f16-tnt-128x128x32-multistage-streamk": (
        "160x248x224-beta1",
        "128x144x264",
        "32x120x456-beta1",
        "383x376x512-alpha-1-beta2-splitk-splits3-smcount4",
    ),
    "gemm-sm90-bf16-bf16-bf16-tnt-128x128x64-cluster2x1-cooperative": (
        "17x200x1024-beta1",
        "640x632x136-beta1",
        "1279x504x56-alongm-swizzle2",
    ),
    "grouped_gemm-sm90-e4m3-e4m3-bf16-tnt-64x128x128-cluster1x2-pingpong-device_shapes": (
        "1+0+2+65x120x128-groups37-alpha3-beta-1",
        "65+1x136x2448-alpha2",
        "1+0+383+1+0+383x888x112-swizzle8",
        "1+0+127x504x1264-maxactiveclusters1",
    ),
    "gemm-sm100-bf16-bf16-bf16-tnt-256x128x64-cluster2x1-2sm": (
        "257x264x1224",
        "768x632x136-beta1",
        "1535x888x56-batch2-swizzle8",
    ),
    "sparse_blockscaled_gemm-sm100-nvfp4-nvfp4-nvfp4-c_f16-tnt-128x128x256-1sm-streamk": (
        "127x224x1728-alpha-1-beta2-splitk-splits7",
        "127x224x4096-alpha-1-beta2-splitk-splits5-nondeterministic",
        "384x608x576-beta1",
        "17x224x4096-beta1",
        "129x288x576-batch3",
    ),
    "gemm-sm120-e4m3-e4m3-bf16-tnt-128x128x128-cooperative": (
        "49x32x1728-beta1",
        "384x632x272-beta1",
        "639x504x112-alongm-swizzle2",
    ),
}
"""Each with a few cases: several tiles a block, more K tiles than stages, c or none, a split."""

SYNCHRONISES = re.compile(r"^(bar|barrier|membar)\.|arrive|wait|commit|fence\b|complete_tx\.")
UNREACHED, SURVIVES = "unreached", "survives"
SAMPLES = {}


def without(instruction):
    """A wait that is removed succeeds at once."""
    if instruction.opcode.startswith("mbarrier") and "wait" in instruction.opcode:
        return instruction._replace(opcode="mov.pred", operands=(instruction.operands[0], (1,)))
    return instruction._replace(opcode="%nothing", operands=())


@cache
def entry_of(library, name):
    return read_entry(read_ptx(library), name)


def launch_once(case):
    """With exact data alone."""
    checkers = [each for each in CHECKERS if each.name in (Check.ACCEPTS, Check.EXACT)]
    context = Context(case, OPERATIONS[case.problem.operation].oracle)
    if (case.id, case.seed) not in SAMPLES:
        SAMPLES[case.id, case.seed] = context.exact
    context.exact = SAMPLES[case.id, case.seed]
    with mock.patch.multiple(
        "pytest_cutlass.checks.diagnosis.causes",
        likely_cause=lambda *_: "",
        needed_settings=lambda *_: [],
    ):
        return drive_launches(checkers, context)


@lru_cache(maxsize=8)
def changed_program(interpreter, library, name, index=None, instruction=None):
    entry = entry_of(library, name)
    changed = [instruction if i == index else each for i, each in enumerate(entry.instructions)]
    return Program(interpreter, replace(entry, instructions=changed))


def failure(cases, seed, place=(None, None), instruction=None):
    """With that instruction at that place, which is a kernel's name and an index."""

    def program(interpreter, library, name):
        change = (place[1], instruction) if name == place[0] else ()
        return changed_program(interpreter, library, name, *change)

    with mock.patch.object(runtime, "_program", program):
        for case in cases:
            case = on_its_gpu(replace(case, run_seed=seed))
            for _ in range(seed):  # so that each seed starts with another pace
                case.subject.executor.schedules.take()
            if found := first_failure(filter(is_news, tracking_races(launch_once, case))):
                return found
    return None


def is_race(verdict):
    return verdict.check == Check.RACES or "race" in dict(verdict.finding.notes)


def outcome(cases, seeds, place, instruction):
    for_each_seed = []
    for seed in range(seeds):
        if not (found := failure(cases, seed, place, without(instruction))):
            trap = instruction._replace(opcode="trap", operands=())
            return SURVIVES if for_each_seed or failure(cases, seed, place, trap) else UNREACHED
        for_each_seed.append(is_race(found))
    return "a race" if all(for_each_seed) else "a fault"


def removals(cases):
    """Each instruction that synchronises, by its kernel's name and its index."""
    with mock.patch(f"{__name__}.changed_program", wraps=changed_program) as made:
        assert not (found := failure(cases, 0)), found
    for _, library, name in dict.fromkeys(call.args for call in made.call_args_list):
        for index, instruction in enumerate(entry_of(library, name).instructions):
            if SYNCHRONISES.search(instruction.opcode):
                yield (name, index), instruction


def cases_of(kernel):
    ids = [f"{kernel}/{each}" for each in KERNELS[kernel]]
    listed = {case.id: case for case in load_cases(BUILT_IN) if case.id in ids}
    subject = listed[ids[0]].subject
    built = Builder(find_cutlass(), default_cache()).build([subject.kernel], lambda *_: None)
    subject = on_the_simulator(replace(subject, built=built[subject.kernel]))
    return [replace(listed[id], subject=subject) for id in ids]


def main():
    parser = argparse.ArgumentParser(prog="python -m mutants.removals", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="each takes the next pace")
    parser.add_argument("--only", default="*", metavar="GLOB", help="of kernels' ids")
    arguments = parser.parse_args()
    columns = "a race", "a fault", "harmless", UNREACHED, SURVIVES
    rows, reasons, totals = [["kernel", *columns]], Counter(), Counter()
    for kernel in (each for each in KERNELS if fnmatch(each, arguments.only)):
        cases, counts = cases_of(kernel), Counter()
        for place, instruction in removals(cases):
            found = outcome(cases, arguments.seeds, place, instruction)
            named = f"{kernel} {instruction.line}"
            fitting = (why for why, pattern in HARMLESS.items() if re.search(pattern, named))
            if found == SURVIVES and (why := next(fitting, "")):
                found = "harmless"
                reasons[why] += 1
            counts[found] += 1
            print(f"{found:10}{instruction.line}", file=sys.stderr)
        totals += counts
        rows.append([kernel, *(counts[each] for each in columns)])
    print(*table(rows), "", *(f"{n:4} {why}" for why, n in reasons.most_common()), sep="\n")
    caught, missed = totals["a race"] + totals["a fault"], totals[SURVIVES]
    print(f"\n{caught} of {caught + missed} are caught")
    return caught < 0.95 * (caught + missed)


if __name__ == "__main__":
    sys.exit(main())
