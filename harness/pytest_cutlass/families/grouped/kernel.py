"""CUTLASS's grouped kernels."""

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.families.gemm.keys import ScaleKeys
from pytest_cutlass.families.operation import Generator
from pytest_cutlass.subjects.mma import MmaKernel

GENERATORS: tuple[Generator, ...] = ()


class GroupedKeys(ScaleKeys, frozen=True):
    pass


def configure_grouped(keys: GroupedKeys) -> MmaKernel:
    raise BadInput("grouped_gemm has only candidates")
