"""What a matrix product is timed beside."""

from collections.abc import Iterator
from functools import partial

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.executors.timing import Call
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BF16, E4M3, F16, F32, FP8, S8, U4, WHOLE, Format
from pytest_cutlass.subjects.peers import Recipe, nearest_types, random_tensor
from pytest_cutlass.subjects.subject import Subject
from pytest_cutlass.subjects.tensors import dtype

_BLOCK = 128  # of the only blockwise scales that torch has, and of its 4-bit weights' groups
_INNER_K_TILES = 8


def gemm_peers(case: Case[Subject, Gemm]) -> list[Recipe]:
    problem, contract = case.problem, case.subject.contract
    storage, (a_shape, b_shape, _) = case.subject.storage(problem, case.options), problem.shapes
    a_major, b_major = (each.strides[-1] == 1 for each in (storage.a, storage.b))

    def multiply(format: Format) -> Call:
        if format in FP8:
            return _scaled(problem, contract, format, torch.ones(()), torch.ones(()))
        if format == S8:
            return partial(torch._int_mm, *_k_major(problem, format))
        a, b = random_tensor(format, a_shape, a_major), random_tensor(format, b_shape, b_major)
        if contract.d == F32 and format in (F16, BF16):
            return partial(torch.bmm, a, b, torch.float32)
        return partial(torch.bmm, a, b)

    wide = contract.widened(contract.a) or contract.a
    plain: list[Recipe] = [("cuBLAS", each, multiply) for each in nearest_types(wide)]
    return [*_of_its_kind(problem, contract, wide.element), *plain]


def _of_its_kind(problem: Gemm, contract: Contract, wide: Format) -> Iterator[Recipe]:
    """Which library is behind each of these depends on torch's release."""
    (m, n, k), a, b = (problem.m, problem.n, problem.k), contract.a, contract.b

    def by_lines(format: Format) -> Call:
        return _scaled(problem, contract, format, torch.ones(m, 1), torch.ones(1, n))

    def by_blocks(format: Format) -> Call:
        scale_a, scale_b = torch.ones(k // _BLOCK, m).T, torch.ones(n // _BLOCK, k // _BLOCK).T
        return _scaled(problem, contract, format, scale_a, scale_b)

    def with_4_bit_weights(format: Format) -> Call:
        codes = torch.randint(256, (n, k // 2), dtype=torch.uint8)
        weights = torch._convert_weight_to_int4pack(codes, _INNER_K_TILES)
        x, scales = random_tensor(BF16, (m, k)), random_tensor(BF16, (k // _BLOCK, n, 2))
        return partial(torch._weight_int4pack_mm, x, weights, _BLOCK, scales)

    def with_bias(format: Format) -> Call:
        operands = random_tensor(format, (n,)), *_k_major(problem, format)
        if contract.activation is Activation.NONE:
            return partial(torch.addmm, *operands)
        return partial(torch._addmm_activation, *operands, use_gelu=contract.activation.rounds)

    if problem.batch > 1 or a.is_block_scaled:
        return
    if b.bits == 4 and contract.widened(b):
        yield "torch._weight_int4pack_mm", U4, with_4_bit_weights
    elif wide in FP8 and any(it.scale and it.scale_lines != WHOLE for it in (a, b)):
        is_blockwise = WHOLE not in (a.scale_vector, b.scale_vector) and a.scale and b.scale
        for format in dict.fromkeys((wide, E4M3)):
            yield "torch._scaled_mm", format, by_blocks if is_blockwise else by_lines
    elif wide.bits > 8 and contract.bias:
        yield "cuBLAS with a bias", wide, with_bias


def _k_major(problem: Gemm, format: Format) -> tuple[Tensor, Tensor]:
    a_shape, b_shape, _ = problem.shapes
    a, b = random_tensor(format, a_shape), random_tensor(format, b_shape, False)
    return a.squeeze(0), b.squeeze(0)


def _scaled(problem: Gemm, contract: Contract, format: Format, *scales: Tensor) -> Call:
    d = contract.d if contract.d in (F32, F16) else BF16
    is_fast = not contract.accumulator.chain
    bias = random_tensor(d, (problem.n,)) if contract.bias and d != F32 else None
    (a, b), (s, t) = _k_major(problem, format), scales
    return partial(torch._scaled_mm, a, b, s, t, bias, out_dtype=dtype(d), use_fast_accum=is_fast)
