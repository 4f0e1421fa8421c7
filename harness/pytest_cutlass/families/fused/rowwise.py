"""fp8 with an f32 scale for each row of a and each column of b, which no sum need see."""

from dataclasses import replace
from typing import Any

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import Family
from pytest_cutlass.emit.configure import MmaKeys, configure
from pytest_cutlass.families.blockscaled.scales import with_float_scales
from pytest_cutlass.families.gemm.kernel import gemm_subject, with_features
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Scaling
from pytest_cutlass.ops.rowwise_kernel import OVERLAPPED, ROWWISE, rowwise_kernel
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.mma import MmaKernel, Wrapper, refuse

_WHOLE_LINES = MNK(1, 1, 2**31)  # one scale for each, however long


class RowwiseGemm(Gemm):
    operation = ROWWISE.operation
    families = (Family.FUSED,)

    @property
    def why_invalid(self) -> str:
        return "" if self.k else "a row of no elements has no scale"


def configure_rowwise(keys: MmaKeys) -> MmaKernel:
    """Raises `BadInput` with the nearest choice that works."""
    mma = configure(ROWWISE, keys)
    if mma.schedule.name == OVERLAPPED:
        refuse(mma, keys, "fast_accum")
    subject = with_features(gemm_subject(RowwiseGemm, mma, rowwise_kernel(mma)), keys)
    subject = with_float_scales(subject, _WHOLE_LINES, Scaling.AT_THE_END)
    return replace(subject, launcher=_Vectors(subject.launcher))


class _Vectors(Wrapper):
    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        storage = self.inner.storage(subject, problem, options)
        return storage.with_scales(problem, subject.contract, lambda _, *it: Strided.row_major(*it))
