"""The right answer to a problem, and how far from it a correct subject can be."""

from dataclasses import dataclass, replace

import numpy as np

from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import F32, Format, Values
from pytest_cutlass.operations.problem import Inputs, Operand, Problem


@dataclass(frozen=True)
class Reference:
    values: Values
    """Not yet rounded to the output format."""
    bound: Values
    """For each element; zero where the inputs make the answer exact."""


def exact_reference(problem: Problem, contract: Contract, inputs: Inputs) -> Reference:
    """NaN and Inf spread as IEEE 754 has them."""
    with np.errstate(all="ignore"):
        values = problem.product(inputs.a, inputs.b)
        values *= problem.alpha
        values += problem.addend(inputs)
    return Reference(values, np.zeros(values.shape))


def flushing_reference(problem: Problem, contract: Contract, inputs: Inputs) -> Reference:
    """For one term an output. A subnormal in fp32's range may count as zero, in or out."""
    values = exact_reference(problem, contract, inputs).values
    least = max(contract.epilogue.least_normal, contract.accumulator.format.least_normal)
    sizes = np.abs(values)
    bound = np.where((sizes < least) & (sizes > 0), least, 0.0)
    if min(contract.a.least_normal, contract.b.least_normal) <= F32.least_normal:
        flushed = replace(
            inputs, a=_flushed(inputs.a, contract.a), b=_flushed(inputs.b, contract.b)
        )
        bound = np.where(exact_reference(problem, contract, flushed).values, bound, sizes + bound)
    return Reference(values, bound)


def bounded_reference(problem: Problem, contract: Contract, inputs: Inputs) -> Reference:
    product = problem.product(inputs.a, inputs.b)
    magnitude = problem.magnitude(_size(inputs.a, contract.a), _size(inputs.b, contract.b))
    addend = problem.addend(inputs)
    bound = contract.bound(problem.depth, product, magnitude, problem.alpha, addend)
    return Reference(problem.alpha * product + addend, bound)


def scaled_reference(problem: Problem, contract: Contract, inputs: Inputs) -> Reference:
    """For exact data under any scalars: only arithmetic in the epilogue's type can round."""
    a, b = (replace(format, input_error=0) for format in (contract.a, contract.b))
    exact = replace(contract, a=a, b=b, accumulator=PLAIN[contract.epilogue])
    return bounded_reference(problem, exact, inputs)


def _size(operand: Operand, format: Format) -> Operand:
    """Tensor cores align a subnormal factor as if it were its format's least normal number."""
    sizes = np.maximum(np.abs(operand.values), format.least_normal)
    return replace(operand, values=sizes * (operand.values != 0))


def _flushed(operand: Operand, format: Format) -> Operand:
    least = format.least_normal * (format.least_normal <= F32.least_normal)
    return replace(operand, values=operand.values * (np.abs(operand.values) >= least))
