"""The rules of other suites, each on its own kind of data.

They get the same problems and padding as ours, in ordinary memory that starts as zeros.
"""

from dataclasses import replace

import numpy as np
import torch

from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.executors.cuda.device import synchronize
from pytest_cutlass.executors.executor import LaunchError
from pytest_cutlass.families.fused.problem import FusedGemm
from pytest_cutlass.numerics.formats import F64
from pytest_cutlass.numerics.sparsity import group_size
from pytest_cutlass.oracle.operand import Operand, scales_shape
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.subjects.subject import Raised
from pytest_cutlass.subjects.tensors import dtype

SLACK_BYTES = 2**20  # an allocator's neighbouring blocks, which make a stray access harmless


def small_integers(rng, format, shape):
    limit = 1 if format.bits <= 8 else 4
    return format.round(rng.integers(-limit, limit + 1, shape).astype(float))


def normal(rng, format, shape):
    return format.round(
        rng.normal(0, min(format.largest / 4, 32) if format.is_integer else 1, shape)
    )


def with_scales(rng, draw, format, lines):
    """On their small integers, whole scales keep the answer exact."""
    shape = scales_shape(format, lines.shape)
    scales = rng.uniform(1, 4, shape) / (32 if format.bits == 8 and format.is_integer else 1)
    if draw is small_integers and not format.is_block_scaled:
        scales = rng.integers(1, 3, shape).astype(float)
    operand = Operand.in_format(format, lines, format.scale.round(scales))
    return replace(operand, zeros=draw(rng, format.element, shape)) if format.zero else operand


def two_steps(problem, format, y):
    """As torch takes them, with a rounded copy in between."""
    sides = [(0, 0), problem.pad[2:], problem.pad[:2]]
    padded = np.pad(problem.transform.of(y), sides, constant_values=problem.border)
    return Operand(format.round(padded), source=y)


def testbed(x, y, format):
    """CUTLASS's `relatively_equal`, with the epsilon and the floor of its 3.x testbed."""
    error, size = (x - y).abs(), x.abs() + y.abs()
    floor = torch.finfo(torch.float32).tiny
    return bool(((x == y) | (error < 0.1 * torch.where((x == 0) | (y == 0), floor, size))).all())


def assert_close(x, y, format, **tolerances):
    try:
        torch.testing.assert_close(x.to(dtype(format)), y.to(dtype(format)), **tolerances)
    except AssertionError:
        return False
    return True


def loosely_close(x, y, format):
    """The defaults fail most correct kernels with an f32 output, so tests often widen them."""
    return assert_close(x, y, F64, rtol=1e-2, atol=1e-2)


def similarity(x, y, format):
    """One number for the matrix, under DeepGEMM's limit."""
    return x.equal(y) or bool(1 - 2 * (x * y).sum() / (x * x + y * y).sum() < 1e-3)


def vllm(x, y, format):
    """As in its tests of CUTLASS's scaled fp8 products."""
    return assert_close(x, y, F64, rtol=5e-1, atol=1.5e-1)


def flashinfer(x, y, format):
    return x.equal(y) or bool(torch.cosine_similarity(x.ravel(), y.ravel(), dim=0, eps=0) > 0.99)


RULES = {
    "testbed": (small_integers, testbed),
    "assert_close": (normal, assert_close),
    "at 1e-2": (normal, loosely_close),
    "similarity": (normal, similarity),
    "vLLM": (normal, vllm),
    "FlashInfer": (normal, flashinfer),
}


def passes(name, case):
    (draw, rule), subject, problem = RULES[name], case.subject, case.problem
    if draw is small_integers:
        problem = replace(problem, alpha=np.ceil(problem.alpha), beta=np.ceil(problem.beta))
    contract, rng = subject.contract, np.random.default_rng(case.seed)
    formats, shapes = (contract.a, contract.b, contract.c), problem.shapes
    a, b, c = (draw(rng, format, shape) for format, shape in zip(formats, shapes, strict=True))
    if problem.sparsity > 1:  # exactly half of each group, as CUTLASS's testbed has it
        size = group_size(contract.a)
        masks = np.resize(np.arange(size) % 2, (*a.shape[:-1], -(-problem.k // size), size))
        kept = rng.permuted(masks, axis=-1).reshape(*a.shape[:-1], masks.shape[-2] * size)
        a = np.where(kept[..., : problem.k], a, 0)
    operands = [Operand(a), Operand(b)]
    if isinstance(problem, FusedGemm):
        b = draw(rng, contract.b, (1, *problem.padded.y_shape))
        operands[1] = two_steps(problem, contract.b, b)
    subject = subject.with_scale_padding(0)  # theirs is zeros
    if contract.a.scale:
        operands[0] = with_scales(rng, draw, contract.a, a)
    if contract.b.scale:
        operands[1] = with_scales(rng, draw, contract.b, b.mT).transposed()
    bias = contract.bias and draw(rng, contract.bias, problem.bias_shape)
    inputs, storage = Inputs(*operands, c, bias), subject.storage(problem, case.options)
    packed = subject.pack(problem, case.options, inputs)
    buffers = packed | {
        name: getattr(storage, name).encode(values, gaps=0)
        for name, values in zip("abcd", (a, b, c, 0 * c), strict=True)
        if name != "a" or "metadata" not in packed
    }
    buffers["workspace"] = np.zeros(subject.workspace_bytes(problem, case.options), np.uint8)
    wanted = {"d", *packed}
    wanted |= {"workspace"} if len(buffers["workspace"]) else set()
    tensors = {
        name: torch.from_numpy(np.pad(buffers[name], SLACK_BYTES)).to(subject.executor.device)[
            SLACK_BYTES:
        ]
        for name in wanted
    }
    with watched(Check.COMPLETES):
        try:
            subject.launch(problem, case.options, tensors)
        except Raised:
            return case.expect is Expect.EITHER
        except LaunchError:
            return False
        if subject.executor.is_gpu:
            synchronize()
    actual = storage.d.decode(tensors["d"].cpu().numpy())
    linear = problem.alpha * problem.product(*operands) + problem.addend(inputs)
    expected = contract.d.round(contract.activation.of(linear))
    return rule(torch.from_numpy(actual), torch.from_numpy(expected), contract.d)
