"""What a subject is timed beside: NVIDIA's library for the same problem, through torch.

Where torch lacks the operation or the types, the nearest that it has stands in, under its own name.
A peer has its own random data, and computes the plain product.
"""

import contextlib
import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.executors.cuda.timing import Call
from pytest_cutlass.numerics.formats import BF16, E4M3, F16, F32, F64, FP8, S8, TF32, Format
from pytest_cutlass.oracle.blockscaled_gemm import RowwiseGemm
from pytest_cutlass.oracle.compress import Compress
from pytest_cutlass.oracle.conv_geometry import Conv
from pytest_cutlass.oracle.gemm import Gemm
from pytest_cutlass.oracle.voxel_conv import VoxelConv
from pytest_cutlass.subjects.compressor import Compressor
from pytest_cutlass.subjects.protocol import AnyCase, Multiplier
from pytest_cutlass.subjects.tensors import dtype

Recipe = tuple[str, Format, Callable[[Format], Call]]
"""A library, its operands' type, and what prepares its call."""

_VERSIONS: dict[str, Callable[[], object]] = {
    # The name finds the copy that torch has loaded.
    "cuBLAS": lambda: ctypes.CDLL(
        f"libcublasLt.so.{str(torch.version.cuda).partition('.')[0]}"
    ).cublasLtGetVersion(),
    "cuDNN": torch.backends.cudnn.version,
    "cuSPARSELt": torch.backends.cusparselt.version,
}


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    place: Callable[[], Call]
    """Makes new data, and gives the call on it."""


def peer_of(case: AnyCase) -> Peer:
    (recipes,) = (each for kind, each in _RECIPES.items() if isinstance(case.problem, kind))
    *wanted, last = recipes(case)
    for recipe in wanted:
        with contextlib.suppress(RuntimeError, ValueError):
            return _make(case.subject.device, *recipe)
    return _make(case.subject.device, *last)


def _make(device: str, library: str, format: Format, prepare: Callable[[Format], Call]) -> Peer:
    def place() -> Call:
        with torch.device(device):
            return partial(_with_precision, "tf32" if format == TF32 else "ieee", prepare(format))

    place()()
    version = f"torch {torch.__version__}"
    if library in _VERSIONS:
        version = f"{library} {_VERSIONS[library]()}, {version}"
    elif library == "torch":
        version += f" on {torch.get_num_threads()} threads"
    return Peer(f"{library} {format}", version, place)


def _with_precision(precision: str, call: Call) -> None:
    """Only for this call, since a candidate in the same process may have chosen its own."""
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = matmul.fp32_precision, conv.fp32_precision
    matmul.fp32_precision = conv.fp32_precision = precision
    try:
        call()
    finally:
        matmul.fp32_precision, conv.fp32_precision = before


def _random(format: Format, shape: tuple[int, ...], row_major: bool = True) -> Tensor:
    if not row_major:
        return _random(format, (*shape[:-2], shape[-1], shape[-2])).mT
    return (torch.randn(shape) * (40 if format.is_integer else 1)).to(dtype(format))


def _pruned(format: Format, shape: tuple[int, ...]) -> Tensor:
    """cuSPARSELt takes one matrix, so batches lie end to end."""
    a = _random(format, shape).flatten(0, -2)
    a.view(torch.uint8).view(-1, 2, 2 * a.element_size())[:, 0] = 0
    return a


