"""The interpreter as Python calls. Mirrors `kernels/simulator/simulator.cpp`."""

import ctypes
import enum
import weakref
from functools import cache
from pathlib import Path

from pytest_cutlass.core.structures import fields
from pytest_cutlass.core.verdicts import Finding
from pytest_cutlass.executors.executor import DeviceFault, Skipped
from pytest_cutlass.executors.simulator.ptx import Entry, Label, Register, Value
from pytest_cutlass.executors.simulator.registers import allocate

Triple = ctypes.c_uint32 * 3


class Pace(enum.IntEnum):
    """When warps and asynchronous work take their turns: see `machine.h`."""

    LATE_COPIES = 0
    LATE_WARPS = 1
    MIXED = 2


class Buffer(ctypes.Structure):
    _fields_ = fields(char_p="name", uint64="start size", void_p="is_written")


class Job(ctypes.Structure):
    _fields_ = (
        *fields(char_p="parameters"),
        ("buffers", ctypes.POINTER(Buffer)),
        ("known_kinds", ctypes.POINTER(ctypes.c_int)),
        *fields(uint64="seed", int64="budget"),
        *((name, Triple) for name in ("grid", "block", "cluster", "preferred_cluster")),
        *fields(uint32="parameter_bytes local_bytes shared_start shared_end"),
        *fields(int="buffer_count known_count resident_clusters sm_count capability pace"),
        *fields(int="is_tracked"),
    )


class RaceReport(ctypes.Structure):
    _fields_ = fields(
        int="kind", char_p="headline where earlier_role earlier later_role later missing"
    )

    def finding(self) -> Finding:
        lines = (
            (self.earlier_role, self.earlier),
            (self.later_role, self.later),
            (b"missing", self.missing),
        )
        notes = tuple((label.decode(), _indented(text)) for label, text in lines if text)
        return Finding(self.headline.decode(), where=self.where.decode(), notes=notes)


class Report(ctypes.Structure):
    _fields_ = (
        *fields(char_p="fault not_simulated where waits"),
        ("races", ctypes.POINTER(RaceReport)),
        *fields(int="race_count"),
    )


def _indented(text: bytes) -> str:
    """With its later lines under the first, which follows a label."""
    return text.decode().replace("\n", "\n" + " " * 8)


class Program:
    """One kernel's instructions, decoded."""

    def __init__(self, interpreter: Path, entry: Entry) -> None:
        self.parameters, self.shared, self.local = entry.parameters, entry.shared, entry.local
        self.cluster = entry.cluster
        self._library = library = load(interpreter)
        registers, constants = allocate(entry), dict[int, int]()

        def slot(value: Value) -> int:
            if isinstance(value, Register):
                return registers[value]
            number = entry.labels[value] if isinstance(value, Label) else value
            return ~constants.setdefault(number, len(constants))

        operands = [
            [word for operand in each.operands for word in (len(operand), *map(slot, operand))]
            for each in entry.instructions
        ]
        pool = (ctypes.c_uint64 * len(constants))(*constants)
        count = max(registers.values(), default=0) + 1
        self._handle = ctypes.c_void_p(library.simulator_create(count, pool, len(pool)))
        weakref.finalize(self, library.simulator_destroy, self._handle)
        for each, words in zip(entry.instructions, operands, strict=True):
            guard = (slot(each.guard), each.guard_value) if each.guard else (0, -1)
            texts, slots = (each.opcode.encode(), each.line.encode()), ctypes.c_int32 * len(words)
            library.simulator_append(self._handle, *texts, *guard, slots(*words), len(words))

    def run(self, job: Job, races: dict[int, Finding] | None = None) -> None:
        """Tracks the launch if it is given `races`, by their kinds, and adds those of new kinds.

        Raises `DeviceFault` or `Skipped`.
        """
        known = [*(races or ())]
        job.known_kinds, job.known_count = (ctypes.c_int * len(known))(*known), len(known)
        job.is_tracked = races is not None
        report = self._library.simulator_run(self._handle, ctypes.byref(job))
        if races is not None:
            races |= {each.kind: each.finding() for each in report.races[: report.race_count]}
        if report.not_simulated:
            raise Skipped(f"not simulated: {report.not_simulated.decode()}")
        if report.fault:
            notes = (("waits", _indented(report.waits)),)
            headline = f"simulated fault: {report.fault.decode()}"
            raise DeviceFault(Finding(headline, where=report.where.decode(), notes=notes))


@cache
def load(interpreter: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(interpreter))
    library.simulator_create.restype = library.simulator_driver_function.restype = ctypes.c_void_p
    library.simulator_run.restype = Report
    return library
