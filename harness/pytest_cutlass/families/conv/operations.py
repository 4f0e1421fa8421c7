"""The records of the six convolutions."""

from functools import partial

from pytest_cutlass.checks.product import product_oracle
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.emit.configure import MmaKeys, configure
from pytest_cutlass.executors.timing import Call
from pytest_cutlass.families.conv.candidate import DECLARABLE, ConvCandidate
from pytest_cutlass.families.conv.extents import EXTENTS
from pytest_cutlass.families.conv.geometry import GEOMETRY, Conv
from pytest_cutlass.families.conv.kernel import ConvKind, conv_subject
from pytest_cutlass.families.conv.problem import CONVOLUTIONS
from pytest_cutlass.families.operation import Generator, Operation
from pytest_cutlass.numerics.formats import Format
from pytest_cutlass.subjects.candidate import Signature
from pytest_cutlass.subjects.mma import refuse, with_flags
from pytest_cutlass.subjects.peers import Recipe, nearest_types, random_tensor
from pytest_cutlass.subjects.subject import Subject


def _make(kind: ConvKind, keys: MmaKeys) -> Subject:
    mma = configure(kind, keys)
    refuse(mma, keys, "compressor", "split_k", "gather", "scatter", "runtime_cluster")
    return with_flags(conv_subject(kind.problem, mma), keys.flags)


def _peers(case: Case[Subject, Conv]) -> list[Recipe]:
    problem, contract = case.problem, case.subject.contract
    geometry = problem.stride, problem.padding, problem.dilation
    a = case.subject.storage(problem, case.options).a.permuted(problem.torch_order)

    def convolve(format: Format) -> Call:
        x, w, y = (random_tensor(format, shape).movedim(-1, 1) for shape in problem.tensors)
        if a.strides[1] != 1:
            x, w, y = x.contiguous(), w.contiguous(), y.contiguous()
        plain = False, [0] * problem.rank, 1  # not transposed, so no output padding; one group
        if (output := problem.roles[2]) == "y":
            return partial(torch.convolution, x, w, None, *geometry, *plain)
        wanted = [output == "x", output == "w", False]
        backward = torch.ops.aten.convolution_backward
        return partial(backward, y, x, w, None, *geometry, *plain, wanted)

    # torch convolves no 8-bit type.
    return [("cuDNN", each, convolve) for each in nearest_types(contract.a) if each.bits > 8]


def _operation(problem: type[Conv]) -> Operation:
    kind, name = ConvKind.of(problem), f"Conv{problem.rank}d {problem.direction}"
    return Operation(
        problem=problem,
        keys=MmaKeys,
        make=partial(_make, kind),
        oracle=product_oracle(_peers),
        signature=Signature(
            ConvCandidate.declared, ("memory_format", *DECLARABLE), (*GEOMETRY, "shape")
        ),
        checkers=(EXTENTS,),
        generators=(Generator((name,), kind, lambda mma, _: conv_subject(problem, mma)),),
    )


OPERATIONS = tuple(map(_operation, CONVOLUTIONS))
