"""CUTLASS's grouped kernels, each as a feature of the plain kernel that it resembles."""

import copy
import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.structures import fields
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.configure import MmaKeys, configure
from pytest_cutlass.emit.emitter import cutlass
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.families.blockscaled import blockwise
from pytest_cutlass.families.blockscaled.by_scales import blockwise_by_scales
from pytest_cutlass.families.blockscaled.kernel import DENSE_KIND, configure_block_scaled, generator
from pytest_cutlass.families.blockscaled.scales import scaled_call
from pytest_cutlass.families.gemm.kernel import DENSE, dense_kernel, gemm_subject, with_features
from pytest_cutlass.families.gemm.keys import SCALE_KEYS, ScaleKeys
from pytest_cutlass.families.gemm.pointer_arrays import PLAIN_SHAPE, twin
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.sweep import scheduling_sweep
from pytest_cutlass.families.grouped.problem import GroupedGemm
from pytest_cutlass.families.grouped.scales import Stacked
from pytest_cutlass.families.operation import Generator
from pytest_cutlass.numerics.formats import F32
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.mma import Addresses, MmaKernel, Wrapper
from pytest_cutlass.subjects.search_space import Sweep
from pytest_cutlass.subjects.subject import Subject

_OPERATION = GroupedGemm.operation


class GroupedKeys(ScaleKeys, frozen=True):
    device_shapes: bool = False
    """The host is not told the groups' shapes, as in a mixture of experts."""


class GroupedCall(ctypes.Structure):
    _fields_ = (
        ("base", scaled_call(GemmCall)),
        *fields(void_p="offsets"),
        ("host_shapes", ctypes.POINTER(ctypes.c_int)),
    )


class GroupedKernel(MmaKernel):
    def products(self, problem: Any) -> int:
        """Each group has whole tiles and clusters of its own."""
        plain = super().products
        return sum(plain(Gemm(rows, problem.n, problem.k)) for rows in problem.sizes)


def configure_grouped(keys: GroupedKeys) -> MmaKernel:
    """Raises `BadInput` with the nearest choice that works."""
    usual = GroupedKeys(keys.arch, keys.a)
    for name in SCALE_KEYS:
        if name not in ("scale_a", "scale_b") and getattr(keys, name) != getattr(usual, name):
            raise BadInput(f"CUTLASS's grouped kernels are emitted without `{name}`; leave it out")
    if keys.scale_a or keys.scale_b:
        subject = blockwise_by_scales(keys)
    elif keys.a.scale:
        subject = configure_block_scaled(replace(DENSE_KIND, operation=_OPERATION), keys)
    else:
        subject = _dense(configure(replace(DENSE, operation=_OPERATION), keys), keys)
    subject = _grouped(subject, keys.device_shapes)
    return subject.extended("device_shapes") if keys.device_shapes else subject


def _dense(mma: Mma, keys: MmaKeys | None = None) -> MmaKernel:
    return with_features(gemm_subject(GroupedGemm, mma, dense_kernel(mma)), keys)


def _grouped(plain: MmaKernel, device_shapes: bool = False) -> MmaKernel:
    """A pointer to a layout stands for one for each group."""
    name = plain.id.replace(plain.mma.operation, _OPERATION, 1)
    plain = replace(plain, mma=replace(plain.mma, operation=_OPERATION))
    swaps = [
        (PLAIN_SHAPE, "cutlass::gemm::GroupProblemShape<cute::Shape<int,int,int>>"),
        (r"layout::\w+Major(?=, \w)", r"\g<0>*"),
    ]
    if plain.contract.a.scale == F32:
        swaps.append((r"_LayoutSF[AB](?=>)", r"\g<0>*"))
        if plain.mma.architecture.instruction is Instruction.WGMMA:  # no scale goes through TMA
            plain = replace(plain, tiling=_dense(plain.mma).tiling)
    # sm100's too have a grid of one wave, where the plain ones leave that to launch control.
    clusters = ("max_active_clusters",) if plain.cluster_blocks > 1 else ()
    return replace(
        GroupedKernel(**vars(plain)),
        id=name,
        families=GroupedGemm.families,
        kernel=replace(twin(plain, "Grouped", swaps), id=name),
        launcher=_Groups(plain.launcher, device_shapes),
        scheduling=(*dict.fromkeys((*plain.scheduling, *clusters)),),
    )


