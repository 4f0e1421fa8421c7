"""A compiled kernel as a subject, through the entry points of `kernels/abi/entry.cuh`."""

import abc
import contextlib
import ctypes
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensors
from pytest_cutlass.core.spelling import dotted
from pytest_cutlass.emit import library
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.executors.cuda.executor import Cuda
from pytest_cutlass.executors.executor import Executor, LaunchError
from pytest_cutlass.numerics.sparsity import SparseLayout
from pytest_cutlass.subjects.subject import Capability, Subject

REPEATABLE = Capability.DETERMINISTIC | Capability.CAPTURABLE
_PRODUCTS_A_MOVE = 32
_USUAL = Options()


@dataclass(frozen=True, kw_only=True)
class CompiledKernel(Subject):
    kernel: Kernel
    executor: Executor = Cuda()
    capabilities: Capability = REPEATABLE | Capability.MULTIPLIES
    sparse_layout: SparseLayout | None = None
    """That of the compressed operand, if there is one."""

    @property
    def sm_count(self) -> int:
        return (self.executor.gpu or self.kernel.architecture).sm_count

    @property
    def cluster_blocks(self) -> int:
        return 1

    def products(self, problem: Any) -> int:
        """What a simulated launch costs: an element that a thread moves is like 32 products."""
        return _PRODUCTS_A_MOVE * sum(map(math.prod, problem.shapes))

    @abc.abstractmethod
    def call(
        self, problem: Any, options: Options, addresses: Mapping[str, int]
    ) -> ctypes.Structure:
        """The launcher's `Call`. A buffer without an address is null."""

    def choices(self, options: Options) -> library.Choices:
        return library.Choices()

    def skip_reason(self) -> str:
        if not (gpu := self.executor.gpu):
            return ""
        architecture, built_with = self.kernel.architecture, self.binary.cuda[:2]
        # Machine code needs a driver of its major version; PTX one as new as its compiler.
        needed = built_with if architecture.needs_ptx(gpu.capability) else (built_with[0], 0)
        if gpu.cuda < needed:
            return (
                f"the driver supports CUDA {dotted(gpu.cuda)},"
                f" and {self.target} code from this nvcc needs {dotted(needed)}"
            )
        if library.traits(self.binary).shared_bytes > gpu.shared_bytes:
            return f"needs more than the {gpu.shared_bytes:,} bytes of shared memory here"
        return ""

    def refusal(self, problem: Any, options: Options) -> str:
        return self.query(self.call(problem, options, {}), options).message

    def workspace_bytes(self, problem: Any, options: Options) -> int:
        return int(self.query(self.call(problem, options, {}), options).workspace_bytes)

    def launch(self, problem: Any, options: Options, tensors: Tensors) -> None:
        self.run(self.call(problem, options, addresses_of(tensors)), tensors, options)

    def run(self, call: ctypes.Structure, tensors: Tensors, options: Options = _USUAL) -> None:
        with self.context(tensors, options) as context:
            context.stream = self.executor.stream
            answer = library.run(self.binary, call, context)
        if answer.message:
            raise LaunchError(f"accepted, then failed to launch: {answer.message}")

    def query(self, call: ctypes.Structure, options: Options = _USUAL) -> library.Answer:
        with self.context({}, options) as context:
            return library.query(self.binary, call, context)

    @contextlib.contextmanager
    def context(self, tensors: Tensors, options: Options) -> Iterator[library.Context]:
        """Wrap each call of the host code. Raises `DeviceFault` or `Skipped`."""
        workspace = addresses_of(tensors).get("workspace")
        with self.executor.runtime(self.binary, tensors) as runtime:
            yield library.Context(workspace, None, self.sm_count, runtime, self.choices(options))


def addresses_of(tensors: Tensors) -> dict[str, int]:
    return {name: tensor.data_ptr() for name, tensor in tensors.items()}
