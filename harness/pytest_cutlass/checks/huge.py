"""A problem past 2^31 elements. Its data repeats, so one period is all that the host ever holds."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from pytest_cutlass.checks.diagnosis.causes import first_error
from pytest_cutlass.checks.diagnosis.location import element
from pytest_cutlass.checks.driver import Context
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.verdicts import Check, Finding, Verdict
from pytest_cutlass.executors.executor import Skipped
from pytest_cutlass.executors.guards import download
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.subjects.subject import ProductCase

_COMPARED_AT_ONCE = 2**28  # bytes


def check_huge(context: Context) -> Verdict:
    case, testbed = context.case, context.testbed
    subject, period, axis = case.subject, case.options.period, case.problem.outer_axis
    extent = case.problem.shapes.a[axis]
    times = extent // period
    one = Sample.draw(replace(case, problem=case.problem.with_outer(period)), Check.EXACT)
    two, three = (_repeated(one, period, count) for count in (2, 3))
    once, twice = (_encoded(case, each) for each in (one, two))
    whole = replace(one, problem=one.problem.with_outer(extent))
    storage = subject.storage(whole.problem, case.options)
    poisoned = {x: storage.matrices[x] for x in once.keys() & case.problem.unread | {"d"}}
    once = {name: memory for name, memory in once.items() if name not in poisoned}
    runs = {name: _runs(once[name], twice[name]) for name in once}
    once |= storage.indices
    sizes = {name: len(once[name]) * (times if runs.get(name) else 1) for name in once}
    sizes |= {name: it.span * it.format.bits // 8 for name, it in poisoned.items()}
    if workspace := subject.workspace_bytes(whole.problem, case.options):
        sizes["workspace"] = workspace
    needed = subject.executor.headroom * sum(sizes.values())
    if needed > subject.executor.free_bytes():
        raise Skipped(f"a problem past 2^31 elements needs {needed / 2**30:.0f} GiB of free memory")

    testbed.memory = {name: testbed.guard(name, size) for name, size in sizes.items()}
    for name in poisoned:
        testbed.memory[name].poison()
    for name, memory in once.items():
        source = (
            torch.from_numpy(memory).to(subject.executor.device).view(runs.get(name) or 1, 1, -1)
        )
        testbed.memory[name].tensor.view(len(source), -1, source.shape[-1]).copy_(source)
    with testbed.watching(Check.COMPLETES):
        testbed.launch(whole)
    rows = three.problem.shapes.d[axis] - two.problem.shapes.d[axis]
    return context.verdict(_examine(testbed, three, rows, times))


def _examine(testbed: Testbed, three: Sample, rows: int, times: int) -> Finding | None:
    """A period of d has that many rows. The first and the last may meet an image's padding."""
    case, axis, whole = testbed.case, three.problem.outer_axis, testbed.storage.d
    layout = case.subject.storage(three.problem, case.options).d
    outside = zip(whole.shape, whole.strides, strict=True)
    runs = math.prod(extent for extent, stride in outside if stride > whole.strides[axis])
    d = testbed.memory["d"].tensor.view(runs, -1)
    size = rows * whole.strides[axis] * whole.format.bits // 8
    first, middle, last = d.tensor_split((size, (times - 1) * size), dim=1)
    periods = middle.view(runs, times - 2, size)
    parts = torch.split(periods, max(_COMPARED_AT_ONCE // (runs * size), 1), dim=1)
    unlike = torch.cat([(part != periods[:, :1]).any(2).any(0) for part in parts]).nonzero()
    # Periods may differ in the signs of zeros, so the ones that differ are judged too.
    indices = [0, *unlike[:: max(len(unlike) // 16, 1), 0].tolist()]
    findings = {}
    for index in indices:
        actual = Operand(
            layout.decode(download(torch.cat([first, periods[:, index], last], 1)).ravel())
        )
        if (comparison := three.compare(actual)).wrong.size:
            place = list(np.unravel_index(comparison.wrong[0], layout.shape))
            skipped = (0, index, times - 3)[min(place[axis] // rows, 2)]
            place[axis] += skipped * rows
            name = element(
                cast(Product, case.problem), int(np.ravel_multi_index(place, whole.shape))
            )
            findings[int(place[axis]) // rows] = f"{name} {first_error(three, actual, comparison)}"
    if not findings:
        return None
    period = min(findings)
    headline = f"wrong elements, first found in period {period:,} of {times:,}, each {rows} long"
    likely = "an offset or a count wraps at 32 bits: period 0 is right" if period else ""
    return Finding(headline, first=findings[period], likely=likely)


def _repeated(one: Sample, period: int, count: int) -> Sample:
    inputs = one.problem.repeated(one.inputs, count)
    return replace(one, problem=one.problem.with_outer(count * period), inputs=inputs).with_inputs()


def _encoded(case: ProductCase, sample: Sample) -> dict[str, Bytes]:
    """The inputs that depend on the data."""
    buffers = case.subject.pack(sample.problem, case.options, sample.inputs)
    indices = case.subject.storage(sample.problem, case.options).indices
    return {name: memory for name, memory in buffers.items() if name not in indices}


def _runs(once: Bytes, twice: Bytes) -> int:
    """In how many pieces a buffer repeats, as a column-major one does for each column; 0 if not.

    Found from the bytes, so that it holds for metadata and scales too.
    """
    if len(once) == len(twice):
        return 0
    counts = (count for count in range(1, len(once) + 1) if len(once) % count == 0)
    return next(n for n in counts if (twice.reshape(n, 2, -1) == once.reshape(n, 1, -1)).all())
