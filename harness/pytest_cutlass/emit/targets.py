"""Hardware facts: each target's tensor cores, and the GPUs that run its code."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Target
from pytest_cutlass.numerics.bounds import PLAIN, Accumulator
from pytest_cutlass.numerics.formats import (
    BF16,
    F16,
    F32,
    F64,
    FP8,
    MX,
    MXFP4,
    NVFP4,
    S8,
    S32,
    TF32,
    Format,
)

_KIB = 1024
ALSO_NATIVE = 90
"""Portable code is assembled for this GPU too, or each worker's driver would do that anew."""


@dataclass(frozen=True)
class Architecture:
    capability: int
    first_cuda: tuple[int, int]
    shared_bytes: int
    """The most that one thread block can have."""
    sm_count: int
    """Of the largest GPU that runs the code. Case ids depend on it, so it never changes."""
    portable: bool = False
    """Later GPUs run it too."""

    @property
    def flags(self) -> tuple[str, ...]:
        name = f"{self.capability}" if self.portable else f"{self.capability}a"
        # Blackwell's PTX tells what its SASS leaves to a descriptor.
        keeps_ptx = self.portable or self.capability >= 100
        also = f",sm_{ALSO_NATIVE}" * self.portable
        code = f"[sm_{name}{also},compute_{name}]" if keeps_ptx else f"sm_{name}"
        return (f"-gencode=arch=compute_{name},code={code}",)

    def needs_ptx(self, capability: int) -> bool:
        """Whether the driver of a GPU that runs it must compile it first."""
        return self.portable and capability > ALSO_NATIVE

    def runs_on(self, capability: int) -> bool:
        return capability >= self.capability if self.portable else capability == self.capability


ARCHITECTURES = {
    Target.SM80: Architecture(80, (11, 8), 163 * _KIB, 192, portable=True),
    Target.SM90: Architecture(90, (12, 0), 227 * _KIB, 132),
    Target.SM100: Architecture(100, (12, 8), 227 * _KIB, 160),
    Target.SM120: Architecture(120, (12, 8), 99 * _KIB, 192),
}


@dataclass(frozen=True)
class TensorCore:
    instruction: str
    """A glob of the SASS mnemonic. {a} and {b} stand for the operand types."""
    accumulator: Accumulator
    shape: MNK = MNK(0, 0, 0)
    """Of the instruction, where the 2.x API must be told."""
    kind: str = ""
    """As Blackwell's PTX names it."""


TensorCores = Mapping[Target, Mapping[Format, TensorCore]]


def _truncating(block: int, aligned_bits: int, kept_bits: int = 23, **more: int) -> Accumulator:
    return Accumulator(F32, block, aligned_bits, kept_bits, **more)


# Ampere's bounds are wider than its successors', so they hold wherever sm80 code runs.
_AMPERE_16, _AMPERE_32 = (_truncating(block, 24, least_exponent=-132) for block in (8, 4))
ADA_8 = _truncating(16, 13, 13, least_exponent=-132)
_HOPPER_16, _HOPPER_32 = _truncating(16, 25), _truncating(8, 25)  # Blackwell's as well
_HOPPER_8, _BLACKWELL_8 = _truncating(32, 13, 13), _truncating(32, 25)
BLACKWELL_4 = Accumulator(F32, block=64, aligned_bits=35, kept_bits=23, presummed=16)

DENSE_CORES: TensorCores = {
    Target.SM80: {
        F16: TensorCore("HMMA.16816.F32", _AMPERE_16, MNK(16, 8, 16)),
        BF16: TensorCore("HMMA.16816.F32.BF16", _AMPERE_16, MNK(16, 8, 16)),
        TF32: TensorCore("HMMA.1688.F32.TF32", _AMPERE_32, MNK(16, 8, 8)),
        S8: TensorCore("IMMA.16832.S8.S8*", PLAIN[S32], MNK(16, 8, 32)),
        F64: TensorCore("DMMA.884", PLAIN[F64], MNK(8, 8, 4)),
    },
    Target.SM90: {
        F16: TensorCore("HGMMA.64x*x16.F32", _HOPPER_16),
        BF16: TensorCore("HGMMA.64x*x16.F32.BF16", _HOPPER_16),
        TF32: TensorCore("HGMMA.64x*x8.F32.TF32", _HOPPER_32),
        **dict.fromkeys(FP8, TensorCore("QGMMA.64x*x32.F32.{a}.{b}", _HOPPER_8)),
        S8: TensorCore("IGMMA.64x*x32.S8.S8*", PLAIN[S32]),
        F64: TensorCore("DMMA.16x8x4", PLAIN[F64], MNK(16, 8, 4)),
    },
    # tcgen05 reads the operand types from a descriptor, so its mnemonic gives only their class.
    Target.SM100: {
        **dict.fromkeys((F16, BF16), TensorCore("UTCHMMA", _HOPPER_16, kind="f16")),
        TF32: TensorCore("UTCHMMA", _HOPPER_32, kind="tf32"),
        **dict.fromkeys(FP8, TensorCore("UTCQMMA", _BLACKWELL_8, kind="f8f6f4")),
        S8: TensorCore("UTCIMMA", PLAIN[S32], kind="i8"),
    },
    Target.SM120: dict.fromkeys(
        FP8, TensorCore("QMMA.16832.F32.{a}.{b}", _BLACKWELL_8, kind="f8f6f4")
    ),
}

