"""A voxel convolution's backward pass against its reference."""

import numpy as np

from pytest_cutlass.checks.diagnosis.causes import describe_bound
from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.core.deferred import torch
from pytest_cutlass.core.verdicts import Check, Finding, Verdict
from pytest_cutlass.numerics.bounds import ReductionLength
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.oracle.comparison import compare
from pytest_cutlass.oracle.reference import Reference
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.subjects.subject import Capability
from pytest_cutlass.subjects.tensors import dtype


def check_gradients(context: Context) -> Verdict:
    return context.verdict(_examine(context, context.exact) or _examine(context, context.random))


_NEEDS = Capability.DIFFERENTIABLE, lambda context: context.case.checked
GRADIENTS = Checker(Check.GRADIENTS, check_gradients, Phase.AGAIN, _NEEDS)


def _examine(context: Context, sample: Sample) -> Finding | None:
    case, testbed = context.case, context.testbed
    problem, contract, rng = case.problem, sample.contract, np.random.default_rng(case.seed)
    x, w, shape = sample.inputs.a.values, sample.inputs.b.values, problem.shapes.d
    is_exact = sample.check == Check.EXACT
    dy = rng.choice([-1.0, 1.0], shape) if is_exact else contract.d.round(rng.normal(size=shape))
    testbed.load(sample)
    with testbed.watching(Check.GRADIENTS):
        upstream = torch.from_numpy(dy).to(testbed.executor.device, dtype(contract.d))
        found = case.subject.gradients(problem, case.options, testbed.tensors, upstream)

    def size(values: Values) -> Values:
        """Tensor cores align a subnormal factor as if it were the least normal number."""
        return np.abs(values) + max(it.least_normal for it in (contract.a, contract.b, contract.d))

    taps = problem.reduction_length.runs
    lengths = ReductionLength(problem.out_channels, taps), ReductionLength(len(dy))
    references = problem.gradients(x, w, dy), problem.gradients(*map(size, (x, w, dy)))
    columns = problem.operand_names, (contract.a, contract.b), *references, lengths, found
    for name, format, true, magnitude, length, gradient in zip(*columns, strict=True):
        bound = contract.bound(length, true, magnitude, alpha=1, addend=0.0)
        bound = bound * ~(is_exact & (magnitude < contract.accumulator.exact_below))
        actual = gradient.double().cpu().numpy()
        if (wrong := compare(actual, Reference(true, bound), format).wrong).size:
            index = tuple(map(int, np.unravel_index(wrong[0], true.shape)))
            tolerance = describe_bound(bound[index])
            return Finding(
                f"{len(wrong):,} of {true.size:,} elements wrong in the gradient of the {name}",
                first=f"{list(index)} = {actual[index]}, expected {true[index]} ({tolerance})",
            )
    return None
