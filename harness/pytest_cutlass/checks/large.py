"""The output for a problem of a model's size, judged a few rows at a time."""

import math
from dataclasses import replace

import numpy as np

from pytest_cutlass.checks.diagnosis import causes
from pytest_cutlass.checks.diagnosis.location import element
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.verdicts import Finding
from pytest_cutlass.executors.executor import Skipped
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.pooled import Pooled
from pytest_cutlass.toolchain.machine import free_bytes

_MOST_LOCATED = 2**20  # wrong elements
_HOST_COPIES, _DEVICE_COPIES = 2, 3  # of the buffers, at once


def require_room(testbed: Testbed) -> None:
    """Raises `Skipped`."""
    executor, matrices = testbed.executor, testbed.storage.matrices.values()
    size = sum(each.span * each.format.bits / 8 for each in matrices)
    on_host = size * (_HOST_COPIES + _DEVICE_COPIES * (not executor.is_gpu))
    for where, needed, free in (
        ("the host", on_host, free_bytes()),
        ("its device", size * _DEVICE_COPIES, executor.free_bytes()),
    ):
        if needed > free:
            raise Skipped(f"it needs {math.ceil(needed / 2**30)} GiB of free memory on {where}")


def examine_pooled(testbed: Testbed, data: Pooled, output: Bytes) -> tuple[Finding | None, float]:
    """With the largest share of its bound that any element needs."""
    buffers, view, format = testbed.parts(output), data.problem.view, data.small.contract.d
    d = testbed.storage.d.elements(buffers["d"])
    scales = testbed.outputs["scale_d"].decode(buffers["scale_d"]) if format.scale else None
    first, count, share, located = "", 0, 0.0, []
    for batch, rows, sample in data.pieces():
        with np.errstate(invalid="ignore"):  # a signalling NaN
            values = d[batch, None, rows].astype(np.float64)
        actual, lines = Operand(values), format.scale_lines
        if scales is not None:
            blocks = slice(rows.start // lines, rows.stop // lines)
            actual = Operand.in_format(format, values, scales[batch, None, blocks])
        comparison, start = sample.compare(actual), (batch * view.rows + rows.start) * view.columns
        if comparison.wrong.size and not first:
            name = element(data.problem, start + comparison.wrong[0])
            first = f"{name} {causes.first_error(sample, actual, comparison)}"
        if count < _MOST_LOCATED:
            located.append(start + comparison.wrong)
        count, share = count + comparison.wrong.size, max(share, comparison.share)
    if not count:
        return None, share
    wrong = np.concatenate(located)
    where = causes.locate(data.problem, testbed.subject.tiling, wrong)
    finding = Finding(f"{count:,} of {d.size:,} elements wrong", first=first, where=where)
    if len(wrong) < count:
        finding = replace(finding, where=f"{where}, for the first {len(wrong):,}")
    return finding, share