SIMT_CORE = TensorCore("", PLAIN[F32], MNK(1, 1, 1))
"""Ordinary multiply-adds."""

HOPPER_FP8_CORES: TensorCores = {
    Target.SM90: {each: DENSE_CORES[Target.SM90][each] for each in FP8}
}

# A sparse instruction takes twice the K, and adds the stored products as a dense one does.
SPARSE_CORES: TensorCores = {
    Target.SM80: {
        F16: TensorCore("HMMA.SP.16832.F32", _AMPERE_16, MNK(16, 8, 32)),
        BF16: TensorCore("HMMA.SP.16832.F32.BF16", _AMPERE_16, MNK(16, 8, 32)),
        TF32: TensorCore("HMMA.SP.16816.F32.TF32", _AMPERE_32, MNK(16, 8, 16)),
        S8: TensorCore("IMMA.SP.16864.S8.S8*", PLAIN[S32], MNK(16, 8, 64)),
    },
    Target.SM90: {
        F16: TensorCore("HGMMA.SP.64x*x32.F32", _HOPPER_16),
        BF16: TensorCore("HGMMA.SP.64x*x32.F32.BF16", _HOPPER_16),
        TF32: TensorCore("HGMMA.SP.64x*x16.F32.TF32", _HOPPER_32),
        **dict.fromkeys(FP8, TensorCore("QGMMA.SP.64x*x64.F32.{a}.{b}", _HOPPER_8)),
        S8: TensorCore("IGMMA.SP.64x*x64.S8.S8*", PLAIN[S32]),
    },
    Target.SM100: DENSE_CORES[Target.SM100],
    Target.SM120: dict.fromkeys(
        FP8, TensorCore("QMMA.SP.16864.F32.{a}.{b}", _BLACKWELL_8, kind="f8f6f4")
    ),
}


def _scaled(mxf8f6f4: str, mxf4: str, nvf4: str) -> dict[Format, TensorCore]:
    return {
        NVFP4: TensorCore(nvf4, BLACKWELL_4, kind="mxf4nvf4"),
        **dict.fromkeys(MX, TensorCore(mxf8f6f4, _BLACKWELL_8, kind="mxf8f6f4")),
        MXFP4: TensorCore(mxf4, BLACKWELL_4, kind="mxf4"),
    }


SCALED_CORES: TensorCores = {
    Target.SM100: _scaled("UTCQMMA", "UTCOMMA", "UTCOMMA.4X"),
    Target.SM120: _scaled(
        "QMMA.SF.16832.F32.{a}.{b}.E8",
        "OMMA.SF.16864.F32.E2M1.E2M1.E8",
        "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X",
    ),
}
SPARSE_SCALED_CORES: TensorCores = {
    Target.SM100: SCALED_CORES[Target.SM100],
    Target.SM120: _scaled(
        "QMMA.SF.SP.16864.F32.{a}.{b}.E8",
        "OMMA.SF.SP.168128.F32.E2M1.E2M1.E8",
        "OMMA.SF.SP.168128.F32.E2M1.E2M1.UE4M3.4X",
    ),
}

MODEL_CONFIRMED_ON = 90
"""The compute capability on which whole kernels have matched the bit-exact model."""


def modelled_unit(capability: int, format: Format) -> Accumulator | None:
    """How a GPU's tensor cores add products of that type, whichever target the code is for."""
    units = dict.fromkeys(FP8, ADA_8)
    for target, cores in DENSE_CORES.items():
        if ARCHITECTURES[target].capability <= capability:
            units |= {each: core.accumulator for each, core in cores.items()}
    unit = units.get(format)
    return unit if unit and unit.format == F32 else None
