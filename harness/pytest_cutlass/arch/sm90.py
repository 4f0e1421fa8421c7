"""Hopper: the H100 and the H200."""

from dataclasses import replace

from pytest_cutlass.arch.accumulators import HOPPER_8, HOPPER_16, HOPPER_32
from pytest_cutlass.arch.record import Architecture, Instruction, TensorCore
from pytest_cutlass.arch.schedules import COOPERATIVE, MULTISTAGE, PINGPONG, Schedule, sparse
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.numerics.bounds import PLAIN
from pytest_cutlass.numerics.formats import BF16, F16, F64, FP8, S32, TF32, Format
from pytest_cutlass.numerics.sparsity import Metadata
from pytest_cutlass.numerics.types import INT8

_ONLY_DIRECT = PINGPONG.epilogues[1:]


def _cpasync(name: str, like: Schedule) -> Schedule:
    mainloop = like.mainloop.replace("Tma", "CpAsync")
    return replace(
        like,
        name=name,
        mainloop=mainloop,
        epilogues=_ONLY_DIRECT,
        tile_n=(32, 64, 128, 256),
        tma=False,
        narrow_loads=True,
        cluster_side=1,
        promotes=False,
    )


def _floats(schedules: tuple[Schedule, ...]) -> dict[Format, TensorCore]:
    return {
        F16: TensorCore("HGMMA.64x*x16.F32", HOPPER_16, schedules),
        BF16: TensorCore("HGMMA.64x*x16.F32.BF16", HOPPER_16, schedules),
        TF32: TensorCore("HGMMA.64x*x8.F32.TF32", HOPPER_32, schedules),
    }


def _fp8(schedules: tuple[Schedule, ...]) -> dict[Format, TensorCore]:
    return dict.fromkeys(FP8, TensorCore("QGMMA.64x*x32.F32.{a}.{b}", HOPPER_8, schedules))


def _alone(k: int) -> TensorCore:
    """No mainloop of CUTLASS has the fragments of a longer f64 MMA, so a warp runs just that."""
    schedule = Schedule("instruction", "", (16,), _ONLY_DIRECT, (8,), tile_k=(k,), tma=False)
    schedules = (replace(schedule, cluster_side=1),)
    return TensorCore(f"DMMA.16x8x{k}", PLAIN[F64], schedules, MNK(16, 8, k))


_ONE_TILE = replace(
    PINGPONG,
    name="warpspecialized",
    mainloop="TmaWarpSpecialized",
    persistent=False,
    tiles_at_once=1,
)
_DENSE = (
    COOPERATIVE,
    PINGPONG,
    _ONE_TILE,
    Schedule("tma", "Tma", PINGPONG.tile_m, _ONLY_DIRECT),
    _cpasync("cpasync_cooperative", COOPERATIVE),
    _cpasync("cpasync_pingpong", PINGPONG),
    _cpasync("cpasync", _ONE_TILE),
)
_SPARSE = sparse(COOPERATIVE, PINGPONG, _ONE_TILE)
_BLOCKWISE = tuple(
    replace(each, mainloop=f"Blockwise{each.mainloop}", tile_k_bits=(1024, 2048))
    for each in (COOPERATIVE, PINGPONG)
)
# Only the TMA epilogues take a tree of operations.
_ROWWISE = [replace(each, epilogues=each.epilogues[:1]) for each in (COOPERATIVE, PINGPONG)]
# With the mainloop of `overlapped.cuh`, whose three sets of sums must fit in registers.
_OVERLAPPED = replace(
    _ROWWISE[0],
    name="overlapped",
    tile_m=(128,),
    tile_n=(32, 64, 96, 128),
    tile_k_bits=(1024,),
    streamk=False,
)
_DOUBLES = TensorCore("DMMA.16x8x4", PLAIN[F64], (MULTISTAGE,), MNK(16, 8, 4))
_CONV = Schedule(
    "warpspecialized", "ImplicitTmaWarpSpecializedSm90", (64, 128, 256), PINGPONG.epilogues[:1]
)

ARCHITECTURE = Architecture(
    capability=90,
    aliases=("hopper", "h100", "h200"),
    first_cuda=(12, 0),
    portable=False,
    shared_bytes=227 * 1024,
    sm_count=132,
    instruction=Instruction.WGMMA,
    has_tma=True,
    metadata=Metadata.SM90,
    cores={
        "dense": {
            **_floats(_DENSE),
            **_fp8(_DENSE),
            **dict.fromkeys(INT8, TensorCore("IGMMA.64x*x32.{a}.{b}*", PLAIN[S32], _DENSE)),
            F64: replace(_DOUBLES, others=(_alone(8), _alone(16))),
        },
        "sparse": {
            F16: TensorCore("HGMMA.SP.64x*x32.F32", HOPPER_16, _SPARSE),
            BF16: TensorCore("HGMMA.SP.64x*x32.F32.BF16", HOPPER_16, _SPARSE),
            TF32: TensorCore("HGMMA.SP.64x*x16.F32.TF32", HOPPER_32, _SPARSE),
            **dict.fromkeys(FP8, TensorCore("QGMMA.SP.64x*x64.F32.{a}.{b}", HOPPER_8, _SPARSE)),
            **dict.fromkeys(INT8, TensorCore("IGMMA.SP.64x*x64.{a}.{b}*", PLAIN[S32], _SPARSE)),
        },
        "blockwise": _fp8(_BLOCKWISE),
        "rowwise": _fp8((*_ROWWISE, _OVERLAPPED)),
        "fused": _floats(_DENSE),
        "conv": _floats((_CONV,)),
    },
    unsplit_widths=(),
    foreign_headers=("sm1??",),
    compile_seconds=20,
)
