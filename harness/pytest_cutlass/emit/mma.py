"""A kernel that multiplies on the tensor cores."""

import abc
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit.headers import UNIVERSAL_2X
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.emit.schedules import MULTISTAGE, SIMT, Schedule, Schedules
from pytest_cutlass.emit.targets import (
    MODEL_CONFIRMED_ON,
    TensorCore,
    TensorCores,
    modelled_unit,
)
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import F16, F32, F64, FP8, Bytes, Format
from pytest_cutlass.numerics.summation import Narrowing, Residue, Summation
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.oracle.product import Inputs, Product, Storage
from pytest_cutlass.toolchain.binary import PtxMma
from pytest_cutlass.toolchain.unit import Hints

ProblemT = TypeVar("ProblemT", bound=Product)

VECTOR_BITS = 128
"""What TMA needs, and the widest access of cp.async."""
DEFAULT_2X_STAGES = 3
MAX_BLOCKS_AN_SM = 4
FLAGS = {
    "": (),
    "gdc": ("-DCUTLASS_ENABLE_GDC_FOR_SM90=1", "-DCUTLASS_ENABLE_GDC_FOR_SM100=1"),
    "trace": ("-DCUTLASS_DEBUG_TRACE_LEVEL=2",),
    "c++20": ("-std=c++20",),
    "extended_shapes": ("-DCUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED",),
}
"""Other ways in which projects compile CUTLASS, by their names in a registry."""


@dataclass(frozen=True)
class Generated:
    """A kernel as CUTLASS's generator has it, with what no key of a registry says."""

    name: str
    output_bits: int = 0
    """The alignment of c and d; 0 if it is that of our own kernels."""
    has_c: bool = True
    sums_in_f16: bool = False
    takes_tf32: bool = False
    """Its operands are of that type, and not floats for it to round."""
    is_modelled: bool = True
    """It adds in the order of our own kernel of that description."""
    definition: tuple[str, str] = ("", "")


