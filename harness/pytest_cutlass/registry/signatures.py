"""What a `@candidate` of each operation may declare and name, besides what all may."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_cutlass.core.shapes import MNK, spell_extents
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.numerics.sparsity import group_size
from pytest_cutlass.numerics.storage import POISON
from pytest_cutlass.oracle.blockscaled_gemm import BlockScaledGemm
from pytest_cutlass.oracle.conv import CONVOLUTIONS
from pytest_cutlass.oracle.conv_geometry import GEOMETRY
from pytest_cutlass.oracle.fused_gemm import FusedGemm
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.product import Product
from pytest_cutlass.oracle.sparse_gemm import SparseGemm
from pytest_cutlass.oracle.transforms import Transform
from pytest_cutlass.oracle.voxel_conv import Outputs, VoxelConv
from pytest_cutlass.registry import values
from pytest_cutlass.registry.kernels import LEAST_PER_AXIS
from pytest_cutlass.registry.values import within
from pytest_cutlass.subjects.candidate import AnyCandidate
from pytest_cutlass.subjects.conv_candidate import ConvCandidate
from pytest_cutlass.subjects.fused import FusedCandidate
from pytest_cutlass.subjects.gemm_candidate import GemmCandidate
from pytest_cutlass.subjects.voxel_candidate import COORDS, DECLARABLE, VoxelCandidate

MAX_MULTIPLE = 512

_CHOICES: Mapping[str, Mapping[str, Any]] = {
    "scale_layout": {"plain": False, "swizzled": True},
    "scale_padding": {"poisoned": POISON, "zero": 0, "zeros": 0},
    "memory_format": {"contiguous_format": False, "channels_last": True, "channels_last_3d": True},
}
"""The default first."""
_MOST_VOXEL_TAPS = 9  # along an axis
_DECLARABLE = {"filter": 1, **LEAST_PER_AXIS}


@dataclass(frozen=True)
class Signature:
    make: Callable[..., AnyCandidate]
    """From the declaration's arguments, and by name the fields of `Candidate` but its `step`."""
    keys: tuple[str, ...] = ()
    """Of the declaration."""
    parameters: tuple[str, ...] = ()
    scales: tuple[str, ...] = ()
    """Parameters that the function must name."""


def _gemm(arguments: Mapping[str, Any], **fields: Any) -> AnyCandidate:
    kind, a = fields["operation"], fields["contract"].a
    step = _step(kind, arguments)
    whole = group_size(a) if kind.sparsity > 1 else a.scale_vector or 1
    return GemmCandidate(
        step=step._replace(k=math.lcm(step.k, whole)),
        swizzled=_chosen("scale_layout", arguments),
        scale_padding=_chosen("scale_padding", arguments),
        **fields,
    )


def _conv(arguments: Mapping[str, Any], **fields: Any) -> AnyCandidate:
    kind, declared = fields["operation"], {}
    for name, least in _DECLARABLE.items():
        if (value := arguments.get(name)) is not None:
            with within(name):
                text = spell_extents(tuple(value)) if isinstance(value, tuple | list) else value
                declared[name] = values.per_axis(least, kind.rank)(text)
    return ConvCandidate(
        step=_step(kind, arguments),
        channels_last=_chosen("memory_format", arguments),
        declared=declared,
        **fields,
    )


def _voxel(arguments: Mapping[str, Any], **fields: Any) -> AnyCandidate:
    named, offered = fields["parameters"], dict[str, tuple[Any, ...]]()
    if "coords" not in named:
        raise BadInput("the function must name `coords`, the voxels that the features belong to")
    if "out_coords" not in named:
        if "stride" in named or "stride" in arguments:
            raise BadInput("with a stride the output has voxels of its own, so name `out_coords`")
        offered["outputs"] = (Outputs.SAME,)
    usual = {"kernel_size": (3, 5, 7), "stride": (1, 2) if "stride" in named else 1}
    for name, default in usual.items():
        with within(name):
            given = arguments.get(name, default)
            listed = list(given) if isinstance(given, tuple | list | range) else given
            offered[name] = tuple(map(values.count(1, _MOST_VOXEL_TAPS), values.as_list(listed)))
    if len(set(offered["stride"])) > 1 and "stride" not in named:
        raise BadInput("it is declared for several strides, so name `stride`")
    with within("differentiable"):
        differentiable = values.flag(arguments.get("differentiable", False))
        contract = fields["contract"]
        if differentiable and any(it.bits <= 8 for it in (contract.a, contract.b, contract.d)):
            raise BadInput("torch has no gradients for 8-bit types")
    step = _step(fields["operation"], arguments)
    return VoxelCandidate(step=step, offered=offered, differentiable=differentiable, **fields)


def _fused(arguments: Mapping[str, Any], **fields: Any) -> AnyCandidate:
    with within("transform"):
        given = arguments.get("transform")
        names = values.as_list(list(given) if isinstance(given, tuple) else given)
        read = values.member("transform", Transform)
        transforms = tuple(dict.fromkeys(read(name or Transform.NONE) for name in names))
    if "transform" in fields["parameters"] and "transform" not in arguments:
        raise BadInput('it names `transform`, so list those that it has: transform=[None, "exp"]')
    if len(transforms) > 1 and "transform" not in fields["parameters"]:
        raise BadInput("it is declared for several transforms, so name `transform`")
    if fields["contract"].b.bits <= 8:
        raise BadInput("y must be of a floating-point type of 16 bits or more")
    step = _step(fields["operation"], arguments)
    return FusedCandidate(step=step, transforms=transforms, **fields)


def _chosen(key: str, arguments: Mapping[str, Any]) -> Any:
    return lookup(key, str(arguments.get(key, next(iter(_CHOICES[key])))), _CHOICES[key])


def _step(kind: type[Product], arguments: Mapping[str, Any]) -> MNK:
    multiples, names = arguments["multiple_of"] or {}, [it.lower() for it in kind.step_names()]
    with within("multiple_of"):
        if not isinstance(multiples, Mapping):
            raise BadInput(f'expected a dict such as {{"k": 8}}, and got {multiples!r}')
        table = {str(key): value for key, value in multiples.items()}
        steps = values.known_keys(table, dict.fromkeys(filter(None, names)))
        return MNK(*(values.count(1, MAX_MULTIPLE)(steps.get(name, 1)) for name in names))


SIGNATURES_OF: dict[type[Product], Signature] = {
    Gemm: Signature(_gemm),
    SparseGemm: Signature(_gemm),
    BlockScaledGemm: Signature(
        _gemm, ("scale_layout", "scale_padding"), scales=("scale_a", "scale_b")
    ),
    **dict.fromkeys(
        CONVOLUTIONS, Signature(_conv, ("memory_format", *_DECLARABLE), (*GEOMETRY, "shape"))
    ),
    FusedGemm: Signature(_fused, ("transform",), FusedGemm.settings),
    VoxelConv: Signature(_voxel, (*DECLARABLE, "differentiable"), (*COORDS, "stride")),
}
