"""A compiled CUTLASS kernel as a subject."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.spelling import dotted
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit import library
from pytest_cutlass.emit.kernel import AnyKernel
from pytest_cutlass.executors.cuda.device import Gpu
from pytest_cutlass.executors.cuda.streams import current_stream
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.subjects.protocol import LaunchError
from pytest_cutlass.toolchain.binary import Binary

if TYPE_CHECKING:
    from torch import Tensor

KernelT = TypeVar("KernelT", bound=AnyKernel, covariant=True)


@dataclass(frozen=True)
class CompiledKernel(Generic[KernelT]):
    """All of a subject but `pack`, which depends on the operation."""

    kernel: KernelT
    built: Binary | None = None
    """Set once the kernel is compiled, after collection."""
    gpu: Gpu | None = None
    """Set for the `gpu` stage. The `host` stage answers for the target's largest GPU."""

    device = "cuda"
    deterministic = capturable = True

    @property
    def id(self) -> str:
        return self.kernel.id

    @property
    def target(self) -> Target:
        return self.kernel.target

    @property
    def families(self) -> tuple[Family, ...]:
        return self.kernel.families

    @property
    def tiling(self) -> Tiling:
        return self.kernel.tiling

    @property
    def instruction(self) -> str:
        """A glob of the MMA that its SASS must hold; empty if it need have none."""
        return ""

    @property
    def binary(self) -> Binary:
        assert self.built is not None
        return self.built

    @property
    def sm_count(self) -> int:
        return (self.gpu or self.kernel.architecture).sm_count

    def skip_reason(self) -> str:
        assert self.gpu is not None
        architecture, built_with = self.kernel.architecture, self.binary.cuda[:2]
        # Machine code needs a driver of its major version; PTX one as new as its compiler.
        needed = built_with if architecture.needs_ptx(self.gpu.capability) else (built_with[0], 0)
        if self.gpu.cuda < needed:
            return (
                f"the driver supports CUDA {dotted(self.gpu.cuda)},"
                f" and {self.target} code from this nvcc needs {dotted(needed)}"
            )
        if library.traits(self.binary).shared_bytes > self.gpu.shared_bytes:
            return f"needs more than the {self.gpu.shared_bytes:,} bytes of shared memory here"
        return ""

    def why_unsupported(self, problem: Problem, options: Options) -> str:
        """Why it cannot even be asked; empty if it can."""
        return self.kernel.why_unsupported(problem, options)

    def refusal(self, problem: Problem, options: Options) -> str:
        return self._query(problem, options).message

    def workspace_bytes(self, problem: Problem, options: Options) -> int:
        return int(self._query(problem, options).workspace_bytes)

    def launch(self, problem: Problem, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        context = library.Context(addresses.get("workspace"), current_stream(), self.sm_count)
        answer = library.run(self.binary, self.call(problem, options, addresses), context)
        if answer.message:
            raise LaunchError(f"accepted, then failed to launch: {answer.message}")

    def bind(
        self, problem: Problem, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> Callable[[], object]:
        return partial(self.launch, problem, options, tensors)

    def call(
        self, problem: Problem, options: Options, addresses: Mapping[str, int]
    ) -> ctypes.Structure:
        # Blocks that wait for each other must all be running.
        options = replace(options, sm_count=min(options.sm_count, self.sm_count))
        return self.kernel.call(problem, options, addresses)

    def _query(self, problem: Problem, options: Options) -> library.Answer:
        context = library.Context(sm_count=self.sm_count)
        return library.query(self.binary, self.call(problem, options, {}), context)


AnyCompiled = CompiledKernel[AnyKernel]
