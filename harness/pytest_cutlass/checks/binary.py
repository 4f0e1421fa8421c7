"""The `build` stage: what the compiler made of a kernel."""

from fnmatch import fnmatchcase

from pytest_cutlass.checks.driver import Context
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.verdicts import Finding, Verdict
from pytest_cutlass.emit import library
from pytest_cutlass.toolchain.binary import PtxMma


def check_compiles(context: Context) -> Verdict:
    """A kernel that does not compile never gets here."""
    variant, digests = context.subject.kernel.variant, (context.subject.binary.code.digest,)
    return context.verdict(digests=digests, measures={"variant": variant} if variant else {})


def check_instruction(context: Context) -> Verdict | None:
    kernel, code = context.subject.kernel, context.subject.binary.code
    if not kernel.instruction:
        return None
    names = (name.replace("BLOCK16", "4X") for name in code.mma)  # the first is the B300's word
    if not any(fnmatchcase(name, kernel.instruction) for name in names):
        found = ", ".join(code.mma) or "none"
        headline = f"the SASS has no {kernel.instruction}; its MMA instructions are: {found}"
        return context.verdict(Finding(headline))
    if kernel.ptx and set(map(PtxMma.parse, code.ptx_mma)) != {kernel.ptx}:
        found = ", ".join(f"{it}, which is {PtxMma.parse(it)}" for it in code.ptx_mma) or "none"
        headline = f"each MMA of the PTX should be {kernel.ptx}; it has {found}"
        return context.verdict(Finding(headline))
    return context.verdict()


def check_resources(context: Context) -> Verdict:
    subject, finding = context.subject, None
    code, limit = subject.binary.code, subject.kernel.architecture.shared_bytes
    with watched(context.check):
        shared = library.traits(subject.binary).shared_bytes + code.static_shared_bytes
    measures = {name: getattr(code, name) for name in ("registers", "spill_bytes", "stack_bytes")}
    if shared > limit:
        needs = f"needs {shared:,} bytes of shared memory"
        finding = Finding(f"{needs}, and {subject.target} has {limit:,}")
    return context.verdict(finding, measures=measures | {"shared_bytes": shared})
