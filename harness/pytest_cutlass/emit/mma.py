"""One of CUTLASS's tensor-core kernels, as its templates are told, and what follows from that."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from pytest_cutlass.arch import ARCHITECTURES, MODEL_CONFIRMED_ON, modelled_unit
from pytest_cutlass.arch.record import Architecture, Instruction, TensorCore
from pytest_cutlass.arch.schedules import Schedule
from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.headers import unused_headers
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F32, F64, FP8, TF32, Format
from pytest_cutlass.numerics.summation import Narrowing, Residue, Summation
from pytest_cutlass.toolchain.binary import PtxMma
from pytest_cutlass.toolchain.unit import Hints

VECTOR_BITS = 128
"""What TMA needs, and the widest access of cp.async."""
DEFAULT_2X_STAGES = 3
_WIDENED_ALIGNMENT = 128  # elements, where TMA widens each to a byte
_ALGORITHMS_FIRST = "launchers/gemm/algorithms_first.cuh"
_2X_SECONDS = 4  # to compile


def widest_alignment(core: TensorCore, format: Format) -> int:
    """In elements. f32 and f64 kernels load one at a time."""
    if format.bits < 8 and core.widens:
        return _WIDENED_ALIGNMENT
    return 1 if format in (F32, F64) else VECTOR_BITS // format.bits


@dataclass(frozen=True)
class Generated:
    """What a kernel of CUTLASS's generator or of a user may have, and no key says."""

    output_alignment: int = 0
    """That of c and d, in elements; 0 if it is that of our own kernels."""
    b_alignment: int = 0
    """0 if it is a's, or what TMA needs."""
    has_c: bool = True
    has_batches: bool = True
    takes_tf32: bool = False
    """Its operands are of that type, and not floats for it to round."""
    is_modelled: bool = True
    """It adds in the order of our own kernel of that description."""


