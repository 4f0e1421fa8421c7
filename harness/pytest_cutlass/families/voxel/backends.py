"""The backends of `ops.ConvolutionPlan` as subjects."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_cutlass import ops
from pytest_cutlass.arch import ARCHITECTURES, MODEL_CONFIRMED_ON, modelled_unit
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensor, Tensors, torch
from pytest_cutlass.core.shapes import MNK, round_up
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Stage, Target
from pytest_cutlass.emit.configure import Keys
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.executors.executor import LaunchError, Skipped
from pytest_cutlass.families.voxel import candidate
from pytest_cutlass.families.voxel.candidate import COORDS, VoxelCandidate, views
from pytest_cutlass.families.voxel.problem import VoxelConv
from pytest_cutlass.families.voxel.tables import leaves_of
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, TF32, Bytes
from pytest_cutlass.numerics.summation import Narrowing, Summation
from pytest_cutlass.ops.voxel import abi
from pytest_cutlass.ops.voxel.abi import TILE_ROWS, voxel_kernel
from pytest_cutlass.ops.voxel.backends import IGEMMS, Backend, Request
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.subjects.candidate import Declared
from pytest_cutlass.subjects.compiled import REPEATABLE, CompiledKernel
from pytest_cutlass.subjects.function import Function
from pytest_cutlass.subjects.subject import Capability, Subject

if TYPE_CHECKING:
    from pytest_cutlass.families.voxel.simulated import Simulated

_ANY_CHANNELS = MNK(1, 1, 1)
_TILE = MNK(TILE_ROWS, 128, 32)
_LEAF_ROWS = 128  # of pred_gather_igemm's tile
_STEP_BITS = 1024  # of a row, in a step through shared memory
_MNEMONICS = {TF32: "8.F32.TF32", F16: "16.F32", BF16: "16.F32.BF16"}
"""How that of each type's MMA ends, in the order of `abi.TYPES`."""


class VoxelKeys(Keys, frozen=True):
    backend: str | None = None


def configure_backend(keys: VoxelKeys) -> Subject:
    """Raises `BadInput` with the nearest choice that works."""
    arch, a = pick(VoxelConv.operation, "arch", keys.arch, (*ARCHITECTURES, Target.CPU)), keys.a
    where = f"{VoxelConv.operation} on {arch}"
    if arch is Target.CPU:
        pick(where, "backend", keys.backend, [Backend.GATHER_SCATTER])
        pick(where, "features", a, (F32, F64, F16, BF16))
        declared = Declared(
            operation=VoxelConv,
            function=Function(Path(__file__), __name__, gather_scatter.__name__),
            parameters=("features", "weights", *COORDS, "stride"),
            executor=Cpu(),
            contract=Contract(a, a, a, a, PLAIN[F64 if a == F64 else F32]),
            capabilities=Capability.DETERMINISTIC | Capability.DIFFERENTIABLE,
        )
        return VoxelCandidate.of(declared, _ANY_CHANNELS)
    pick(where, "features", a, _MNEMONICS)
    backends = [each for each in Backend if not Request(arch, 3, 1).limit(each)]
    backend, kernel = Backend(pick(where, "backend", keys.backend, backends)), voxel_kernel(arch)
    tiling = Tiling(_TILE, _ANY_CHANNELS, (1, 1), stages=5, wave=kernel.architecture.sm_count)
    capabilities = REPEATABLE | Capability.MULTIPLIES | Capability.DIFFERENTIABLE
    if igemm := IGEMMS.get(backend):
        kernel = replace(kernel, instruction=igemm.instruction + _MNEMONICS[a])
        tiling = replace(tiling, offered=igemm.offered)
        capabilities |= Capability.SIMULATED
    output = F32 if a == TF32 else a
    contract = Contract(a, a, output, output, PLAIN[F32])
    return VoxelBackend(
        id=f"{kernel.id}-{contract.id}-{backend}",
        target=arch,
        families=VoxelConv.families,
        capabilities=capabilities,
        kernel=kernel,
        tiling=tiling,
        contract=contract,
        backend=backend,
    )


def gather_scatter(
    coords: Tensor, features: Tensor, weights: Tensor, out_coords: Tensor, stride: int
) -> Tensor:
    plan = _plan(coords, out_coords, weights.shape[-1], stride, Backend.GATHER_SCATTER)
    return plan.execute(features, weights)


