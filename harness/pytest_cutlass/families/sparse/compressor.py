"""CUTLASS's `StructuredSparseCompressor` as a subject. The emitter has no class for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple, Self

from pytest_cutlass.arch import ARCHITECTURES, TargetName
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.values import between
from pytest_cutlass.emit import library
from pytest_cutlass.emit.configure import Keys
from pytest_cutlass.emit.emitter import element
from pytest_cutlass.emit.headers import unused_headers
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.families.sparse.compress import Compress
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import NVFP4, Bytes, Codes
from pytest_cutlass.numerics.sparsity import SM90_ATOM_COLUMNS, Metadata, SparseLayout
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.subjects.compiled import REPEATABLE, CompiledKernel
from pytest_cutlass.subjects.subject import Capability
from pytest_cutlass.toolchain.unit import Hints

_TYPES = formats.F16, formats.BF16, formats.TF32, *formats.FP8, formats.S8
_BLACKWELL_TYPES = *_TYPES, formats.E3M2, formats.E2M3, formats.E2M1, formats.NVFP4
_COMPILE_SECONDS = 8


class CompressorKeys(Keys, frozen=True):
    layout: str | None = None
    config: TargetName | None = None
    tile_k: Annotated[int, between(1, 4096)] | None = None
    runtime_type: bool = False
    """It is compiled for a width, and never told which type the bits have."""


class _Buffers(NamedTuple):
    matrices: Mapping[str, Strided]
    outputs: Mapping[str, Strided]


@dataclass(frozen=True, kw_only=True)
class Compressor(CompiledKernel):
    sparse_layout: SparseLayout

    @classmethod
    def configure(cls, keys: CompressorKeys) -> Self:
        """Raises `BadInput` with the nearest choice that works."""
        a = keys.a
        targets = [name for name, it in ARCHITECTURES.items() if it.has_tma and it.metadata]
        architecture = ARCHITECTURES[pick("compress", "arch", keys.arch, targets)]
        config = pick("compress", "config", keys.config or keys.arch, targets)
        style, where = ARCHITECTURES[config].metadata, f"compress with the {config} config"
        assert style is not None
        on_hopper = style is Metadata.SM90
        pick(where, "a", a, _TYPES if on_hopper else _BLACKWELL_TYPES)
        where = f"{a} {where}"
        lengths = [k for k in (SM90_ATOM_COLUMNS, 64, 32, 16) if k >= SparseLayout.tile_k_step(a)]
        tile_k = pick(where, "tile_k", keys.tile_k, lengths if on_hopper else lengths[:1])
        major = pick(where, "layout", keys.layout, ["t"] if a == formats.NVFP4 else ["t", "n"])
        is_erasable = not on_hopper and a.bits <= 8 and not a.is_integer
        pick(where, "runtime_type", keys.runtime_type, {False, is_erasable})
        layout = SparseLayout(a, style, tile_k, major == "t")
        parts = [
            f"{Compress.operation}-{keys.arch}-{a.name}-{major}",
            config != keys.arch and f"config_{config}",
            tile_k != SM90_ATOM_COLUMNS and f"tilek{tile_k}",
            keys.runtime_type and "runtime",
        ]
        kernel = Kernel(
            id="-".join(part for part in parts if part),
            target=keys.arch,
            define=partial(_define, layout, config, keys.runtime_type),
            launcher="Compressor<{}>",
            files=("launchers/sparse/compressor.cuh",),
            queries=("locate",),
            hints=Hints(_COMPILE_SECONDS, unused=unused_headers(architecture, is_2x=False)),
        )
        tile, step = MNK(layout.atom[0], 1, layout.atom[1]), MNK(1, 1, layout.group)
        return cls(
            id=kernel.id,
            target=keys.arch,
            families=Compress.families,
            capabilities=REPEATABLE | Capability.SIMULATED,
            kernel=kernel,
            tiling=Tiling(tile, step, (1, 1), stages=0, wave=architecture.sm_count),
            contract=Contract(a, a, a, a, PLAIN[formats.F32]),  # only the type matters
            sparse_layout=layout,
        )

    def storage(self, problem: Compress, options: Options) -> _Buffers:
        """The outputs are plain bytes, since their padding is judged too."""
        layout, (shape,) = self.sparse_layout, problem.shapes
        sizes = {
            "values": math.prod(layout.stored_shape(shape)) * layout.format.bits // 8,
            "metadata": layout.metadata_bytes(shape),
        }
        return _Buffers(
            {}, {name: Strided(formats.S8, (size,), (1,)) for name, size in sizes.items()}
        )

    def pack(self, problem: Compress, options: Options, inputs: Codes) -> dict[str, Bytes]:
        dense = self._dense(problem, options)
        return {"a": dense.encode(inputs.view(dense.format.dtype))}

    def call(self, problem: Compress, options: Options, addresses: Mapping[str, int]) -> GemmCall:
        return GemmCall(
            a=library.Tensor.at(addresses.get("a"), self._dense(problem, options)),
            d=library.Tensor(addresses.get("values")),
            metadata=addresses.get("metadata"),
            m=problem.m,
            n=1,
            k=problem.k,
            batch=problem.batch,
        )

    def _dense(self, problem: Compress, options: Options) -> Strided:
        """A step of padding is a group, so that lines start on bytes."""
        layout, pad = self.sparse_layout, self.sparse_layout.group * options.ld_pad
        return Strided.in_order(layout.format, problem.shapes[0], layout.row_major, 1, pad)


def _define(layout: SparseLayout, target: Target, runtime_type: bool) -> tuple[str, str]:
    major = "RowMajor" if layout.row_major else "ColumnMajor"
    operand = f"{element(layout.format, runtime_type)}, cutlass::layout::{major}"
    if layout.style is Metadata.SM90:
        config = f"Sm90Config<{operand}, {layout.tile_k}>"
    else:
        config = f"{'Pairwise' if layout.format == NVFP4 else 'Sm1xx'}Config<{operand}>"
    arguments = f"{operand}, pytest_cutlass::{config}, cutlass::arch::{target.title()}"
    return "Kernel", f"struct Kernel : pytest_cutlass::CompressorKernel<{arguments}> {{}};"
