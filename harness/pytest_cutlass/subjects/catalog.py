"""The built-in subjects of each operation. A new operation is added to `OPERATIONS`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from pytest_cutlass.launch.blockscaled_gemm import BlockScaledGemmKernel
from pytest_cutlass.launch.compressor import CompressorKernel
from pytest_cutlass.launch.conv import Conv2dKernel
from pytest_cutlass.launch.gemm import GemmKernel
from pytest_cutlass.launch.options import configure
from pytest_cutlass.launch.sparse_gemm import SparseGemmKernel
from pytest_cutlass.operations.compress import Compress
from pytest_cutlass.operations.gemm import Gemm
from pytest_cutlass.operations.problem import Problem
from pytest_cutlass.subjects.compressor import Compressor
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.protocol import Subject
from pytest_cutlass.subjects.torch_cpu import TorchGemm
from pytest_cutlass.terms import BadInput, Target

OPERATIONS: dict[type[Problem], tuple[Callable[..., Any], Callable[[Any], Subject]]] = {
    **{
        kind.problem_type: (partial(configure, kind), EmittedKernel)
        for kind in (GemmKernel, SparseGemmKernel, BlockScaledGemmKernel, Conv2dKernel)
    },
    Compress: (CompressorKernel.configure, Compressor),
}
"""What describes a kernel from a registry's keys, and what makes a subject of that."""
_ON_CPU: dict[type[Problem], type[TorchGemm]] = {Gemm: TorchGemm}


def kernel_keys(operation: type[Problem]) -> list[str]:
    return list(inspect.signature(OPERATIONS[operation][0]).parameters)


def make_subject(operation: type[Problem], arch: Target, **choices: Any) -> Subject:
    """Raises `BadInput`."""
    if arch is not Target.CPU or operation not in _ON_CPU:
        describe, subject = OPERATIONS[operation]
        return subject(describe(arch, **choices))
    make = _ON_CPU[operation].configure
    if extra := sorted(choices.keys() - inspect.signature(make).parameters.keys()):
        raise BadInput(f"torch's CPU product has no {extra[0]}; give `cpu` an entry of its own")
    return make(**choices)