@dataclass(frozen=True)
class MmaKernel(Kernel[ProblemT]):
    """Made by `launch.options.configure`, which fills in defaults and refuses the impossible."""

    problem_type: ClassVar[type[Product]]
    cores: ClassVar[TensorCores]
    schedules: ClassVar[Schedules]

    a: Format
    b: Format
    c: Format
    d: Format
    layout: str
    """For a, b and d: t is row-major and n column-major. Empty where there is no choice."""
    tile: MNK
    cluster: tuple[int, int]
    stages: int
    """0 leaves the choice to CUTLASS."""
    alignment: int
    """Of a and b, in elements."""
    schedule: Schedule
    epilogue: str
    streamk: bool
    fast_accum: bool
    compressor: bool
    """CUTLASS's own compressor packs a, in the same launch."""
    split_k: bool = False
    """Thread blocks take turns at adding their slices of K into d."""
    gather: str = ""
    """Those of a and b whose lines it reads through an index."""
    scatter: bool = False
    """It finds the rows of c and d through an index."""
    flags: str = ""
    generated: Generated | None = None

    @classmethod
    @abc.abstractmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        """The default first."""

    @classmethod
    def schedules_for(cls, target: Target, a: Format, b: Format) -> tuple[Schedule, ...]:
        return {F64: (MULTISTAGE,), F32: (SIMT,)}.get(a, cls.schedules[target])  # only in 2.x

    @classmethod
    def widest_alignment(cls, target: Target, format: Format, other: Format) -> int:
        """Of an operand beside the other one. f32 and f64 kernels load one element at a time."""
        return 1 if format in (F32, F64) else VECTOR_BITS // format.bits

    def validate(self, where: str) -> None:
        """Raises `BadInput` for a choice that only this operation lacks."""

    @property
    @abc.abstractmethod
    def step(self) -> MNK:
        """What each extent of the GEMM must be a multiple of."""

    @abc.abstractmethod
    def storage(self, problem: ProblemT, options: Options) -> Storage: ...

    def pack(self, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        """The input buffers by name."""
        return storage.encode(inputs)

    def definition(self) -> tuple[str, str]:
        name, text = self.generated.definition if self.generated else self.emit()
        return f"pytest_cutlass::BodyOnDevice<{name}>", text

    def why_unsupported(self, problem: ProblemT, options: Options) -> str:
        return "the kernel has no c, so beta must be 0" if problem.beta and not self.has_c else ""

    @property
    def has_c(self) -> bool:
        return not self.generated or self.generated.has_c

    @property
    def id(self) -> str:
        return self.generated.name if self.generated else self.descriptive_id

    @cached_property
    def descriptive_id(self) -> str:
        parts = [
            self.problem_type.operation,
            self.target,
            self.contract.id,
            self.layout,
            spell_extents(self.tile),
            self.cluster != (1, 1) and f"cluster{spell_extents(self.cluster)}",
            self.schedule.name,
            *self.details,
        ]
        return "-".join(str(part) for part in parts if part)

    @property
    def details(self) -> list[str | bool]:
        """The end of the id, with False for each part that is at its default."""
        return [
            self.stages != DEFAULT_2X_STAGES * self.is_2x and f"stages{self.stages}",
            self.alignment != self.widest_alignment(self.target, self.a, self.b)
            and f"align{self.alignment}",
            self.epilogue != self.schedule.epilogues[0][0] and self.epilogue,
            self.fast_accum and "fastaccum",
            self.compressor and "compressor",
            self.split_k and "splitk",
            self.gather and f"gather{self.gather}",
            self.scatter and "scatter",
            self.flags and f"with_{self.flags}".replace("+", "p"),
            self.streamk and "streamk",
        ]

    @property
    def families(self) -> tuple[Family, ...]:
        more = {Family.STREAMK: self.streamk, Family.COMPRESS: self.compressor}
        return *super().families, *filter(more.get, more)

    @property
    def nvcc_flags(self) -> tuple[str, ...]:
        return *super().nvcc_flags, *FLAGS[self.flags]

    @property
    def hints(self) -> Hints:
        seconds = 4 if self.is_2x else 20 if self.target is Target.SM90 else 30
        weight = self.sparsity * (1.4 if {Family.STREAMK, Family.CONV} & {*self.families} else 1)
        likeness = self.a.bits, self.tile, self.layout, self.d.bits, self.descriptive_id
        clashing = (UNIVERSAL_2X,) * (Family.CONV in self.families and not self.is_2x)
        hints = super().hints
        return hints._replace(seconds=seconds * weight, likeness=str(likeness), clashing=clashing)

    @property
    def sparsity(self) -> int:
        return self.problem_type.sparsity

    @property
    def core(self) -> TensorCore:
        core = self.cores[self.target][self.a]
        if not (self.generated and self.generated.sums_in_f16):
            return core
        instruction = core.instruction.replace(".F32", ".F16")
        return replace(core, instruction=instruction, accumulator=PLAIN[F16])

    @property
    def is_2x(self) -> bool:
        return self.schedule.is_2x

    @property
    def transposed(self) -> bool:
        """CUTLASS computes d's transpose, so the tile's M runs along the problem's N."""
        return False

    @property
    def instruction(self) -> str:
        """A glob of the MMA instruction that the SASS must hold."""
        a, b = (each.element.name.upper() for each in (self.a, self.b))
        name = self.core.instruction.format(a=a, b=b)
        head, dot, tail = name.partition(".")
        return head + ".2CTA" * (self.schedule.sms == 2) + dot + tail

    @property
    def ptx_instruction(self) -> PtxMma | None:
        """What each MMA of the PTX must be, where the binary has PTX of that sort."""
        if not self.core.kind:
            return None
        return PtxMma(self.core.kind, self.sparsity > 1, self.a.scale_vector, self.schedule.sms)

    @property
    def promotion_interval(self) -> int:
        """MMAs after which Hopper's narrow fp8 sums move into fp32; 0 if they do not."""
        if self.a not in FP8 or not self.schedule.promotes or self.fast_accum:
            return 0
        # CUTLASS's default is 4, and it must be whole K tiles.
        return max(4, self.tile.k // self.sparsity // self.core.accumulator.block)

    @cached_property
    def contract(self) -> Contract:
        split = self.tile.k // self.sparsity * (self.streamk or self.split_k)
        accumulator = replace(self.core.accumulator, chain=self.promotion_interval, split=split)
        return Contract(self.a, self.b, self.c, self.d, accumulator, open_epilogue=self.split_k)

    def summation(self, capability: int) -> Summation | None:
        """How one thread block adds the whole of K, on a GPU of that compute capability."""
        unit = modelled_unit(capability, self.a)
        if not unit or (self.generated and not self.generated.is_modelled):
            return None
        if self.is_2x:
            residue, narrowing = Residue.ZEROS_END_FIRST_TILE, Narrowing.NEAREST_AWAY
        elif self.schedule.tma:
            residue, narrowing = Residue.ZEROS_LAST, Narrowing.NEAREST_EVEN
        else:
            residue, narrowing = Residue.ZEROS_FIRST, Narrowing.TRUNCATED
        if self.generated and self.generated.takes_tf32:  # the tensor cores skip the last bits
            narrowing = Narrowing.TRUNCATED
        # A block counts stored products, and the zeros between them change no sum.
        unit = replace(unit, block=unit.block * self.sparsity, chain=self.promotion_interval)
        return Summation(unit, self.tile.k, residue, narrowing, capability == MODEL_CONFIRMED_ON)

    @property
    def stage_bytes(self) -> int:
        """No more than one pipeline stage takes of one SM's shared memory."""
        m, n, k = self.tile
        return (m * self.a.bits // self.sparsity + n * self.b.bits) * k // 8 // self.schedule.sms

    @property
    def needed_stage_bytes(self) -> int:
        """The same, but closer, where there is more to count. No case id depends on this one."""
        return self.stage_bytes

    @property
    def block_tile(self) -> MNK:
        """What one thread block computes, along the problem's M and N."""
        m, n, k = self.tile
        return MNK(n, m, k) if self.transposed else MNK(m // self.schedule.sms, n, k)

    @property
    def tiling(self) -> Tiling:
        fitting = self.architecture.shared_bytes // self.stage_bytes
        stages = self.stages or fitting
        blocks = self.architecture.sm_count * min(max(fitting // stages, 1), MAX_BLOCKS_AN_SM)
        wave = blocks * self.schedule.tiles_at_once // self.schedule.sms
        m, n, k = self.tile
        cluster = self.cluster[0] // self.schedule.sms, self.cluster[1]
        if self.transposed:
            m, n, cluster = n, m, cluster[::-1]
        return Tiling(MNK(m, n, k), self.step, cluster, stages, wave)

    def operand_alignment(self, format: Format) -> int:
        """Of a or b, in elements."""
        return self.alignment

    def output_alignment(self, format: Format) -> int:
        """Of c or d, in elements."""
        if self.generated and self.generated.output_bits:
            return max(self.generated.output_bits // format.bits, 1)
        if self.epilogue == "direct":
            return 1
        widest = VECTOR_BITS // format.bits
        return min(widest, self.alignment) if self.is_2x else widest


AnyMma = MmaKernel[Any]
