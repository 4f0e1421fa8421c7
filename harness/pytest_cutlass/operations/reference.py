"""The right answer to a problem, and how far from it a correct subject can be."""

from dataclasses import dataclass, replace

import numpy as np

from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import Format, Values
from pytest_cutlass.operations.problem import Inputs, Operand, Problem


@dataclass(frozen=True)
class Reference:
    values: Values
    """Not yet rounded to the output format."""
    bound: Values
    """For each element; zero where the inputs make the answer exact."""


def exact_reference(problem: Problem, contract: Contract, inputs: Inputs) -> Reference:
    values = problem.alpha * problem.product(inputs.a, inputs.b) + problem.beta * inputs.c
    return Reference(values, np.zeros_like(values))


def bounded_reference(problem: Problem, contract: Contract, inputs: Inputs) -> Reference:
    product = problem.product(inputs.a, inputs.b)
    magnitude = problem.magnitude(_size(inputs.a, contract.a), _size(inputs.b, contract.b))
    addend = problem.beta * inputs.c
    bound = contract.bound(problem.depth, product, magnitude, problem.alpha, addend)
    return Reference(problem.alpha * product + addend, bound)


def _size(operand: Operand, format: Format) -> Operand:
    """Tensor cores align a subnormal factor as if it were its format's least normal number."""
    sizes = np.maximum(np.abs(operand.values), format.least_normal)
    return replace(operand, values=sizes * (operand.values != 0))
