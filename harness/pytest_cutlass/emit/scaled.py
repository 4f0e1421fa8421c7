"""What GEMM kernels with scales share. Mirrors `scaled.cuh`."""

import abc
import ctypes
from collections.abc import Mapping
from functools import cache

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.gemm import GemmKernel
from pytest_cutlass.emit.kernel import Launcher
from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.product import Layout, Storage


class ScaledKernel(GemmKernel):
    @classmethod
    def layouts(cls, target: Target, a: Format) -> tuple[str, ...]:
        return "tnt", "tnn"

    @abc.abstractmethod
    def scale_layout(self, tensor: str, format: Format, shape: tuple[int, ...]) -> Layout:
        """Of the scales of a, b or d, as [L, lines, blocks]."""

    @property
    def launcher(self) -> Launcher:
        template, files, queries = super().launcher
        return Launcher(
            f"Scaled<pytest_cutlass::{template}>",
            (*files, "launchers/blockscaled/scaled.cuh"),
            (*queries, "reference"),
        )

    def why_unsupported(self, problem: Gemm, options: Options) -> str:
        if options.period and (self.d.scale or options.period % self.contract.a.scale_lines):
            return "a huge problem cannot have a block-scaled d, or a scale for over 128 rows"
        return super().why_unsupported(problem, options)

    def storage(self, problem: Gemm, options: Options) -> Storage:
        """The padding of the scales is zero, since the tensor cores multiply by it."""
        storage = super().storage(problem, options)
        return storage.with_scales(problem, self.contract, self.scale_layout, padding=0)

    def call(
        self, problem: Gemm, options: Options, addresses: Mapping[str, int]
    ) -> ctypes.Structure:
        gemm = super().call(problem, options, addresses)
        return scaled_call(type(gemm))(gemm, *map(addresses.get, ("scale_d", "norm")))


@cache
def scaled_call(gemm: type[ctypes.Structure]) -> type[ctypes.Structure]:
    class ScaledCall(ctypes.Structure):
        mirrors = f"ScaledCall<{vars(gemm)['mirrors']}>"
        _fields_ = (("base", gemm), ("scale_d", ctypes.c_void_p), ("norm", ctypes.c_void_p))

    return ScaledCall
