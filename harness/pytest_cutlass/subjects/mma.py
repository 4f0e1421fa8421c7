"""One of CUTLASS's tensor-core kernels as a subject, and how features wrap one.

A feature is a function from an `MmaKernel` to another. It replaces the facts that it changes, such
as the id and the contract, and puts a `Wrapper` around the launcher, as it does in C++.
"""

import abc
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK, round_up, spell_extents
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.emit.configure import MmaKeys
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.emit.library import Choices
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.numerics.formats import Bytes
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.numerics.types import NARROW_FLOATS
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.subjects.compiled import REPEATABLE, CompiledKernel
from pytest_cutlass.subjects.subject import Capability

MAX_BLOCKS_AN_SM = 4
_MOST_GPCS = 8  # a cluster lies within one, so each may have SMs left over
Addresses = Mapping[str, int]
FLAGS = {
    "": (),
    "gdc": ("-DCUTLASS_ENABLE_GDC_FOR_SM90=1", "-DCUTLASS_ENABLE_GDC_FOR_SM100=1"),
    "trace": ("-DCUTLASS_DEBUG_TRACE_LEVEL=2",),
    "c++20": ("-std=c++20",),
    "extended_shapes": ("-DCUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED",),
}
"""Other ways in which projects compile CUTLASS, by their names in a registry."""


@dataclass(frozen=True, kw_only=True)
class MmaKernel(CompiledKernel):
    mma: Mma
    launcher: "Launcher"
    capabilities: Capability = (
        REPEATABLE | Capability.MULTIPLIES | Capability.PIPELINED | Capability.SIMULATED
    )

    @classmethod
    def of(
        cls, problem: type[Problem], mma: Mma, kernel: Kernel, launcher: "Launcher", step: MNK
    ) -> Self:
        """`step` is what each extent of the GEMM must be a multiple of."""
        accumulator = replace(mma.core.accumulator, chain=mma.promotion_interval)
        return cls(
            id=kernel.id,
            target=mma.target,
            families=problem.families,
            kernel=kernel,
            tiling=_tiling(mma, step),
            contract=replace(mma.contract, accumulator=accumulator),
            mma=mma,
            launcher=launcher,
            scheduling=("fallback_cluster",) if mma.runtime_cluster else (),
        )

    def extended(self, name: str, kernel: Kernel | None = None, **fields: Any) -> Self:
        """With a feature, whose name joins the id."""
        kernel = replace(kernel or self.kernel, id=f"{self.id}-{name}")
        return replace(self, id=kernel.id, kernel=kernel, **fields)

    @property
    def cluster_blocks(self) -> int:
        return math.prod(self.mma.cluster)

    def products(self, problem: Any) -> int:
        """In whole tiles and clusters."""
        (batch, rows, columns), length = problem.view, problem.reduction_length
        (m, n, k), (down, across) = self.tiling.tile, self.tiling.cluster
        outputs = batch * round_up(rows, m * down) * round_up(columns, n * across)
        return int(outputs * length.blocks(k) * k)

    def why_unsupported(self, problem: Any, options: Options) -> str:
        if options.fallback_cluster not in (None, *self.mma.fallback_clusters):
            valid = ", ".join(map(spell_extents, self.mma.fallback_clusters))
            return f"`fallback_cluster` must divide the cluster, in whole tiles (valid: {valid})"
        return self.launcher.why_unsupported(self, problem, options)

    def choices(self, options: Options) -> Choices:
        mma, choices = self.mma, Choices(options.max_active_clusters)
        if mma.streamk and self.executor.gpu and self.executor.stage is Stage.GPU:
            # Blocks that wait for each other must all be running.
            usable = self.sm_count - _MOST_GPCS * (self.cluster_blocks - 1)
            held = max(usable // self.cluster_blocks, 1)
            choices.max_active_clusters = min(options.max_active_clusters, held)
        if mma.runtime_cluster:
            choices.cluster = mma.cluster
            choices.fallback_cluster = options.fallback_cluster or mma.fallback_clusters[0]
        if mma.runtime_type:
            operands = mma.contract.a, mma.contract.b
            choices.a, choices.b = (NARROW_FLOATS.index(each.element) for each in operands)
        return choices

    def storage(self, problem: Any, options: Options) -> Storage:
        return self.launcher.storage(self, problem, options)

    def pack(self, problem: Any, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        return self.launcher.pack(self, self.storage(problem, options), inputs)

    def call(self, problem: Any, options: Options, addresses: Addresses) -> Any:
        return self.launcher.call(self, problem, options, addresses)

    def summation(self, problem: Any, options: Options) -> Summation | None:
        return self.launcher.summation(self, problem, options)


@dataclass(frozen=True)
class Launcher(abc.ABC):
    """How problems reach a kernel. Each method gets the subject with all of its features."""

    @abc.abstractmethod
    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage: ...

    @abc.abstractmethod
    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        """A ctypes structure."""

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        return storage.encode(inputs)

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if problem.beta and not subject.mma.generated.has_c:
            return "the kernel has no c, so beta must be 0"
        return ""

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> Summation | None:
        gpu = subject.executor.gpu
        return subject.mma.summation(gpu.capability) if gpu else None


@dataclass(frozen=True)
class Wrapper(Launcher):
    """Passes on whatever a feature does not change."""

    inner: Launcher

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        return self.inner.storage(subject, problem, options)

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        return self.inner.call(subject, problem, options, addresses)

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        return self.inner.pack(subject, storage, inputs)

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        return self.inner.why_unsupported(subject, problem, options)

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> Summation | None:
        return self.inner.summation(subject, problem, options)


def with_flags(subject: MmaKernel, name: str) -> MmaKernel:
    """Raises `BadInput`."""
    if not (name := pick(str(subject.mma), "flags", name, FLAGS)):
        return subject
    kernel = replace(subject.kernel, flags=FLAGS[name])
    return subject.extended(f"with_{name}".replace("+", "p"), kernel)


def refuse(mma: Mma, keys: MmaKeys, *names: str) -> None:
    """Raises `BadInput` if the keys ask for one of those features."""
    where = f"{mma} and streamk" if mma.streamk else str(mma)
    for name in names:
        value = getattr(keys, name)
        pick(where, name, value, [type(value)()])


def _tiling(mma: Mma, step: MNK) -> Tiling:
    architecture, schedule = mma.architecture, mma.schedule
    fitting = architecture.shared_bytes // mma.stage_bytes
    stages = mma.stages or max(fitting, 1)
    blocks = architecture.sm_count * min(max(fitting // stages, 1), MAX_BLOCKS_AN_SM)
    wave = blocks * schedule.tiles_at_once // schedule.sms
    (m, n, k), cluster = mma.tile, (mma.cluster[0] // schedule.sms, mma.cluster[1])
    if mma.transposed:
        m, n, cluster = n, m, cluster[::-1]
    return Tiling(MNK(m, n, k), step, cluster, stages, wave)
