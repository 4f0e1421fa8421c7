"""What a sparse product and a compressor are timed beside."""

from functools import partial

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.executors.timing import Call
from pytest_cutlass.families.gemm.peer import gemm_peers
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.sparse.compress import Compress
from pytest_cutlass.numerics.formats import FP8, S8, Format
from pytest_cutlass.subjects.peers import Recipe, nearest_types, random_tensor
from pytest_cutlass.subjects.subject import Subject


def sparse_peers(case: Case[Subject, Gemm]) -> list[Recipe]:
    (a_shape, b_shape, _), a = case.problem.shapes, case.subject.contract.a
    b_major = case.subject.storage(case.problem, case.options).b.strides[-1] == 1

    def multiply(format: Format) -> Call:
        b = random_tensor(format, b_shape[1:], b_major and format.bits > 8)
        packed, d = torch._cslt_compress(_pruned(format, a_shape)), torch.bfloat16
        return partial(torch._cslt_sparse_mm, packed, b, out_dtype=d if format in FP8 else None)

    types = nearest_types(a) if a.bits <= 16 else []
    return [*(("cuSPARSELt", each, multiply) for each in types), *gemm_peers(case)]


def compress_peers(case: Case[Subject, Compress]) -> list[Recipe]:
    (shape,), own = case.problem.shapes, case.subject.contract.a

    def compress(format: Format) -> Call:
        return partial(torch._cslt_compress, _pruned(format, shape))

    def copy(format: Format) -> Call:
        return random_tensor(S8, (*shape[:2], shape[2] * format.bits // 8)).clone

    recipes: list[Recipe] = [("cuSPARSELt", own, compress), ("a copy of", own, copy)]
    return recipes if own.bits in (8, 16) else recipes[1:]


def _pruned(format: Format, shape: tuple[int, ...]) -> Tensor:
    """cuSPARSELt takes one matrix, so batches lie end to end."""
    a = random_tensor(format, shape).flatten(0, -2)
    a.view(torch.uint8).view(-1, 2, 2 * a.element_size())[:, 0] = 0
    return a
