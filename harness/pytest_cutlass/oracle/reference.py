"""The right answer to a problem, and how far from it a correct subject can be."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import F32, Format, Values
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs, Product


@dataclass(frozen=True)
class Reference:
    values: Values
    """Not yet rounded to the output format."""
    bound: Values
    """For each element; zero where the inputs make the answer exact."""
    or_nan: NDArray[np.bool_] | None = None
    """Where NaN is right as well."""


def exact_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """NaN and Inf spread as IEEE 754 has them."""
    with np.errstate(all="ignore"):
        values = problem.product(inputs.a, inputs.b)
        if problem.alpha != 1:
            values *= problem.alpha
        if inputs.c is not None:
            values += problem.addend(inputs)
    return Reference(values, np.zeros(values.shape))


def skipping_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """Like `exact_reference`, but an implicit zero times Inf or NaN may count as 0 or as NaN."""
    multiplied = exact_reference(problem, contract, inputs)
    if not problem.implicit_zeros:
        return multiplied
    a, b = inputs.a.values, inputs.b.values

    def meet(in_a: NDArray[np.bool_], in_b: NDArray[np.bool_]) -> NDArray[np.bool_]:
        flags: list[Any] = [each.astype(np.float32) for each in (in_a, in_b)]  # only to count
        return problem.product(*map(Operand, flags)) > 0

    # A sign in place of each of b's specials gives all other terms. Theirs are added below.
    finite = replace(inputs.b, values=np.nan_to_num(b, nan=1, posinf=1, neginf=-1))
    values = exact_reference(problem, contract, replace(inputs, b=finite)).values
    with np.errstate(invalid="ignore"):
        for infinity in np.inf, -np.inf:
            reached = meet(a > 0, b == infinity) | meet(a < 0, b == -infinity)
            values[reached] += problem.alpha * infinity
    values[meet(a != 0, np.isnan(b))] = np.nan
    return replace(multiplied, values=values, or_nan=np.isnan(multiplied.values))


def flushing_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """For one term an output. A subnormal in fp32's range may count as zero, in or out."""
    values = exact_reference(problem, contract, inputs).values
    least = max(contract.epilogue.least_normal, contract.accumulator.format.least_normal)
    sizes = np.abs(values)
    bound = np.where((sizes < least) & (sizes > 0), least, 0.0)
    a, b = contract.a, contract.b
    if a.scale or min(a.least_normal, b.least_normal) <= F32.least_normal:
        flushed = replace(inputs, a=_flushed(inputs.a, a), b=_flushed(inputs.b, b))
        bound = np.where(exact_reference(problem, contract, flushed).values, bound, sizes + bound)
    return Reference(values, bound)


def bounded_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    product = problem.product(inputs.a, inputs.b)
    magnitude = problem.magnitude(_size(inputs.a, contract.a), _size(inputs.b, contract.b))
    addend = problem.addend(inputs)
    bound = contract.bound(problem.reduction_length, product, magnitude, problem.alpha, addend)
    return Reference(problem.alpha * product + addend, bound)


def scaled_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """For exact data under any scalars: only arithmetic in the epilogue's type can round."""
    a, b = (replace(format, input_error=0) for format in (contract.a, contract.b))
    exact = replace(contract, a=a, b=b, accumulator=PLAIN[contract.epilogue])
    return bounded_reference(problem, exact, inputs)


def with_slack(reference: Reference, problem: Product, inputs: Inputs) -> Reference:
    """Allows for the error with which the subject derives b."""
    if inputs.b.slack is None:
        return reference
    slack = problem.product(Operand(np.abs(inputs.a.values)), Operand(inputs.b.slack))
    return replace(reference, bound=reference.bound + abs(problem.alpha) * slack)


def _size(operand: Operand, format: Format) -> Operand:
    """Tensor cores align a subnormal factor as if it were its format's least normal number."""
    sizes = np.maximum(np.abs(operand.values), format.least_normal)
    return replace(operand, values=sizes * (operand.values != 0))


def _flushed(operand: Operand, format: Format) -> Operand:
    least = min(format.least_normal, F32.least_normal)
    sizes = np.minimum(np.abs(operand.scaled), operand.element_scales)
    return replace(operand, values=operand.values * (sizes >= least))
