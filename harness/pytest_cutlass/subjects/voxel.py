"""The backends of `ops.ConvolutionPlan` as subjects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Target
from pytest_cutlass.emit.targets import ARCHITECTURES, MODEL_CONFIRMED_ON, modelled_unit
from pytest_cutlass.emit.voxel import CHUNK, Call, VoxelKernel
from pytest_cutlass.emit.voxel_backends import IGEMMS, Backend, Request
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, TF32, Bytes, Format
from pytest_cutlass.numerics.summation import Narrowing, Summation
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.oracle.voxel_conv import VoxelConv
from pytest_cutlass.subjects.candidate import Function
from pytest_cutlass.subjects.compiled import CompiledKernel
from pytest_cutlass.subjects.protocol import LaunchError, Subject
from pytest_cutlass.subjects.voxel_candidate import (
    COORDS,
    VoxelCandidate,
    differentiate,
    pack_coords,
    views,
)

if TYPE_CHECKING:
    from torch import Tensor

    from pytest_cutlass.ops import ConvolutionPlan

_ANY_CHANNELS = MNK(1, 1, 1)

_last_plan: "ConvolutionPlan | None" = None


def configure(arch: Target, a: Format, backend: str | None = None) -> Subject:
    """Raises `BadInput` with the nearest choice that works."""
    pick(VoxelConv.operation, "arch", arch, (*ARCHITECTURES, Target.CPU))
    where = f"{VoxelConv.operation} on {arch}"
    if arch is Target.CPU:
        pick(where, "backend", backend, [Backend.GATHER_SCATTER])
        pick(where, "features", a, (F32, F64, F16, BF16))
        return VoxelCandidate(
            operation=VoxelConv,
            function=Function(Path(__file__), __name__, gather_scatter.__name__),
            parameters=("features", "weights", *COORDS, "stride"),
            device="cpu",
            names_accumulator=False,
            contract=Contract(a, a, a, a, PLAIN[F64 if a == F64 else F32]),
            step=_ANY_CHANNELS,
            deterministic=True,
            capturable=False,
            offered={},
            differentiable=True,
        )
    pick(where, "features", a, [TF32])
    kernel = VoxelKernel(arch)
    backends = [each for each in Backend if not Request(kernel, 3, 1).limit(each)]
    return VoxelBackend(kernel, backend=Backend(pick(where, "backend", backend, backends)))


def gather_scatter(
    coords: "Tensor", features: "Tensor", weights: "Tensor", out_coords: "Tensor", stride: int
) -> "Tensor":
    plan = _plan(coords, out_coords, weights.shape[-1], stride, Backend.GATHER_SCATTER)
    return plan.execute(features, weights)


@dataclass(frozen=True)
class VoxelBackend(CompiledKernel[VoxelKernel]):
    """All backends of a target share one library, which also builds their grids."""

    backend: Backend = Backend.AUTO

    contract = Contract(TF32, TF32, F32, F32, PLAIN[F32])
    differentiable = True

    @property
    def id(self) -> str:
        return f"{self.kernel.id}-{self.contract.id}-{self.backend}"

    @property
    def instruction(self) -> str:
        return IGEMMS[self.backend].instruction if self.backend in IGEMMS else ""

    @property
    def tiling(self) -> Tiling:
        if self.backend in IGEMMS:
            return replace(self.kernel.tiling, offered=IGEMMS[self.backend].offered)
        return replace(self.kernel.tiling, step=_ANY_CHANNELS)

    def call(self, problem: Problem, options: Options, addresses: Mapping[str, int]) -> Call:
        assert isinstance(problem, VoxelConv)
        call = self.kernel.call(problem, options, addresses)
        call.job = IGEMMS[self.backend].job
        return call

    def refusal(self, problem: Problem, options: Options) -> str:
        return super().refusal(problem, options) if self.backend in IGEMMS else ""

    def workspace_bytes(self, problem: Problem, options: Options) -> int:
        return 0

    def storage(self, problem: VoxelConv, options: Options) -> Storage:
        return problem.storage(self.contract, self.tiling.step, options)

    def pack(self, problem: VoxelConv, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        storage = self.storage(problem, options)
        operands = {"a": storage.a.encode(inputs.a.values), "b": storage.b.encode(inputs.b.values)}
        return operands | pack_coords(problem)

    def summation(self, problem: VoxelConv, options: Options) -> Summation | None:
        assert self.gpu is not None
        unit = modelled_unit(self.gpu.capability, TF32)
        if unit is None or self.backend not in IGEMMS:
            return None
        confirmed = self.gpu.capability == MODEL_CONFIRMED_ON
        return Summation(unit, CHUNK, narrowing=Narrowing.TRUNCATED, confirmed=confirmed)

    def launch(self, problem: Any, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        """The topology is built anew, except in a graph, which cannot wait for its size."""
        import torch

        global _last_plan
        given = views(problem, self.storage(problem, options), tensors)
        try:
            if _last_plan is None or not torch.cuda.is_current_stream_capturing():
                _last_plan = self._plan(problem, given)
            _last_plan._forward(given["a"], given["b"], given["d"])
        except (ValueError, RuntimeError) as error:
            raise LaunchError(f"accepted, then raised: {error}") from None

    def bind(
        self, problem: Any, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> Callable[[], object]:
        given = views(problem, self.storage(problem, options), tensors)
        return partial(self._plan(problem, given).execute, given["a"], given["b"])

    def gradients(
        self,
        problem: VoxelConv,
        options: Options,
        tensors: "Mapping[str, Tensor]",
        upstream: "Tensor",
    ) -> "tuple[Tensor, ...]":
        given = views(problem, self.storage(problem, options), tensors)
        return differentiate(self._plan(problem, given).execute, given["a"], given["b"], upstream)

    def _plan(self, problem: VoxelConv, given: "Mapping[str, Tensor]") -> "ConvolutionPlan":
        from pytest_cutlass.ops.voxel.kernels import using

        source, target = (given[name] for name in COORDS)
        with using(self.kernel, self.binary):
            return _plan(source, target, problem.kernel_size, problem.stride, self.backend)


def _plan(
    source: "Tensor", target: "Tensor", kernel_size: int, stride: int, backend: Backend
) -> "ConvolutionPlan":
    from pytest_cutlass.ops import ConvolutionPlan, VoxelGrid

    return ConvolutionPlan(
        VoxelGrid(source), kernel_size, stride, VoxelGrid(target), backend=backend
    )
