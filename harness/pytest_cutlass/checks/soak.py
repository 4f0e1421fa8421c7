"""A case launched many times, with each output compared on the device. Rare races show here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pytest_cutlass.checks import needs
from pytest_cutlass.checks.driver import Context
from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.core.verdicts import Check, Verdict
from pytest_cutlass.executors.cuda import streams
from pytest_cutlass.executors.guards import download, start_download
from pytest_cutlass.subjects.subject import Capability

_NIGHTLY_LAUNCHES, _NIGHTLY_SECONDS = 512, 0.5  # a slow function gets fewer launches
_MOST_ROUND, _ROUND_BYTES, _ROUND_SECONDS = 64, 2**26, 0.5
"""The launches between two waits for the device, the outputs that they leave, and their time."""


class _Side:
    """One set of data, in buffers of its own, on which the subject has just been right."""

    def __init__(self, testbed: Testbed, data: Any, slots: int) -> None:
        self.testbed, self.data, self.right = testbed, data, testbed.snapshot()
        self.outputs = self.right.repeat(slots, 1)
        """The bytes that each of its launches in a round leaves."""
        testbed.load(data)
        tensors = testbed.tensors
        self._blanks = [(it, it.clone()) for x, it in tensors.items() if x in testbed.written]
        self._written, self._slots = [tensors[x] for x in testbed.outputs], self.outputs.unbind()
        self._launch = testbed.subject.relaunch(data.problem, testbed.case.options, tensors)

    def launch(self, slot: int) -> None:
        for tensor, blank in self._blanks:
            tensor.copy_(blank)
        self._launch()
        torch.cat(self._written, out=self._slots[slot])


def check_soak(context: Context) -> Verdict | None:
    """Two sets of exact data take turns, or what one launch left would be right for the next."""
    if not (wanted := _count(context)):
        return None
    testbed, seconds = context.testbed, min(context.launches)
    fitting = _ROUND_BYTES // len(testbed.output), int(_ROUND_SECONDS / seconds)
    each = max(min(_MOST_ROUND, wanted, *fitting) // 2, 1)
    other = replace(context.case, run_seed=context.case.run_seed + 1)
    sides = []
    for bed, data in (
        (testbed, context.exact),
        (testbed.another(), context.oracle.draw(other, Check.EXACT)),
    ):
        output = bed.run(data, check=context.check)
        if finding := context.oracle.examine(bed, data, output):
            return context.verdict(
                replace(finding, likely="a race, or a fault on other exact data")
            )
        sides.append(_Side(bed, data, each))
    launch_round, rounds = _round(context, sides, each), ceil_div(wanted, 2 * each)
    for count in range(rounds):
        with testbed.watching(context.check):
            launch_round()
            differences = [(it.outputs != it.right).any(1) for it in sides]
            unlike = start_download(torch.stack(differences, 1))
        # Sums in no fixed order may differ in the signs of zeros.
        for slot, turn in unlike.nonzero().tolist():
            side, number = sides[turn], 2 * (count * each + slot) + turn + 1
            if finding := context.oracle.examine(
                side.testbed, side.data, download(side.outputs[slot])
            ):
                headline = f"{finding.headline} in launch {number:,} of {wanted:,}"
                likely = "a race: the same data was right before"
                return context.verdict(replace(finding, headline=headline, likely=likely))
    return context.verdict(measures={"launches": 2 * each * rounds})


def _count(context: Context) -> int:
    """By default, on a GPU, where blocks take a second tile or share a workspace."""
    case, subject = context.case, context.subject
    if case.timed:
        return 0
    if case.soak is not None:
        return case.soak
    if not (subject.executor.is_gpu and needs.in_full(context) and not case.is_large):
        return 0
    (m, n, _), tiles = subject.tiling.tile, 0
    if Capability.MULTIPLIES in subject.capabilities:
        batch, rows, columns = case.problem.view
        tiles = batch * ceil_div(rows, m) * ceil_div(columns, n)
    if tiles <= (case.options.sm_count or subject.tiling.wave) and not needs.workspace(context):
        return 0
    return min(_NIGHTLY_LAUNCHES, int(_NIGHTLY_SECONDS / min(context.launches)))


def _round(context: Context, sides: list[_Side], each: int) -> Callable[[], None]:
    """A graph keeps the host from being what takes the time."""

    def launch_all() -> None:
        for slot in range(each):
            for side in sides:
                side.launch(slot)

    if not needs.graphs(context):
        return launch_all
    with context.testbed.watching(context.check):
        return streams.capture(launch_all).replay
