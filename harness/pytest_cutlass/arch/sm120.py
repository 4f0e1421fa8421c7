"""Blackwell for desktops: the RTX 50 series and the RTX PRO, and as its variant the DGX Spark."""

from dataclasses import replace

from pytest_cutlass.arch import record
from pytest_cutlass.arch.accumulators import BLACKWELL_8
from pytest_cutlass.arch.record import Architecture, Instruction, TensorCore, Variant
from pytest_cutlass.arch.schedules import COOPERATIVE, PINGPONG, TWO_GROUPS, Schedule, sparse
from pytest_cutlass.numerics.formats import FP8
from pytest_cutlass.numerics.sparsity import Metadata
from pytest_cutlass.numerics.types import NARROW_FLOATS

_DENSE = tuple(
    replace(
        each,
        epilogues=(("tma", "ScheduleAuto"),),
        tile_n=tuple(range(32, 257, 32)),
        cluster_side=1,
        promotes=False,
    )
    for each in (COOPERATIVE, PINGPONG)
)
_SPARSE = sparse(_DENSE[0], mainloop="F8f6f4SparseTmaWarpSpecializedCooperativeSm120")
_BLOCKWISE = tuple(
    replace(each, mainloop=f"Blockwise{each.mainloop}Sm120", tile_k_bits=(1024,)) for each in _DENSE
)
_QMMA = "QMMA.16832.F32.{a}.{b}"


def _narrow(instruction: str, schedules: tuple[Schedule, ...]) -> TensorCore:
    return TensorCore(instruction, BLACKWELL_8, schedules, kind="f8f6f4")


def _scaled_schedules(name: str, is_fp4: bool) -> tuple[Schedule, ...]:
    tile_k = (128, 256) if is_fp4 else (128,)
    return tuple(
        replace(
            each,
            mainloop=f"{name}{each.mainloop}Sm120",
            tile_m=TWO_GROUPS,
            tile_n=(128,),
            tile_k=tile_k,
        )
        for each in _DENSE
    )


def _sparse_scaled_schedules(name: str, is_fp4: bool) -> tuple[Schedule, ...]:
    """The emitter has no names for these, so theirs are those of the C++ types."""
    mainloop = f"KernelSparseTmaWarpSpecialized{name}Sm120"
    epilogues = (("tma", "SparseTmaWarpSpecializedCooperativeSm120"),)
    return (
        replace(_DENSE[0], mainloop=mainloop, epilogues=epilogues, tile_n=(128,), tile_k=(256,)),
    )


ARCHITECTURE = Architecture(
    capability=120,
    aliases=(),
    first_cuda=(12, 8),
    portable=False,
    shared_bytes=99 * 1024,
    sm_count=192,
    instruction=Instruction.MMA_SYNC,
    has_tma=True,
    metadata=Metadata.SM100,
    cores={
        "dense": dict.fromkeys(NARROW_FLOATS, _narrow(_QMMA, _DENSE)),
        "sparse": dict.fromkeys(NARROW_FLOATS, _narrow("QMMA.SP.16864.F32.{a}.{b}", _SPARSE)),
        "blockwise": dict.fromkeys(FP8, _narrow(_QMMA, _BLOCKWISE)),
        "blockscaled": record.scaled_cores(
            _scaled_schedules,
            "QMMA.SF.16832.F32.{a}.{b}.E8",
            "OMMA.SF.16864.F32.E2M1.E2M1.E8",
            "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X",
        ),
        "sparse_blockscaled": record.scaled_cores(
            _sparse_scaled_schedules,
            "QMMA.SF.SP.16864.F32.{a}.{b}.E8",
            "OMMA.SF.SP.168128.F32.E2M1.E2M1.E8",
            "OMMA.SF.SP.168128.F32.E2M1.E2M1.UE4M3.4X",
        ),
    },
    unsplit_widths=(192,),
    foreign_headers=("sm103",),
    compile_seconds=45,
    variants=(Variant(121, ("dgx spark", "spark", "gb10"), (12, 9)),),
)