def _gemm(case: Case[Multiplier, Gemm]) -> list[Recipe]:
    problem, contract = case.problem, case.subject.contract
    storage, (a_shape, b_shape, _) = case.subject.storage(problem, case.options), problem.shapes
    a_major, b_major = (each.strides[-1] == 1 for each in (storage.a, storage.b))

    is_rowwise = isinstance(problem, RowwiseGemm)

    def dense(format: Format) -> Call:
        if format.bits > 8:
            a, b = _random(format, a_shape, a_major), _random(format, b_shape, b_major)
            widens = contract.d == F32 and format in (F16, BF16)
            return partial(torch.bmm, a, b, *[torch.float32] * widens)
        a, b = _random(format, a_shape).squeeze(0), _random(format, b_shape, False).squeeze(0)
        if format == S8:
            return partial(torch._int_mm, a, b)
        d = dtype(contract.d if contract.d in (F32, F16) else BF16)
        s, t = map(torch.ones, [(problem.m, 1), (1, problem.n)] if is_rowwise else [(), ()])
        is_fast = not contract.accumulator.chain
        return partial(torch._scaled_mm, a, b, s, t, out_dtype=d, use_fast_accum=is_fast)

    def sparse(format: Format) -> Call:
        b = _random(format, b_shape[1:], b_major and format.bits > 8)
        d = torch.bfloat16 if format in FP8 else None
        return partial(
            torch._cslt_sparse_mm, torch._cslt_compress(_pruned(format, a_shape)), b, out_dtype=d
        )

    if case.subject.device == "cpu":
        return [("torch", F64 if contract.a == F64 else F32, dense)]
    nearest = _nearest(contract.a)
    recipes: list[Recipe] = [("cuSPARSELt", each, sparse) for each in nearest if each.bits <= 16]
    is_sparse = problem.sparsity > 1 and contract.a.bits <= 16
    # Which library applies row scales depends on torch's release.
    libraries = {True: "torch._scaled_mm", False: "cuBLAS"}
    return recipes * is_sparse + [
        (libraries[is_rowwise and it in FP8], it, dense) for it in nearest
    ]


def _conv(case: Case[Multiplier, Conv]) -> list[Recipe]:
    problem, contract = case.problem, case.subject.contract
    geometry = problem.stride, problem.padding, problem.dilation
    a = case.subject.storage(problem, case.options).a.permuted(problem.torch_order)

    def convolve(format: Format) -> Call:
        x, w, y = (_random(format, shape).movedim(-1, 1) for shape in problem.tensors)
        if a.strides[1] != 1:
            x, w, y = x.contiguous(), w.contiguous(), y.contiguous()
        plain = False, [0] * problem.rank, 1  # not transposed, so no output padding; one group
        if (output := problem.roles[2]) == "y":
            return partial(torch.convolution, x, w, None, *geometry, *plain)
        wanted = [output == "x", output == "w", False]
        backward = torch.ops.aten.convolution_backward
        return partial(backward, y, x, w, None, *geometry, *plain, wanted)

    if case.subject.device == "cpu":
        return [("torch", F64 if contract.a == F64 else F32, convolve)]
    # torch convolves no 8-bit type.
    return [("cuDNN", each, convolve) for each in _nearest(contract.a) if each.bits > 8]


def _voxel(case: Case[Multiplier, VoxelConv]) -> list[Recipe]:
    """torch has no such convolution. A dense product with as many flops and outputs stands in."""
    (rows, columns), format = case.problem.shapes.d, case.subject.contract.a
    depth = round_up(ceil_div(case.problem.flops, 2 * max(rows * columns, 1)), 16)

    def multiply(format: Format) -> Call:
        return partial(torch.mm, _random(format, (rows, depth)), _random(format, (depth, columns)))

    if case.subject.device == "cpu":
        return [("torch", F64 if format == F64 else F32, multiply)]
    return [("cuBLAS", each, multiply) for each in _nearest(format) if each.bits > 8]


def _compress(case: Case[Compressor, Compress]) -> list[Recipe]:
    (shape,), own = case.problem.shapes, case.subject.kernel.layout.format

    def compress(format: Format) -> Call:
        return partial(torch._cslt_compress, _pruned(format, shape))

    def copy(format: Format) -> Call:
        return _random(S8, (*shape[:2], shape[2] * format.bits // 8)).clone

    return [*[("cuSPARSELt", own, compress)] * (own.bits in (8, 16)), ("a copy of", own, copy)]


def _nearest(format: Format) -> list[Format]:
    """torch has bf16 for every shape."""
    own = [format.element] * (format.bits >= 8)
    return list(dict.fromkeys([*own, *[E4M3] * (format.bits <= 8), BF16]))


_RECIPES: dict[type, Callable[[Any], list[Recipe]]] = {
    Gemm: _gemm,
    Conv: _conv,
    VoxelConv: _voxel,
    Compress: _compress,
}
