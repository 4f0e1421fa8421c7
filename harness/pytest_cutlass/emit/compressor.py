"""CUTLASS's `StructuredSparseCompressor`. The emitter has no class for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.kernel import Kernel, Launcher
from pytest_cutlass.emit.library import GemmCall, Tensor
from pytest_cutlass.emit.targets import SPARSE_CORES
from pytest_cutlass.numerics.formats import E2M1, E2M3, E3M2, NVFP4, Format
from pytest_cutlass.numerics.sparsity import SM90_ATOM_COLUMNS, SparseLayout
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.compress import Compress
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.toolchain.unit import Hints

_TARGETS = Target.SM90, Target.SM100, Target.SM120
_BLACKWELL_ONLY = E3M2, E2M3, E2M1, NVFP4


@dataclass(frozen=True)
class CompressorKernel(Kernel[Compress]):
    problem_type = Compress

    layout: SparseLayout
    runtime_type: bool
    """It is compiled for a width, and never told which type the bits have."""

    @classmethod
    def configure(
        cls,
        arch: Target,
        a: Format,
        layout: str | None = None,
        config: Target | None = None,
        tile_k: int | None = None,
        runtime_type: bool = False,
    ) -> Self:
        """Raises `BadInput` with the nearest choice that works."""
        pick("compress", "arch", arch, _TARGETS)
        config = pick("compress", "config", config or arch, _TARGETS)
        where, on_hopper = f"compress with the {config} config", config is Target.SM90
        pick(where, "a", a, (*SPARSE_CORES[Target.SM90], *_BLACKWELL_ONLY * (not on_hopper)))
        where = f"{a} {where}"
        depths = [k for k in (SM90_ATOM_COLUMNS, 64, 32, 16) if k >= SparseLayout.tile_k_step(a)]
        is_erasable = not on_hopper and a.bits <= 8 and not a.is_integer
        return cls(
            arch,
            SparseLayout(
                a,
                config,
                pick(where, "tile_k", tile_k, depths if on_hopper else depths[:1]),
                pick(where, "layout", layout, ["t"] if a == NVFP4 else ["t", "n"]) == "t",
            ),
            pick(where, "runtime_type", runtime_type, {False, is_erasable}),
        )

    @property
    def id(self) -> str:
        layout = self.layout
        parts = [
            Compress.operation,
            self.target,
            layout.format.name,
            "t" if layout.row_major else "n",
            layout.target != self.target and f"config_{layout.target}",
            layout.tile_k != SM90_ATOM_COLUMNS and f"tilek{layout.tile_k}",
            self.runtime_type and "runtime",
        ]
        return "-".join(part for part in parts if part)

    @property
    def sparse_layout(self) -> SparseLayout:
        return self.layout

    @property
    def hints(self) -> Hints:
        return super().hints._replace(seconds=8)

    @property
    def launcher(self) -> Launcher:
        return Launcher("Compressor<{}>", ("launchers/sparse/compressor.cuh",), ("locate",))

    def emit(self) -> tuple[str, str]:
        from pytest_cutlass.emit import emitter

        layout = self.layout
        major = "RowMajor" if layout.row_major else "ColumnMajor"
        operand = f"{emitter.element(layout.format, self.runtime_type)}, cutlass::layout::{major}"
        if layout.target is Target.SM90:
            config = f"Sm90Config<{operand}, {layout.tile_k}>"
        else:
            config = f"{'Pairwise' if layout.format == NVFP4 else 'Sm1xx'}Config<{operand}>"
        arguments = f"{operand}, pytest_cutlass::{config}, cutlass::arch::{layout.target.title()}"
        return "Kernel", f"struct Kernel : pytest_cutlass::CompressorKernel<{arguments}> {{}};"

    @property
    def tiling(self) -> Tiling:
        rows, columns = self.layout.atom
        wave = self.architecture.sm_count
        return Tiling(MNK(rows, 1, columns), MNK(1, 1, self.layout.group), (1, 1), 0, wave)

    def storage(self, problem: Compress, options: Options) -> Strided:
        """Of the dense matrix. A step of padding is a group, so that lines start on bytes."""
        layout, pad = self.layout, self.layout.group * options.ld_pad
        return Strided.in_order(layout.format, problem.shapes[0], layout.row_major, 1, pad)

    def call(self, problem: Compress, options: Options, addresses: Mapping[str, int]) -> GemmCall:
        return GemmCall(
            a=Tensor.at(addresses.get("a"), self.storage(problem, options)),
            d=Tensor(addresses.get("values")),
            metadata=addresses.get("metadata"),
            m=problem.m,
            n=1,
            k=problem.k,
            batch=problem.batch,
        )
