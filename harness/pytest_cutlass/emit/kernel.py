"""What it takes to compile one kernel, and what its machine code must hold."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Architecture
from pytest_cutlass.core.terms import Target
from pytest_cutlass.toolchain.binary import PtxMma
from pytest_cutlass.toolchain.program import Program
from pytest_cutlass.toolchain.unit import Hints, Source


@dataclass(frozen=True, kw_only=True)
class Kernel:
    id: str
    """Parts at their defaults are left out, so that a new option renames no kernel."""
    target: Target
    define: tuple[str, str] | Callable[[], tuple[str, str]] = field(compare=False)
    """The name and the C++ definition of its type, or what emits them in the emitter's process."""
    launcher: str
    """A class template of that type, with {} in the type's place."""
    files: tuple[str, ...]
    """Those that it needs of `kernels/`."""
    hints: Hints
    swaps: tuple[tuple[str, str], ...] = ()
    """Patterns in the definition and their replacements, for what the emitter cannot say."""
    queries: tuple[str, ...] = ()
    """Its entry points besides those that all have, such as "locate" or "extents"."""
    flags: tuple[str, ...] = ()
    """For nvcc, besides its architecture's."""
    instruction: str = field(default="", compare=False)
    """A glob of the MMA that its SASS must hold; empty if it need have none."""
    ptx: PtxMma | None = None
    """What each MMA of its PTX must be, where the binary has PTX of that sort."""
    alias: str = ""
    """The id in our own words, where `id` is CUTLASS's or a user's. Faults match either."""
    variant: int = 0
    """The compute capability that it is compiled for, where that is not its target's."""
    program: Program | None = None
    """The user's file that defines its type."""

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.target].on(self.variant)

    def on(self, capability: int) -> Self:
        """As it is compiled for a GPU of that compute capability."""
        is_variant = self.architecture.on(capability).variant
        return replace(self, variant=capability) if is_variant else self

    @property
    def why_impossible(self) -> str:
        """Why its variant can have no such kernel; empty if it can."""
        variant = self.architecture.variant
        if variant and self.ptx and self.ptx.kind in variant.lacks:
            return f"sm{variant.capability} has no {self.ptx.kind} MMA in its instruction set"
        return ""

    def source(self) -> Source:
        name, definition = self.define() if callable(self.define) else self.define
        symbol = f"k{hashlib.sha256(self.id.encode()).hexdigest()[:16]}"
        text = (
            f"// {self.id}\n"
            f"namespace {symbol} {{\n{swapped(definition, self.swaps)}\n"
            f"using Launcher = pytest_cutlass::{self.launcher.format(name)};\n"
            f"}}\nPYTEST_CUTLASS_EXPORT({symbol}, {symbol}::Launcher)\n"
        )
        for query in self.queries:
            text += f"PYTEST_CUTLASS_EXPORT_{query.upper()}({symbol}, {symbol}::Launcher)\n"
        hints = self.hints._replace(likeness=self.hints.likeness + (self.alias or self.id))
        files, flags = (*self.files, "abi/runtime.cpp"), (*self.architecture.flags, *self.flags)
        return Source(symbol, files, text, flags, hints, self.program)


def swapped(text: str, swaps: Iterable[tuple[str, str]]) -> str:
    for pattern, replacement in swaps:
        text, count = re.subn(pattern, replacement, text)
        if not count:
            raise LookupError(f"its text has no {pattern} to replace")
    return text
