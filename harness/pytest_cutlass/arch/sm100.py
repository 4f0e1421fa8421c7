"""Blackwell for data centres: the B200, and as its variants the B300 and Thor.

tcgen05 reads the operand types from a descriptor, so its mnemonic gives only their class.
"""

from dataclasses import replace
from typing import Any

from pytest_cutlass.arch import record
from pytest_cutlass.arch.accumulators import BLACKWELL_8, HOPPER_16, HOPPER_32
from pytest_cutlass.arch.record import Architecture, Cores, Instruction, TensorCore, Variant
from pytest_cutlass.arch.schedules import ONE_GROUP, Schedule, sparse
from pytest_cutlass.numerics.bounds import PLAIN
from pytest_cutlass.numerics.formats import BF16, F16, FP8, NVFP4, S32, TF32, Format
from pytest_cutlass.numerics.sparsity import Metadata
from pytest_cutlass.numerics.types import INT8, MXFP4_16, NARROW_FLOATS


def _schedules(prefix: str, *tile_m: tuple[int, ...], **limits: Any) -> tuple[Schedule, ...]:
    """For a tile on one SM, and for one on a pair."""
    schedules = []
    for sms, heights in enumerate(tile_m, start=1):
        name = f"WarpSpecialized{sms}Sm"
        mainloop = f"{prefix}Tma{name}Sm100"
        epilogues = ("tma", f"Tma{name}"), ("direct", f"NoSmem{name}")
        usual = Schedule(f"{sms}sm", mainloop, heights, epilogues, persistent=True, streamk=True)
        schedules.append(replace(usual, sms=sms, **limits))
    return tuple(schedules)


def _floats(schedules: tuple[Schedule, ...]) -> dict[Format, TensorCore]:
    return {
        **dict.fromkeys((F16, BF16), TensorCore("UTCHMMA", HOPPER_16, schedules, kind="f16")),
        TF32: TensorCore("UTCHMMA", HOPPER_32, schedules, kind="tf32"),
    }


def _narrow(schedules: tuple[Schedule, ...]) -> TensorCore:
    return TensorCore("UTCQMMA", BLACKWELL_8, schedules, kind="f8f6f4")


def _plain(schedules: tuple[Schedule, ...]) -> Cores:
    return {
        **_floats(schedules),
        **dict.fromkeys(NARROW_FLOATS, _narrow(schedules)),
        **dict.fromkeys(INT8, TensorCore("UTCIMMA", PLAIN[S32], schedules, kind="i8")),
    }


def _scaled_schedules(name: str, is_fp4: bool) -> tuple[Schedule, ...]:
    """Scales are multicast to at most 4 blocks."""
    tile_k = (256 if is_fp4 else 128,)
    return _schedules(name, *_FULL, cluster_side=4, tile_n=ONE_GROUP, tile_k=tile_k)


def _sparse_scaled_schedules(name: str, is_fp4: bool) -> tuple[Schedule, ...]:
    """The emitter has no names for these, so theirs are those of the C++ types."""
    return tuple(
        replace(
            each,
            mainloop=f"KernelSparseTmaWarpSpecialized{each.sms}Sm{name}Sm100",
            epilogues=(("tma", f"TmaWarpSpecialized{each.sms}Sm{name}"),),
            tile_n=(128, 192, 256),
            tile_k=(256, 512) if is_fp4 else (256,),
        )
        for each in _scaled_schedules(name, is_fp4)
    )


_ANY, _FULL = ((64, 128), (128, 256)), ((128,), (256,))
_SPARSE = (replace(it, epilogues=it.epilogues[:1]) for it in _schedules("Sparse", *_FULL))
_CONV = _schedules("Implicit", *_ANY, epilogues=(("tma", "ScheduleAuto"),), streamk=False)
_SCALED = "UTCQMMA", "UTCOMMA", "UTCOMMA.4X"
_DENSE_SCALED = record.scaled_cores(_scaled_schedules, *_SCALED)
_BLOCKWISE = tuple(
    replace(each, epilogues=each.epilogues[:1], tile_k_bits=(1024, 2048), streamk=False)
    for each in _schedules("Blockwise", *_ANY)
)

ARCHITECTURE = Architecture(
    capability=100,
    aliases=("b200",),
    first_cuda=(12, 8),
    portable=False,
    shared_bytes=227 * 1024,
    sm_count=160,
    instruction=Instruction.TCGEN05,
    has_tma=True,
    metadata=Metadata.SM100,
    cores={
        "dense": _plain(_schedules("", *_ANY)),
        "sparse": _plain(sparse(*_SPARSE, tile_n=ONE_GROUP)),
        "blockscaled": {**_DENSE_SCALED, MXFP4_16: _DENSE_SCALED[NVFP4]},
        "sparse_blockscaled": record.scaled_cores(_sparse_scaled_schedules, *_SCALED),
        "blockwise": dict.fromkeys(FP8, _narrow(_BLOCKWISE)),
        "conv": _floats(_CONV),
    },
    unsplit_widths=(192,),
    foreign_headers=("sm103", "sm12?"),
    compile_seconds=45,
    variants=(
        Variant(103, ("b300", "gb300"), (12, 9), lacks=("i8",)),
        Variant(110, ("thor",), (13, 0)),
    ),
)
