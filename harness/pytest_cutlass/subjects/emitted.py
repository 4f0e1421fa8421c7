"""A kernel from CUTLASS's emitter as a subject."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_cutlass.launch import library
from pytest_cutlass.launch.kernel import AnyKernel
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.operations.problem import Inputs, Problem, Storage, Tiling
from pytest_cutlass.records import Options
from pytest_cutlass.runtime.device import Gpu
from pytest_cutlass.runtime.streams import current_stream
from pytest_cutlass.spelling import dotted
from pytest_cutlass.subjects.protocol import LaunchError
from pytest_cutlass.terms import Family, Target
from pytest_cutlass.toolchain.binary import Binary

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class EmittedKernel:
    kernel: AnyKernel
    built: Binary | None = None
    """Set once the kernel is compiled, after collection."""
    gpu: Gpu | None = None
    """Set for the `gpu` stage. The `host` stage answers for the target's largest GPU."""

    device = "cuda"
    deterministic = True  # Stream-K's default reduction is too
    capturable = True

    @property
    def id(self) -> str:
        return self.kernel.id

    @property
    def target(self) -> Target:
        return self.kernel.target

    @property
    def families(self) -> tuple[Family, ...]:
        family = self.kernel.problem_type.family
        return (family, Family.STREAMK) if self.kernel.streamk else (family,)

    @property
    def contract(self) -> Contract:
        return self.kernel.contract

    @property
    def tiling(self) -> Tiling:
        return self.kernel.tiling

    @property
    def binary(self) -> Binary:
        assert self.built is not None
        return self.built

    def obstacle(self) -> str:
        assert self.gpu is not None
        architecture, built_with = self.kernel.architecture, self.binary.cuda[:2]
        # Machine code needs a driver of its major version; PTX one as new as its compiler.
        from_ptx = self.gpu.capability // 10 != architecture.capability // 10
        needed = built_with if from_ptx else (built_with[0], 0)
        if self.gpu.cuda < needed:
            return (
                f"the driver supports CUDA {dotted(self.gpu.cuda)},"
                f" and {self.target} code from this nvcc needs {dotted(needed)}"
            )
        if library.traits(self.binary).shared_bytes > self.gpu.shared_bytes:
            return f"needs more than the {self.gpu.shared_bytes:,} bytes of shared memory here"
        return ""

    def refusal(self, problem: Problem, options: Options) -> str:
        return self._query(problem, options).error

    def storage(self, problem: Problem, options: Options) -> Storage:
        return self.kernel.storage(problem, options)

    def summation(self, problem: Problem, options: Options) -> Summation | None:
        assert self.gpu is not None
        # Stream-K needs a workspace exactly when it splits K, which changes the order.
        is_split = self.kernel.streamk and self.workspace_bytes(problem, options)
        return None if is_split else self.kernel.summation(self.gpu.capability)

    def workspace_bytes(self, problem: Problem, options: Options) -> int:
        return int(self._query(problem, options).workspace_bytes)

    def pack(self, problem: Problem, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        return self.kernel.pack(self.storage(problem, options), inputs)

    def launch(self, problem: Problem, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
        context = library.Context(addresses.get("workspace"), current_stream(), self._sm_count)
        answer = library.run(self.binary, self.kernel.call(problem, options, addresses), context)
        if answer.error:
            raise LaunchError(f"accepted, then failed to launch: {answer.error}")

    @property
    def _sm_count(self) -> int:
        return (self.gpu or self.kernel.architecture).sm_count

    def _query(self, problem: Problem, options: Options) -> library.Answer:
        context = library.Context(sm_count=self._sm_count)
        return library.query(self.binary, self.kernel.call(problem, options, {}), context)
