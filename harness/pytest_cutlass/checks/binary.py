"""The `build` stage: what the compiler made of a kernel."""

from fnmatch import fnmatchcase

from pytest_cutlass.core.child import watched
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.emit import library
from pytest_cutlass.subjects.compiled import AnyCompiled
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.toolchain.binary import PtxMma


def check_binary(subject: AnyCompiled) -> list[Verdict]:
    return [
        Verdict(subject.id, Check.COMPILES, Outcome.PASSED, digests=(subject.binary.code.digest,)),
        *([_instruction(subject)] if subject.instruction else []),
        _resources(subject),
    ]


def _instruction(subject: AnyCompiled) -> Verdict:
    code = subject.binary.code
    wanted = subject.kernel.ptx_instruction if isinstance(subject, EmittedKernel) else None
    matching = [name for name in code.mma if fnmatchcase(name, subject.instruction)]
    in_ptx = code.ptx_mma if wanted else ()
    if not matching:
        found = ", ".join(code.mma) or "none"
        detail = f"the SASS has no {subject.instruction}; its MMA instructions are: {found}"
    elif wanted and set(map(PtxMma.parse, in_ptx)) != {wanted}:
        found = ", ".join(f"{name}, which is {PtxMma.parse(name)}" for name in in_ptx) or "none"
        detail = f"each MMA of the PTX should be {wanted}; it has {found}"
    else:
        detail = ", ".join([*matching, *in_ptx])
        return Verdict(subject.id, Check.INSTRUCTION, Outcome.PASSED, detail)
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