@dataclass(frozen=True)
class _Groups(Wrapper):
    device_shapes: bool

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if self.device_shapes and problem != problem.in_steps(step := subject.tiling.step):
            steps = f"{step.m}, {step.n} and {step.k}"
            return f"with `device_shapes` nothing can refuse it: M, N and K go in steps of {steps}"
        return self.inner.why_unsupported(subject, problem, options)

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        whole = self.inner.storage(subject, problem, options)
        scales = dict(whole.scales)

        @cache
        def lay_out(name: str, rows: int) -> Any:
            group = Gemm(rows, problem.n, problem.k)
            return self.inner.storage(subject, group, options).scales[name]

        for name, format in ("scale_a", subject.contract.a), ("scale_d", subject.contract.d):
            if layout := scales.get(name):
                scales[name] = Stacked(
                    layout.format,
                    (1, problem.m, layout.shape[2]),
                    spans=problem.spans,
                    lines=format.scale_lines,
                    lay_out=partial(lay_out, name),
                )
        return replace(whole, scales=scales)

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        gemm = self.inner.call(subject, problem, options, addresses)
        scaled = scaled_call(GemmCall)(gemm) if isinstance(gemm, GemmCall) else gemm
        extents = [each for rows in problem.sizes for each in (rows, problem.n, problem.k)]
        shapes = None if self.device_shapes else (ctypes.c_int * len(extents))(*extents)
        return GroupedCall(scaled, addresses.get("offsets"), shapes)


def sweep(subject: Subject, operation: type[Any]) -> Sweep:
    """A plain kernel's edges, with each batch as a group that follows a short and an empty one."""

    def in_groups(m: int, n: int, k: int, batch: int = 1) -> Any:
        return operation((subject.tiling.step.m, 0, m) * batch, n, k)

    return scheduling_sweep(subject, in_groups)  # type: ignore[arg-type]


def _ungrouped(operation: Any) -> Any:
    """The generator lists sm100's kernels with Stream-K too, which they ignore."""
    plain, names = copy.copy(operation), cutlass()
    plain.gemm_kind = names.GemmKind[operation.gemm_kind.name.removeprefix("Grouped")]
    mainloop, epilogue = (
        each.name.removeprefix("PtrArray")
        for each in (operation.kernel_schedule, operation.epilogue_schedule)
    )
    if operation.arch == 120 and not mainloop.endswith("Sm120"):  # the types choose the MMA
        is_fp4 = operation.A.element.name == operation.B.element.name == "e2m1"
        mainloop = f"{'Mxf4' if is_fp4 else 'Mxf8f6f4'}{mainloop}Sm120"
    plain.kernel_schedule = names.KernelScheduleType[mainloop]
    plain.epilogue_schedule = names.EpilogueScheduleType[epilogue.removesuffix("Pingpong")]
    plain.tile_scheduler = names.TileSchedulerType.Default
    return plain


def _generators() -> Iterator[Generator]:
    dense = Generator(("Universal3x",), DENSE, lambda mma, _: _dense(mma))
    for plain in dense, blockwise.GENERATOR, generator("BlockScaledUniversal3x", DENSE_KIND):
        yield Generator(
            tuple(f"Grouped{name}" for name in plain.names),
            replace(plain.kind, operation=_OPERATION),
            partial(_generated, plain),
            _ungrouped,
        )


def _generated(plain: Generator, mma: Mma, operation: Any) -> MmaKernel:
    return _grouped(plain.make(mma, _ungrouped(operation)))


GENERATORS = (*_generators(),)
