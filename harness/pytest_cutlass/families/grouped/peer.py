"""What a grouped product is timed beside."""

from functools import partial

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.executors.timing import Call
from pytest_cutlass.families.grouped.problem import GroupedGemm
from pytest_cutlass.numerics.formats import BF16, E4M3, Format
from pytest_cutlass.subjects.peers import Recipe, random_tensor
from pytest_cutlass.subjects.subject import Subject


def grouped_peers(case: Case[Subject, GroupedGemm]) -> list[Recipe]:
    """torch's own kernels take bf16, or e4m3 with row scales, on Hopper and later."""
    problem = case.problem
    a_shape, b_shape, _ = problem.shapes

    def grouped(format: Format) -> Call:
        a, b = random_tensor(format, a_shape[1:]), random_tensor(format, b_shape, False)
        offsets = torch.tensor(problem.sizes).cumsum(0, dtype=torch.int32)
        if format == BF16:
            return partial(torch._grouped_mm, a, b, offsets)
        scales = torch.ones(problem.m), torch.ones(problem.bias_shape)
        return partial(torch._scaled_grouped_mm, a, b, *scales, offsets, out_dtype=torch.bfloat16)

    def one_by_one(format: Format) -> Call:
        a, b = random_tensor(format, a_shape[1:]), random_tensor(format, b_shape, False)
        return lambda: [*map(torch.mm, torch.split(a, [*problem.sizes]), b)]

    recipes: list[Recipe] = [
        ("torch._scaled_grouped_mm", E4M3, grouped),
        ("torch._grouped_mm", BF16, grouped),
        ("cuBLAS", BF16, one_by_one),
    ]
    return recipes[case.subject.contract.a.bits > 8 :]