@dataclass(frozen=True, kw_only=True)
class Mma:
    """Made by `configure`, which fills in defaults and refuses the impossible."""

    operation: str
    target: Target
    core: TensorCore
    sparsity: int
    contract: Contract
    """With the types as the registry names them, and the tensor cores' own sums."""
    layout: str
    """For a, b and d: t is row-major and n column-major. Empty where there is no choice."""
    tile: MNK
    cluster: tuple[int, int]
    stages: int
    """0 leaves the choice to CUTLASS."""
    alignment: int
    """That of a, in elements."""
    schedule: Schedule
    epilogue: str
    streamk: bool
    fast_accum: bool
    has_other_core: bool = False
    """`core` is one of the `others` of these types' usual one."""
    runtime_type: bool = False
    """The kernel's type names only the widths of a and b."""
    runtime_cluster: bool = False
    """The kernel's type names no cluster, and `cluster` is the one that its launches prefer."""
    generated: Generated = Generated()

    def __str__(self) -> str:
        """As an error names it."""
        where = f"{self.contract.a} {self.operation} on {self.target}"
        return f"{where} with the {self.schedule.name} schedule"

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.target]

    @property
    def transposed(self) -> bool:
        """CUTLASS computes d's transpose, so the tile's M runs along the problem's N."""
        if self.schedule.is_2x:
            return self.layout.endswith("n")
        # wgmma reads tf32 only K-major, so CUTLASS swaps a K-major a with a b that is not.
        is_wgmma = self.architecture.instruction is Instruction.WGMMA
        return is_wgmma and self.contract.a == TF32 and self.layout.startswith("tt")

    @property
    def block_tile(self) -> MNK:
        """What one thread block computes, along the problem's M and N."""
        m, n, k = self.tile
        return MNK(n, m, k) if self.transposed else MNK(m // self.schedule.sms, n, k)

    @property
    def fallback_clusters(self) -> list[tuple[int, int]]:
        """Those into which its cluster divides. The first is the default, and mostly the smallest.

        From CUTLASS 4.5.0 on, Stream-K refuses all but the cluster itself.
        """
        down, across = ([x for x in range(1, it + 1) if it % x == 0] for it in self.cluster)
        clusters = [(m, n) for m in down for n in across if m % self.schedule.sms == 0]
        return clusters[::-1] if self.streamk else clusters

    @cached_property
    def alignments(self) -> tuple[int, int, int, int]:
        """Those of a, b, c and d, in elements."""
        contract = self.contract
        b = widest_alignment(self.core, contract.b) if self.schedule.tma else self.alignment
        c, d = map(self._output_alignment, (contract.c, contract.d))
        return self.alignment, self.generated.b_alignment or b, c, d

    @property
    def promotion_interval(self) -> int:
        """MMAs after which narrow fp8 sums move into fp32; 0 if they do not."""
        if self.contract.a not in FP8 or not self.schedule.promotes or self.fast_accum:
            return 0
        if self.schedule.is_2x and self.stages == 2:  # that mainloop has only the one sum
            return 0
        # CUTLASS's default is 4, and it must be whole K tiles.
        return max(4, self.tile.k // self.sparsity // self.core.accumulator.block)

    @property
    def stage_bytes(self) -> int:
        """No more than one pipeline stage takes of one SM's shared memory."""
        (m, n, k), a, b = self.tile, self.contract.a, self.contract.b
        return (m * a.bits // self.sparsity + n * b.bits) * k // 8 // self.schedule.sms

    def summation(self, capability: int) -> Summation | None:
        """How one thread block adds the whole of K, on a GPU of that compute capability."""
        unit = modelled_unit(capability, self.contract.a)
        if not unit or not self.generated.is_modelled:
            return None
        # The model lacks 2.x's promotion, which is out of step with the K tiles, and it lacks
        # later GPUs' widening of fp8.
        is_widened = self.contract.a in FP8 and capability != self.architecture.capability
        if self.schedule.is_2x and (self.promotion_interval or is_widened):
            return None
        if self.schedule.is_2x:
            residue, narrowing = Residue.ZEROS_END_FIRST_TILE, Narrowing.NEAREST_AWAY
        elif self.schedule.tma:
            residue, narrowing = Residue.ZEROS_LAST, Narrowing.NEAREST_EVEN
        else:
            residue, narrowing = Residue.ZEROS_FIRST, Narrowing.TRUNCATED
        if self.generated.takes_tf32:  # the tensor cores skip the last bits
            narrowing = Narrowing.TRUNCATED
        if self.has_other_core and self.schedule.is_2x:  # no GPU has confirmed its steps
            return None
        # A block counts stored products, and the zeros between them change no sum.
        unit = replace(unit, block=unit.block * self.sparsity, chain=self.promotion_interval)
        return Summation(unit, self.tile.k, residue, narrowing, capability == MODEL_CONFIRMED_ON)

    def kernel(
        self, launcher: str, file: str, define: Callable[[Self], tuple[str, str]], detail: str = ""
    ) -> Kernel:
        """Under that C++ launcher, which is in that file. `detail` joins the id."""
        schedule, a, b = self.schedule, self.contract.a, self.contract.b
        seconds = _2X_SECONDS if schedule.is_2x else self.architecture.compile_seconds
        likeness = a.bits, self.tile, self.layout, self.contract.d.bits
        unused = unused_headers(self.architecture, schedule.is_2x)
        operands = (b, a) if self.transposed else (a, b)
        first, second = (each.element.name.upper() for each in operands)
        instruction = self.core.instruction.format(a=first, b=second)
        if schedule.sms == 2:
            instruction = re.sub(r"^\w+", r"\g<0>.2CTA", instruction)
        ptx = PtxMma(self.core.kind, self.sparsity > 1, a.scale_vector, schedule.sms)
        is_mma_sync = self.architecture.instruction is Instruction.MMA_SYNC
        shifts_fp4 = self.core.widens and 4 in (a.bits, b.bits) and is_mma_sync
        return Kernel(
            id=self._id(detail),
            target=self.target,
            define=partial(define, self),
            launcher=f"{launcher}<pytest_cutlass::BodyOnDevice<{{}}>>",
            files=(_ALGORITHMS_FIRST, file) if shifts_fp4 else (file,),
            hints=Hints(seconds * self.sparsity, str(likeness), unused),
            instruction=instruction,
            ptx=ptx if self.core.kind else None,
        )

    def _id(self, detail: str) -> str:
        usual_stages = DEFAULT_2X_STAGES if self.schedule.is_2x else 0
        parts = [
            self.operation,
            self.target,
            self.contract.id,
            self.layout,
            spell_extents(self.tile),
            self.cluster != (1, 1) and f"cluster{spell_extents(self.cluster)}",
            self.schedule.name,
            detail,
            self.stages != usual_stages and f"stages{self.stages}",
            self.alignment != widest_alignment(self.core, self.contract.a)
            and f"align{self.alignment}",
            self.epilogue != self.schedule.epilogues[0][0] and self.epilogue,
            self.fast_accum and "fastaccum",
            self.contract.scalars and f"scalars_{self.contract.scalars}",
            self.has_other_core and f"mma{self.core.name}",
            self.runtime_type and "runtimetype",
            self.runtime_cluster and "runtimecluster",
        ]
        return "-".join(part for part in parts if part)

    def _output_alignment(self, format: Format) -> int:
        if self.generated.output_alignment:
            return min(self.generated.output_alignment, VECTOR_BITS // format.bits)
        if self.epilogue == "direct":
            return max(8 // format.bits, 1)
        if format.bits == 6:  # TMA packs them from bytes
            return _WIDENED_ALIGNMENT
        widest = VECTOR_BITS // format.bits
        return min(widest, self.alignment) if self.schedule.is_2x else widest
