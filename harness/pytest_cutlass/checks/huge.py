"""A problem past 2^31 elements. Its data repeats, so one period is all that the host ever holds."""

from dataclasses import replace

import numpy as np

from pytest_cutlass.checks.diagnosis.causes import describe
from pytest_cutlass.checks.driver import Context
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.verdicts import Check, Finding, Verdict
from pytest_cutlass.executors.executor import Skipped
from pytest_cutlass.executors.guards import download
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.subjects.subject import ProductCase

_COMPARED_AT_ONCE = 2**28  # bytes


def check_huge(context: Context) -> Verdict:
    case, testbed = context.case, context.testbed
    subject, period, axis = case.subject, case.options.period, case.problem.outer_axis
    extent = case.problem.shapes.d[axis]
    times = extent // period
    sample = Sample.draw(replace(case, problem=case.problem.with_outer(period)), Check.EXACT)
    once, twice = (_encoded(case, sample, count) for count in (1, 2))
    whole = replace(sample, problem=sample.problem.with_outer(extent))
    indices = subject.storage(whole.problem, case.options).indices
    runs = {name: _runs(once[name], twice[name]) for name in once} | dict.fromkeys(indices, 0)
    once |= indices
    sizes = {name: len(once[name]) * (times if runs[name] else 1) for name in once}
    if workspace := subject.workspace_bytes(whole.problem, case.options):
        sizes["workspace"] = workspace
    needed = subject.executor.headroom * sum(sizes.values())
    if needed > subject.executor.free_bytes():
        raise Skipped(f"a problem past 2^31 elements needs {needed / 2**30:.0f} GiB of free memory")

    testbed.memory = {name: testbed.guard(name, size) for name, size in sizes.items()}
    for name, memory in once.items():
        source = torch.from_numpy(memory).to(subject.executor.device).view(runs[name] or 1, 1, -1)
        testbed.memory[name].tensor.view(len(source), -1, source.shape[-1]).copy_(source)
    testbed.memory["d"].poison()
    with testbed.watching(Check.COMPLETES):
        testbed.launch(whole)

    periods = testbed.memory["d"].tensor.view(runs["d"], times, -1)
    parts = torch.split(periods, max(_COMPARED_AT_ONCE // len(once["d"]), 1), dim=1)
    unlike = torch.cat([(part != periods[:, :1]).any(2).any(0) for part in parts]).nonzero()
    storage = subject.storage(sample.problem, case.options).d
    # Periods may differ in the signs of zeros, so the ones that differ are judged too.
    for index in (0, *unlike[:: max(len(unlike) // 16, 1), 0].tolist()):
        actual = Operand(storage.decode(download(periods[:, index]).ravel()))
        if (comparison := sample.compare(actual)).wrong.size:
            found = describe(subject.tiling, sample, actual, comparison)
            headline = f"{found.headline} in period {index:,} of {times:,}, each {period} long"
            likely = "an offset or a count wraps at 32 bits: period 0 is right" if index else ""
            return context.verdict(Finding(headline, first=found.first, likely=likely))
    return context.verdict()


def _encoded(case: ProductCase, sample: Sample, count: int) -> dict[str, Bytes]:
    """The inputs and the right output of `count` periods."""
    problem = sample.problem.with_outer(count * case.options.period)
    storage, right = case.subject.storage(problem, case.options), sample.reference.values
    output = np.concatenate([sample.contract.d.round(right)] * count, problem.outer_axis)
    buffers = case.subject.pack(
        problem, case.options, sample.problem.repeated(sample.inputs, count)
    )
    data = {name: memory for name, memory in buffers.items() if name not in storage.indices}
    return data | {"d": storage.d.encode(output)}


def _runs(once: Bytes, twice: Bytes) -> int:
    """In how many pieces a buffer repeats, as a column-major one does for each column; 0 if not.

    Found from the bytes, so that it holds for metadata and scales too.
    """
    if len(once) == len(twice):
        return 0
    counts = (count for count in range(1, len(once) + 1) if len(once) % count == 0)
    return next(n for n in counts if (twice.reshape(n, 2, -1) == once.reshape(n, 1, -1)).all())
