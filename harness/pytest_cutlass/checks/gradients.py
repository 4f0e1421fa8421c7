"""A voxel convolution's checks: those of any product, and then its backward pass."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_cutlass.checks.product import check_product
from pytest_cutlass.checks.samples import Sample
from pytest_cutlass.checks.testbed import ProductTestbed
from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.numerics.bounds import ReductionLength
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.oracle.comparison import compare
from pytest_cutlass.oracle.reference import Reference
from pytest_cutlass.oracle.voxel_conv import VoxelConv
from pytest_cutlass.subjects.tensors import dtype


def check_voxel_conv(case: Case[Any, VoxelConv]) -> Iterator[Verdict]:
    has_failed = False
    for verdict in check_product(case):
        has_failed |= verdict.outcome is Outcome.FAILED
        yield verdict
    if case.checked and case.subject.differentiable and not has_failed:
        testbed = ProductTestbed(case)
        faults = (_fault(testbed, Sample.draw(case, data)) for data in (Check.EXACT, Check.BOUND))
        fault = next(filter(None, faults), "")
        yield Verdict(case.id, Check.GRADIENTS, Outcome.FAILED if fault else Outcome.PASSED, fault)


def _fault(testbed: ProductTestbed, sample: Sample) -> str:
    import torch

    case: Case[Any, Any] = testbed.case
    problem, contract, rng = case.problem, sample.contract, np.random.default_rng(case.seed)
    x, w, shape = sample.inputs.a.values, sample.inputs.b.values, problem.shapes.d
    is_exact = sample.check is Check.EXACT
    dy = rng.choice([-1.0, 1.0], shape) if is_exact else contract.d.round(rng.normal(size=shape))
    testbed.load(sample)
    with testbed.watching(Check.GRADIENTS):
        upstream = torch.from_numpy(dy).to(case.subject.device, dtype(contract.d))
        found = case.subject.gradients(problem, case.options, testbed.tensors, upstream)

    def size(values: Values) -> Values:
        """Tensor cores align a subnormal factor as if it were the least normal number."""
        return np.abs(values) + max(
            each.least_normal for each in (contract.a, contract.b, contract.d)
        )

    depths = (
        ReductionLength(problem.out_channels, problem.reduction_length.runs),
        ReductionLength(len(dy)),
    )
    columns = problem.gradients(x, w, dy), problem.gradients(*map(size, (x, w, dy))), depths, found
    for name, format, true, magnitude, depth, gradient in zip(
        problem.operand_names, (contract.a, contract.b), *columns, strict=True
    ):
        bound = contract.bound(depth, true, magnitude, alpha=1, addend=0.0)
        bound = bound * ~(is_exact & (magnitude < contract.accumulator.exact_below))
        actual = gradient.double().cpu().numpy()
        if (wrong := compare(actual, Reference(true, bound), format).wrong).size:
            index = tuple(map(int, np.unravel_index(wrong[0], true.shape)))
            tolerance = (
                f"bound {bound[index]:.3g}" if bound[index] else "exact inputs, no tolerance"
            )
            return (
                f"{len(wrong):,} of {true.size:,} elements wrong in the gradient of the {name}\n"
                f"first   {list(index)} = {actual[index]}, expected {true[index]} ({tolerance})"
            )
    return ""
