"""What a matrix product is timed beside."""

from functools import partial

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.executors.timing import Call
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.formats import BF16, F16, F32, FP8, S8, Format
from pytest_cutlass.subjects.peers import Recipe, nearest_types, random_tensor
from pytest_cutlass.subjects.subject import Subject
from pytest_cutlass.subjects.tensors import dtype


def gemm_peers(case: Case[Subject, Gemm], has_row_scales: bool = False) -> list[Recipe]:
    problem, contract = case.problem, case.subject.contract
    storage, (a_shape, b_shape, _) = case.subject.storage(problem, case.options), problem.shapes
    a_major, b_major = (each.strides[-1] == 1 for each in (storage.a, storage.b))

    def multiply(format: Format) -> Call:
        if format.bits > 8:
            a, b = random_tensor(format, a_shape, a_major), random_tensor(format, b_shape, b_major)
            if contract.d == F32 and format in (F16, BF16):
                return partial(torch.bmm, a, b, torch.float32)
            return partial(torch.bmm, a, b)
        a = random_tensor(format, a_shape).squeeze(0)
        b = random_tensor(format, b_shape, False).squeeze(0)
        if format == S8:
            return partial(torch._int_mm, a, b)
        d = dtype(contract.d if contract.d in (F32, F16) else BF16)
        s, t = map(torch.ones, [(problem.m, 1), (1, problem.n)] if has_row_scales else [(), ()])
        is_fast = not contract.accumulator.chain
        return partial(torch._scaled_mm, a, b, s, t, out_dtype=d, use_fast_accum=is_fast)

    # Which library applies row scales depends on torch's release.
    return [
        ("torch._scaled_mm" if has_row_scales and each in FP8 else "cuBLAS", each, multiply)
        for each in nearest_types(contract.a)
    ]
