"""The built-in subjects of each operation. A new operation is added to `OPERATIONS`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit.blockscaled_gemm import (
    BlockScaledGemmKernel,
    SparseBlockScaledGemmKernel,
)
from pytest_cutlass.emit.blockwise_gemm import BlockwiseGemmKernel
from pytest_cutlass.emit.compressor import CompressorKernel
from pytest_cutlass.emit.conv import CONV_KERNELS
from pytest_cutlass.emit.gemm import GemmKernel
from pytest_cutlass.emit.mma import AnyMma
from pytest_cutlass.emit.options import configure
from pytest_cutlass.emit.rowwise_gemm import RowwiseGemmKernel
from pytest_cutlass.emit.sparse_gemm import SparseGemmKernel
from pytest_cutlass.oracle.compress import Compress
from pytest_cutlass.oracle.fused_gemm import FusedGemm
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.oracle.voxel_conv import VoxelConv
from pytest_cutlass.subjects import fused, voxel
from pytest_cutlass.subjects.compressor import Compressor
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.emulated import EmulatedKernel
from pytest_cutlass.subjects.protocol import Subject
from pytest_cutlass.subjects.torch_cpu import TorchGemm


def _emitted(kind: type[AnyMma], arch: Target, **choices: Any) -> Subject:
    return EmittedKernel(configure(kind, arch, **choices))


def _block_scaled(
    kind: type[BlockScaledGemmKernel], arch: Target, emulated: bool = False, **choices: Any
) -> Subject:
    if arch is Target.SM90 and not emulated:
        raise BadInput(
            'sm90 has no block-scaled MMA; use sm100, emulated = true, or "blockwise_gemm"'
        )
    return (EmulatedKernel.configure if emulated else _emitted)(kind, arch, **choices)


def _blockwise(arch: Target, scale_block: MNK | None = None, **choices: Any) -> Subject:
    return EmittedKernel(BlockwiseGemmKernel.configure(arch, scale_block, **choices))


def _compressor(arch: Target, **choices: Any) -> Subject:
    return Compressor(CompressorKernel.configure(arch, **choices))


def _keys(function: Callable[..., Any], *more: str) -> tuple[str, ...]:
    return *(name for name in inspect.signature(function).parameters if name != "kind"), *more


OPERATIONS: dict[type[Problem], tuple[Callable[..., Subject], tuple[str, ...]]] = {
    **{
        kind.problem_type: (partial(_emitted, kind), _keys(configure))
        for kind in (GemmKernel, SparseGemmKernel, RowwiseGemmKernel, *CONV_KERNELS)
    },
    **{
        kind.problem_type: (partial(_block_scaled, kind), _keys(configure, "emulated"))
        for kind in (BlockScaledGemmKernel, SparseBlockScaledGemmKernel)
    },
    BlockwiseGemmKernel.problem_type: (_blockwise, _keys(configure, "scale_block")),
    FusedGemm: (fused.configure, _keys(fused.configure)),
    VoxelConv: (voxel.configure, _keys(voxel.configure)),
    Compress: (_compressor, _keys(CompressorKernel.configure)),
}
"""What makes a subject from a registry's keys, and those keys."""
_ON_CPU: dict[type[Problem], type[TorchGemm]] = {Gemm: TorchGemm}


def kernel_keys(operation: type[Problem]) -> tuple[str, ...]:
    return OPERATIONS[operation][1]


def make_subject(operation: type[Problem], arch: Target, **choices: Any) -> Subject:
    """Raises `BadInput`."""
    if arch is not Target.CPU or operation not in _ON_CPU:
        return OPERATIONS[operation][0](arch, **choices)
    make = _ON_CPU[operation].configure
    if extra := sorted(choices.keys() - set(_keys(make))):
        raise BadInput(f"torch's CPU product has no {extra[0]}; give `cpu` an entry of its own")
    return make(**choices)
