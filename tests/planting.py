"""Faults to plant: in a CPU subject, and in a copy of the CUTLASS headers."""

import ctypes
import shutil
import time
from dataclasses import dataclass, replace

import torch

from pytest_cutlass import candidate
from pytest_cutlass.core.declaration import DECLARED
from pytest_cutlass.core.terms import Target
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.executor import LaunchError
from pytest_cutlass.families.gemm.keys import ScaleKeys
from pytest_cutlass.families.gemm.torch_cpu import TorchGemm
from pytest_cutlass.subjects.function import Function
from pytest_cutlass.subjects.subject import Capability
from pytest_cutlass.toolchain.cutlass import INCLUDES, find_cutlass
from pytest_cutlass.toolchain.unit import KERNELS

CRASHES, HANGS, WRONG, NO_LAUNCH, REFUSES = 11, 12, 13, 14, 15


@dataclass(frozen=True)
class FaultyByM(TorchGemm):
    """Right, except at the values of M above."""

    def refusal(self, problem, options):
        return "no thanks" if problem.m == REFUSES else ""

    def launch(self, problem, options, tensors):
        super().launch(problem, options, tensors)
        if problem.m == CRASHES:
            print("last words")
            ctypes.string_at(0)
        if problem.m == HANGS:
            time.sleep(8)
        if problem.m == WRONG:
            tensors["d"].view(torch.float32)[problem.n + 2] += 1
        if problem.m == NO_LAUNCH:
            raise LaunchError("out of resources")


@dataclass(frozen=True)
class Given(Function):
    """A candidate's function that no module has."""

    function: object

    def load(self):
        return self.function


def edited_cutlass(folder, header=None, old=None, new=None):
    """A copy of the installed headers, with `new` in place of the first `old`.

    A .cuh header is one of ours. Their copies come first on the include path.
    """
    for include in INCLUDES:
        shutil.copytree(find_cutlass().root / include, folder / include)
    if header and header.endswith(".cuh"):
        others = shutil.ignore_patterns("__*")
        shutil.copytree(KERNELS, folder / "include", ignore=others, dirs_exist_ok=True)
    if header:
        edit(folder / "include" / header, old, new)
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def declared(function, operation, **arguments):
    """Under `@candidate`, for a caller that checks it by itself. pytest is not to look for it."""
    function = candidate(operation, **arguments)(function)
    DECLARED.pop()
    return function


def on_cpu(kind, a, d=None, layout=None, **fields):
    """torch's product, or a subclass of it with those fields."""
    return replace(kind.configure(ScaleKeys(Target.CPU, a, d=d, layout=layout)), **fields)


def without_a_binary(kind, subject, **fields):
    """A compiled subject as a subclass that does its work on the CPU."""
    capabilities = subject.capabilities & ~Capability.CAPTURABLE
    changes = {"executor": Cpu(), "capabilities": capabilities, "kernel": None}
    return kind(**vars(subject) | changes | fields)
