"""Blackwell's block-scaled GEMM kernels, dense and sparse."""

from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.emit.configure import MmaKeys, MmaKind, configure
from pytest_cutlass.emit.emitter import cutlass, data_type, gemm_3x
from pytest_cutlass.emit.kernel import swapped
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.blockscaled.problem import BlockScaledGemm, SparseBlockScaledGemm
from pytest_cutlass.families.blockscaled.scales import with_scales
from pytest_cutlass.families.gemm.kernel import dense_kernel, gemm_subject, with_features
from pytest_cutlass.families.operation import Generator
from pytest_cutlass.families.sparse.kernel import SparseKind, sparse_subject
from pytest_cutlass.numerics.formats import BF16, F16, NVFP4, Bytes, Format, Values
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.numerics.sparsity import SPARSITY
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.subjects.mma import MmaKernel, refuse

DENSE_KIND = MmaKind(BlockScaledGemm.operation, "blockscaled")
SPARSE_KIND = SparseKind(SparseBlockScaledGemm.operation, "sparse_blockscaled", sparsity=SPARSITY)


def configure_block_scaled(kind: MmaKind, keys: MmaKeys) -> MmaKernel:
    """Raises `BadInput` with the nearest choice that works."""
    mma = configure(kind, keys)
    a, b, c, d = mma.contract.a, mma.contract.b, mma.contract.c, mma.contract.d
    into = f"{mma} and a {d} output"
    if d.bits < 8 or d.scale:
        pick(into, "epilogue", mma.epilogue, ["tma"])
    is_tcgen05 = mma.architecture.instruction is Instruction.TCGEN05
    if d.scale and (d.bits == 4 or mma.sparsity > 1 or not is_tcgen05):
        pick(into, "layout", mma.layout, [mma.layout[:2] + "t"])
    if mma.sparsity > 1:
        refuse(mma, keys, "compressor")
        if a.is_paired:  # beside another type, FP4 is not sparse in pairs
            pick(str(mma), "b", b, [a])
            pick(str(mma), "mma", keys.mma, [kind.core(mma.architecture, a, b).name])
        if d.scale:  # otherwise CUTLASS's epilogue tile is narrower than a block of d
            pick(str(mma), "d", d, [NVFP4])
            pick(into, "c", c, [F16, BF16])
    return block_scaled_subject(mma, keys)


def generator(name: str, kind: MmaKind) -> Generator:
    return Generator((name,), kind, lambda mma, _: block_scaled_subject(mma))


def block_scaled_subject(mma: Mma, keys: MmaKeys | None = None) -> MmaKernel:
    if mma.sparsity > 1:
        plain, define = sparse_subject(SparseBlockScaledGemm, mma), _define_sparse
    else:
        plain, define = gemm_subject(BlockScaledGemm, mma, dense_kernel(mma)), _define
    subject = with_features(plain, keys)
    kernel, contract = replace(subject.kernel, define=partial(define, mma)), subject.contract
    a, b, d = (_in_dense_elements(x, mma.sparsity) for x in (contract.a, contract.b, contract.d))
    contract, step = replace(contract, a=a, b=b, d=d), MNK(d.scale_lines, d.scale_vector or 1, 1)
    return with_scales(replace(subject, kernel=kernel), contract, step, partial(_lay_out, d))


def _in_dense_elements(format: Format, sparsity: int) -> Format:
    if format.scale_lines > 1:
        return replace(format, scale_lines=format.scale_lines * sparsity)
    return replace(format, scale_vector=format.scale_vector * sparsity)


def _lay_out(d: Format, name: str, format: Format, shape: Shape) -> Interleaved:
    if name == "d" and d.scale_lines > 1:
        return _ByColumns(format, (shape[0], shape[2], shape[1]))
    return Interleaved(format, shape)


class _ByColumns(Interleaved):
    """For a d whose blocks run down its columns. `shape` is that of the scales' transpose."""

    def encode(self, values: NDArray[Any] | None = None, gaps: int = POISON) -> Bytes:
        return super().encode(None if values is None else values.mT, gaps)

    def decode(self, memory: Bytes) -> Values:
        return super().decode(memory).mT


def _define(mma: Mma) -> tuple[str, str]:
    scale, d, names = mma.contract.a.scale, mma.contract.d, cutlass()
    assert scale is not None
    d_scale = data_type(d.scale) if d.scale else names.DataType.void
    return gemm_3x(
        mma,
        "BlockScaledUniversal3x",
        "BlockScaledTensorOp",
        ScaleFactorA=data_type(scale),
        ScaleFactorB=data_type(scale),
        ScaleFactorD={
            "tensor": names.TensorDescription(d_scale, names.LayoutType.RowMajor),
            "vector_size": d.scale_vector * mma.sparsity,
        },
    )


def _define_sparse(mma: Mma) -> tuple[str, str]:
    """4.2.0's emitter has no sparse block-scaled class: emit a dense kernel, and swap its tags."""
    schedule = mma.schedule
    automatic = replace(schedule, mainloop="ScheduleAuto", epilogues=(("tma", "ScheduleAuto"),))
    name, text = _define(replace(mma, schedule=automatic))
    tags = {
        "OpClassBlockScaledTensorOp": "OpClassBlockScaledSparseTensorOp",
        "collective::KernelScheduleAuto": schedule.mainloop,
        "collective::EpilogueScheduleAuto": dict(schedule.epilogues)[mma.epilogue],
    }
    if mma.architecture.instruction is Instruction.TCGEN05 and not mma.stages:
        tags[r"StageCountAutoCarveout<.*>"] = f"StageCountAutoCarveoutEpi<{name}_epilogue>"
    return name, swapped(text, tags.items())
