"""Shares a few hundred slots among PTX's thousands of registers, so that warps start quickly."""

import itertools

from pytest_cutlass.executors.simulator.ptx import Entry, Instruction, Label, Register


def allocate(entry: Entry) -> dict[Register, int]:
    """Registers share a slot where their spans of instructions do not overlap."""
    slots: dict[Register, int] = {}
    free: list[int] = []
    unused = itertools.count()
    spans = _spans(entry).items()
    events = [(span[is_end], is_end, register) for register, span in spans for is_end in (0, 1)]
    for _, is_end, register in sorted(events):
        if is_end:
            free.append(slots[register])
        else:
            slots[register] = free.pop() if free else next(unused)
    return slots


def _spans(entry: Entry) -> dict[Register, tuple[int, int]]:
    """The first and the last instruction at which each may hold a value."""
    instructions, labelled = entry.instructions, set(entry.labels.values())
    spans: dict[Register, tuple[int, int]] = {}
    loop_start, loop_end = [*range(len(instructions))], [*range(len(instructions))]
    for index, instruction in enumerate(instructions):
        for value in *itertools.chain(*instruction.operands), instruction.guard:
            if isinstance(value, Register):
                spans[value] = spans.get(value, (index,))[0], index
            elif isinstance(value, Label) and (target := entry.labels[value]) <= index:
                # Loops that overlap count as one.
                start = loop_start[target]
                loop_start[start : index + 1] = [start] * (index + 1 - start)
                loop_end[start : index + 1] = [index] * (index + 1 - start)
    stretch = [*itertools.accumulate(index in labelled for index in range(len(instructions)))]
    for register, (first, last) in spans.items():
        # Unless no branch can come between its value's start and its uses, a loop may carry it.
        if stretch[first] != stretch[last] or not _sets(instructions[first], register):
            spans[register] = loop_start[first], loop_end[last]
    return spans


def _sets(instruction: Instruction, register: Register) -> bool:
    """Of the first instruction that names it: whether that writes it whatever it held."""
    is_read = any(register in each for each in instruction.operands[1:])
    return not (is_read or instruction.guard or instruction.opcode.startswith("wgmma"))
