"""The simulator's speed on one core, beside the bit-exact model of the sums alone.

Each launch is timed plain, and tracked for races.

make bench
"""

import timeit
from dataclasses import replace

import numpy as np

from pytest_cutlass.arch import modelled_unit
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.terms import Level
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.emit.builder import Builder, default_cache
from pytest_cutlass.executors.simulator.executor import Simulator
from pytest_cutlass.numerics.formats import BF16
from pytest_cutlass.numerics.tensor_core import multiply
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.files import BUILT_IN, load_cases
from pytest_cutlass.report.wording import table
from pytest_cutlass.runner.simulation import on_its_gpu
from pytest_cutlass.toolchain.cutlass import find_cutlass

SHAPES = (256, 256, 512), (512, 512, 512)
RUNS = 9  # three of each pace


def seconds(*calls):
    """The median of each. They take turns, so that a busy moment slows them alike."""
    runs = [[timeit.timeit(each, number=1) for each in calls] for _ in range(1 + RUNS)]
    return np.median(runs[1:], axis=0)


def launch_seconds(case, shape):
    """Of a whole launch on random data, with the kernel's host code: plain, and tracked."""
    testbed = Testbed(on_its_gpu(replace(case, problem=type(case.problem)(*shape))))
    sample = Sample.draw(testbed.case, Check.BOUND)
    assert not sample.compare(testbed.multiply(sample)).wrong.size
    races = testbed.executor.races

    def launch(tracked):
        races.most_calls = len(races.calls) + tracked
        testbed.launch(sample)

    return seconds(lambda: launch(False), lambda: launch(True))


def model_seconds(m, n, k):
    a, b = (BF16.round(np.random.default_rng(0).normal(size=size)) for size in ((m, k), (k, n)))
    return seconds(lambda: multiply(a, b, (BF16, BF16), modelled_unit(100, BF16)))[0]


def main():
    builder, cases = Builder(find_cutlass(), default_cache()), {}
    for case in load_cases(BUILT_IN):
        if case.level is Level.SMOKE and case.subject.kernel and "gemm" in case.problem.operation:
            cases.setdefault(case.subject.kernel, case)
    binaries = builder.build(list(cases), lambda done, total: None)
    shapes = ["x".join(map(str, each)) for each in SHAPES]
    rows = [["kernel", *shapes, "G products/s", "of the model", "tracked: G/s", "times as long"]]
    model = model_seconds(*SHAPES[-1])
    for kernel, case in cases.items():
        executor = replace(Simulator.of(kernel.architecture), interpreter=builder.simulator())
        subject = replace(case.subject, built=binaries[kernel], executor=executor)
        times = [launch_seconds(replace(case, subject=subject), shape) for shape in SHAPES]
        (plain, tracked), billions = times[-1], np.prod(SHAPES[-1]) / 1e9
        figures = billions / plain, model / plain, billions / tracked, tracked / plain
        both = (f"{1e3 * each[0]:.0f} and {1e3 * each[1]:.0f} ms" for each in times)
        rows.append([kernel.id, *both, *(f"{each:.2f}" for each in figures)])
    print(*table(rows), sep="\n")


if __name__ == "__main__":
    main()
