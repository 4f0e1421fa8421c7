"""The `build` stage: what the compiler made of a kernel."""

from fnmatch import fnmatchcase

from pytest_cutlass.launch import library
from pytest_cutlass.records import Check, Outcome, Verdict
from pytest_cutlass.runtime.child import watched
from pytest_cutlass.subjects.compiled import AnyCompiled
from pytest_cutlass.subjects.emitted import EmittedKernel


def check_binary(subject: AnyCompiled) -> list[Verdict]:
    return [
        Verdict(subject.id, Check.COMPILES, Outcome.PASSED),
        *([_instruction(subject)] if isinstance(subject, EmittedKernel) else []),
        _resources(subject),
    ]


def _instruction(subject: EmittedKernel) -> Verdict:
    intended, found = subject.kernel.instruction, subject.binary.code.mma
    if matching := [name for name in found if fnmatchcase(name, intended)]:
        return Verdict(subject.id, Check.INSTRUCTION, Outcome.PASSED, ", ".join(matching))
    detail = f"the SASS has no {intended}; its MMA instructions are: {', '.join(found) or 'none'}"
    return Verdict(subject.id, Check.INSTRUCTION, Outcome.FAILED, detail)


def _resources(subject: AnyCompiled) -> Verdict:
    code, limit = subject.binary.code, subject.kernel.architecture.shared_bytes
    with watched(Check.RESOURCES):
        shared = library.traits(subject.binary).shared_bytes + code.static_shared_bytes
    measures = {
        "registers": code.registers,
        "spill_bytes": code.spill_bytes,
        "stack_bytes": code.stack_bytes,
        "shared_bytes": shared,
    }
    if shared > limit:
        detail = f"needs {shared:,} bytes of shared memory, and {subject.target} has {limit:,}"
        return Verdict(subject.id, Check.RESOURCES, Outcome.FAILED, detail, measures)
    return Verdict(subject.id, Check.RESOURCES, Outcome.PASSED, measures=measures)
