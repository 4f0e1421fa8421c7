"""The record of `voxel_conv`."""

from functools import partial

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.shapes import ceil_div, round_up
from pytest_cutlass.executors.timing import Call
from pytest_cutlass.families.operation import Operation
from pytest_cutlass.families.voxel.backends import VoxelKeys, configure_backend
from pytest_cutlass.families.voxel.candidate import COORDS, DECLARABLE, VoxelCandidate
from pytest_cutlass.families.voxel.gradients import GRADIENTS
from pytest_cutlass.families.voxel.problem import VoxelConv
from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.subjects.candidate import Signature
from pytest_cutlass.subjects.peers import Recipe, nearest_types, random_tensor
from pytest_cutlass.subjects.subject import Subject


def _peers(case: Case[Subject, VoxelConv]) -> list[Recipe]:
    """torch has no such convolution. A dense product with as many flops and outputs stands in."""
    (rows, columns), format = case.problem.shapes.d, case.subject.contract.a
    length = round_up(ceil_div(case.problem.flops, 2 * max(rows * columns, 1)), 16)

    def multiply(format: Format) -> Call:
        a, b = random_tensor(format, (rows, length)), random_tensor(format, (length, columns))
        return partial(torch.mm, a, b)

    return [("cuBLAS", each, multiply) for each in nearest_types(format) if each.bits > 8]


VOXEL_CONV = Operation(
    problem=VoxelConv,
    keys=VoxelKeys,
    make=configure_backend,
    oracle=product_oracle(_peers),
    signature=Signature(
        VoxelCandidate.declared, (*DECLARABLE, "differentiable"), (*COORDS, "stride")
    ),
    checkers=(GRADIENTS,),
)
OPERATIONS = (VOXEL_CONV,)
