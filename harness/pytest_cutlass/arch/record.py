"""What the harness knows of an architecture. No fact has a default that is another's."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from pytest_cutlass.arch.accumulators import BLACKWELL_4, BLACKWELL_8
from pytest_cutlass.arch.schedules import Schedule
from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.terms import Target
from pytest_cutlass.numerics.bounds import PLAIN, Accumulator
from pytest_cutlass.numerics.formats import F16, MX, MXFP4, NVFP4, Format
from pytest_cutlass.numerics.sparsity import Metadata

ALSO_NATIVE = 90
"""Portable code is assembled for this GPU too, or each worker's driver would do that anew."""


class Instruction(enum.Enum):
    """The PTX instruction through which its kernels multiply."""

    MMA_SYNC = enum.auto()
    WGMMA = enum.auto()
    """It reads tf32 only K-major."""
    TCGEN05 = enum.auto()
    """One instruction is a whole tile, and it can transpose 8-bit operands."""


@dataclass(frozen=True)
class TensorCore:
    instruction: str
    """A glob of the SASS mnemonic, where {a} and {b} stand for the types. Empty for plain FMAs."""
    accumulator: Accumulator
    schedules: tuple[Schedule, ...]
    """The default is the first that can have the tile."""
    shape: MNK = MNK(0, 0, 0)
    """The instruction's, where the 2.x API must be told."""
    kind: str = ""
    """As Blackwell's PTX names it."""
    others: tuple["TensorCore", ...] = ()
    """The instructions that a kernel may have in its place."""

    @property
    def name(self) -> str:
        """As the registry's `mma` has it. Empty where CUTLASS derives it from the tile."""
        return spell_extents(self.shape) if all(self.shape) else self.kind

    @property
    def widens(self) -> bool:
        """It takes 4- and 6-bit elements in a byte each, and so mixes them with fp8."""
        return self.kind.endswith("f8f6f4")

    def summing_in_f16(self) -> Self:
        instruction = self.instruction.replace(".F32", ".F16")
        return replace(self, instruction=instruction, accumulator=PLAIN[F16])

    def also_shaped(self, shape: MNK) -> Self:
        """With another, whose mnemonic differs only in the shape."""
        ours, theirs = ("".join(map(str, each)) for each in (self.shape, shape))
        other = replace(self, instruction=self.instruction.replace(ours, theirs), shape=shape)
        return replace(self, others=(other,))


Cores = Mapping[Format, TensorCore]
"""By the type of a."""


class Variant(NamedTuple):
    """A GPU that runs an architecture's kernels once they are compiled for it."""

    capability: int
    aliases: tuple[str, ...]
    first_cuda: tuple[int, int]
    lacks: tuple[str, ...] = ()
    """The kinds of MMA that its instruction set does not have."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    capability: int
    aliases: tuple[str, ...]
    first_cuda: tuple[int, int]
    portable: bool
    """Later GPUs run its code too."""
    shared_bytes: int
    """The most that one thread block can have."""
    sm_count: int
    """That of the largest GPU that runs the code. Case ids depend on it, so it never changes."""
    instruction: Instruction
    has_tma: bool
    """Its kernels then come from CUTLASS's 3.x API."""
    metadata: Metadata | None
    """None if it has no sparse kernels."""
    cores: Mapping[str, Cores]
    """By the kind of kernel, such as "dense" or "sparse". It has no kernel of another kind."""
    unsplit_widths: tuple[int, ...]
    """With such a tile N, its Stream-K scheduler is data-parallel whatever it is asked."""
    foreign_headers: tuple[str, ...]
    """How the names of the 3.x headers start that hold only other architectures' kernels."""
    compile_seconds: float
    """About what one of its 3.x kernels adds to a translation unit."""
    variants: tuple[Variant, ...] = ()
    variant: Variant | None = None
    """The one that the code is built for, if any: see `on`."""

    def on(self, capability: int) -> Self:
        """As it is built for a GPU of that compute capability."""
        for variant in self.variants:
            if variant.capability == capability:
                return replace(self, variant=variant, first_cuda=variant.first_cuda)
        return self

    @property
    def built_for(self) -> int:
        return (self.variant or self).capability

    @property
    def target(self) -> Target:
        return Target(f"sm{self.capability}")

    @property
    def flags(self) -> tuple[str, ...]:
        name = f"{self.built_for}" if self.portable else f"{self.built_for}a"
        native = f"sm_{name},sm_{ALSO_NATIVE}" if self.portable else f"sm_{name}"
        # The library keeps its PTX, for the simulator and for what SASS leaves to a descriptor.
        return (f"-gencode=arch=compute_{name},code=[{native},compute_{name}]",)

    def needs_ptx(self, capability: int) -> bool:
        """Whether the driver of a GPU that runs it must compile it first."""
        return self.portable and capability > ALSO_NATIVE

    def runs_on(self, capability: int) -> bool:
        return capability >= self.capability if self.portable else capability == self.built_for


def scaled_cores(
    schedules: Callable[[str, bool], tuple[Schedule, ...]], mxf8f6f4: str, mxf4: str, nvf4: str
) -> Cores:
    """From three mnemonics. `schedules` takes CUTLASS's name for one, and whether it is FP4's."""
    any_width = TensorCore(mxf8f6f4, BLACKWELL_8, schedules("Mxf8f6f4", False), kind="mxf8f6f4")
    packed = TensorCore(mxf4, BLACKWELL_4, schedules("Mxf4", True), kind="mxf4")
    return {
        NVFP4: TensorCore(nvf4, BLACKWELL_4, schedules("Nvf4", True), kind="mxf4nvf4"),
        **dict.fromkeys(MX, any_width),
        MXFP4: replace(packed, others=(any_width,)),
    }
