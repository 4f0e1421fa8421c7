"""Every mutant and correct subject with its standard cases, and our verdict on one."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from planting import edited_cutlass
from simulated import on_the_simulator

from mutants import (
    blackwell,
    candidates_in,
    cpu_conv,
    cpu_correct,
    cpu_fused,
    cpu_grouped,
    cpu_mixed,
    cpu_precision,
    cpu_quantized,
    cpu_reach,
    cpu_scaled,
    cpu_sparse,
    cpu_structure,
    cpu_voxel,
    gpu,
    grouped_headers,
    quantized_headers,
    voxel_headers,
)
from mutants.headers import CHANGES, COMPRESSOR_CHANGES
from pytest_cutlass.checks.search import search
from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.terms import Level, Stage
from pytest_cutlass.core.verdicts import Check, Outcome
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.registry.faults import apply_faults
from pytest_cutlass.registry.files import BUILT_IN, load_faults
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.runner.simulation import why_too_large
from pytest_cutlass.runner.stages import check_results, check_simulated
from pytest_cutlass.subjects.function import Function
from pytest_cutlass.subjects.search_space import SearchSpace
from pytest_cutlass.toolchain.binary import Binary
from pytest_cutlass.toolchain.cutlass import find_cutlass

HOPPER = CHANGES | grouped_headers.CHANGES | quantized_headers.CHANGES
HOPPER |= voxel_headers.PRODUCTS | voxel_headers.TOPOLOGY
BLACKWELL = blackwell.CHANGES | grouped_headers.SIMULATED


@dataclass(frozen=True)
class Specimen:
    name: str
    cases: Callable[[], list]
    check: str | None
    """That it fails first; "*" if that depends on the data, and None if it is correct."""
    cause: str


def on_cpu():
    families = cpu_scaled, cpu_sparse, cpu_conv, cpu_voxel, cpu_fused, cpu_grouped
    modules = (
        cpu_structure,
        cpu_precision,
        cpu_quantized,
        cpu_mixed,
        *families,
        cpu_reach,
        cpu_correct,
    )
    return [each for module in modules for each in _functions(module)]


def on_hopper():
    return _headers(HOPPER) + _functions(gpu)


def simulated():
    """The simulator has no streams. The other suites' rules need a GPU."""
    hoppers = {
        name: replace(it, check="completes", cause=it.stray) if it.stray else it
        for name, it in (HOPPER | COMPRESSOR_CHANGES).items()
        if it.check != "stream" and name not in voxel_headers.TOPOLOGY
    }
    return _headers(hoppers | BLACKWELL, is_simulated=True)


def compressors():
    """Not in the score, since the other suites' rules compare numbers."""
    return _headers(COMPRESSOR_CHANGES)


@cache
def _known_faults():
    return load_faults([BUILT_IN])


def is_news(verdict):
    """A race that CUTLASS has unchanged must not count as a catch."""
    listed = apply_faults(verdict, _known_faults(), find_cutlass().version)
    return listed.outcome is Outcome.FAILED


def first_failure(cases, seed, worker):
    is_simulated = cases[0].subject.executor.stage is Stage.SIM
    run = partial(worker.check_case, check_simulated if is_simulated else check_results)
    for case in (replace(case, run_seed=seed) for case in cases):
        is_search = isinstance(case.problem, SearchSpace)
        if is_simulated and not is_search and why_too_large(case):
            continue
        for verdict in [search(case, Level.STANDARD, run)] if is_search else run(case):
            assert verdict.outcome is not Outcome.SKIPPED, verdict
            is_known = verdict.check == Check.RACES and not is_news(verdict)
            if verdict.outcome is Outcome.FAILED and not is_known:
                return verdict
    return None


def _functions(module):
    def cases(name, function):
        where = Function(Path(module.__file__), module.__name__, name)
        listed = candidate_cases(*declarations(function), where, function)
        return [case for case in listed if case.level <= Level.STANDARD]

    return [
        Specimen(name, partial(cases, name, function), *function.expected)
        for name, function in candidates_in(module).items()
    ]


def _headers(changes, is_simulated=False):
    cases = {name: partial(_changed, change, is_simulated) for name, change in changes.items()}
    return [Specimen(name, cases[name], it.check, it.cause) for name, it in changes.items()]


def _changed(change, is_simulated):
    ((_, cases),) = Entry.read(change.kernel)[0].listings()
    kernel = cases[0].subject.kernel
    with tempfile.TemporaryDirectory() as folder:
        tree = edited_cutlass(Path(folder), change.include, change.old, change.new)
        builder = Builder(find_cutlass(tree), default_cache())
        binary = builder.build([kernel], lambda done, total: None)[kernel]
    assert isinstance(binary, Binary), binary
    subject = replace(cases[0].subject, built=binary)
    if is_simulated:  # sm80's code on Hopper, where the bit-exact model decides
        subject = on_the_simulator(subject, max(kernel.architecture.capability, 90))
    # Unchanged CUTLASS fails on empty extents, and that must not count as a catch.
    sound = (case for case in cases if case.expect in (Expect.ACCEPT, Expect.SPLIT))
    return [replace(case, subject=subject) for case in sound if case.problem.id != "partitions"]