@dataclass(frozen=True, kw_only=True)
class VoxelBackend(CompiledKernel):
    """All backends of a target share one library, which also builds their grids."""

    backend: Backend
    last: "dict[object, ops.ConvolutionPlan]" = field(
        default_factory=dict, init=False, compare=False
    )
    """The plan of its latest launch, under all that it was built from."""

    def call(self, problem: VoxelConv, options: Options, addresses: Mapping[str, int]) -> abi.Call:
        """Without addresses: enough to ask whether a product accepts the problem."""
        topology = abi.Topology(kernel_size=problem.kernel_size, stride=problem.stride)
        kind = [*_MNEMONICS].index(self.contract.a)
        operands = abi.Operands(None, None, None, problem.in_channels, problem.out_channels, kind)
        return abi.Call(self._job, topology, operands=operands)

    def products(self, problem: VoxelConv) -> int:
        """In pred_gather_igemm, each leaf of the target has tiles of its own."""
        counts = [len(target := problem.geometry.target)]
        if self.backend is Backend.PRED_GATHER_IGEMM:
            counts = np.bincount(leaves_of(target)[1]).tolist()
        rows = sum(round_up(count, _LEAF_ROWS) for count in counts)
        channels = (round_up(n, _TILE.k) for n in (problem.in_channels, problem.out_channels))
        return rows * math.prod(channels) * problem.kernel_size**3

    def refusal(self, problem: Problem, options: Options) -> str:
        return super().refusal(problem, options) if self.backend in IGEMMS else ""

    def workspace_bytes(self, problem: Problem, options: Options) -> int:
        return 0

    def storage(self, problem: VoxelConv, options: Options) -> Storage:
        return problem.storage(self.contract, self.tiling.step, options)

    def pack(self, problem: VoxelConv, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        storage = self.storage(problem, options)
        operands = {"a": storage.a.encode(inputs.a.values), "b": storage.b.encode(inputs.b.values)}
        return operands | candidate.pack_coords(problem)

    def summation(self, problem: VoxelConv, options: Options) -> Summation | None:
        """mma_igemm takes the channels of a step in an order of its own."""
        gpu, a = self.executor.gpu, self.contract.a
        in_order = self.backend in (Backend.WGMMA_IGEMM, Backend.PRED_GATHER_IGEMM)
        if not (gpu and in_order and (unit := modelled_unit(gpu.capability, a))):
            return None
        confirmed = gpu.capability == MODEL_CONFIRMED_ON
        return Summation(
            unit, _STEP_BITS // a.bits, narrowing=Narrowing.TRUNCATED, confirmed=confirmed
        )

    def launch(self, problem: Any, options: Options, tensors: Tensors) -> None:
        """A new plan waits for the GPU, so launches share one until their buffers or stream change.

        A graph cannot wait, and takes the last.
        """
        given = views(problem, self.storage(problem, options), tensors)
        if self.executor.stage is Stage.SIM:
            self._simulated(problem).convolve(self._job, given["a"], given["b"], given["d"])
            return
        try:
            origin = problem, self.executor.stream, *(given[name].data_ptr() for name in COORDS)
            is_captured = self.last and torch.cuda.is_current_stream_capturing()
            if origin not in self.last and not is_captured:
                self.last.clear()
                self.last[origin] = self._plan(problem, given)
            (plan,) = self.last.values()
            plan._forward(given["a"], given["b"], given["d"])
        except (ValueError, RuntimeError) as error:
            raise LaunchError(f"accepted, then raised: {error}") from None

    def bind(self, problem: Any, options: Options, tensors: Tensors) -> Callable[[], object]:
        given = views(problem, self.storage(problem, options), tensors)
        return partial(self._plan(problem, given).execute, given["a"], given["b"])

    def relaunch(self, problem: Any, options: Options, tensors: Tensors) -> Callable[[], object]:
        if self.executor.stage is Stage.SIM:
            return partial(self.launch, problem, options, tensors)
        given = views(problem, self.storage(problem, options), tensors)
        again = partial(self._plan(problem, given)._forward, given["a"], given["b"], given["d"])
        again()  # before any graph captures it
        return again

    def gradients(
        self, problem: VoxelConv, options: Options, tensors: Tensors, upstream: Tensor
    ) -> tuple[Tensor, ...]:
        given = views(problem, self.storage(problem, options), tensors)
        if self.executor.stage is Stage.SIM:
            forth = self._simulated(problem)
            of_features = forth.transposed().convolve(self._job, upstream, given["b"])
            return of_features, forth.weight_gradient(given["a"], given["b"], upstream)
        convolve = self._plan(problem, given).execute
        return candidate.differentiate(convolve, given["a"], given["b"], upstream)

    @property
    def _job(self) -> abi.Job:
        return IGEMMS[self.backend].job

    def _simulated(self, problem: VoxelConv) -> "Simulated":
        from pytest_cutlass.families.voxel.simulated import Simulated

        if problem.is_empty or not len(problem.geometry.inputs):  # a stride may reach no output
            raise Skipped("left to the GPU: torch computes an empty convolution")

        def run(call: abi.Call, buffers: Tensors) -> None:
            size = self.query(call).workspace_bytes
            self.run(call, {**buffers, "workspace": torch.full([size], 0xFF, dtype=torch.uint8)})

        return Simulated.of(problem, run)

    def _plan(self, problem: VoxelConv, given: Tensors) -> "ops.ConvolutionPlan":
        from pytest_cutlass.ops.voxel.kernels import using

        source, target = (given[name] for name in COORDS)
        with using(self.kernel, self.binary):
            return _plan(source, target, problem.kernel_size, problem.stride, self.backend)


def _plan(
    source: Tensor, target: Tensor, kernel_size: int, stride: int, backend: Backend
) -> "ops.ConvolutionPlan":
    inputs = ops.VoxelGrid(source)
    outputs = inputs if source.equal(target) else ops.VoxelGrid(target)  # as users give it
    return ops.ConvolutionPlan(inputs, kernel_size, stride, outputs, backend=backend)
