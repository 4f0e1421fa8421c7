"""The right answer to a problem, and how far from it a correct subject can be."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.bounds import PLAIN, Contract, ReductionLength
from pytest_cutlass.numerics.formats import F32, Format, Values, binade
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
        for addend in problem.addends(inputs):
            values += addend
    return Reference(values, np.broadcast_to(0.0, values.shape))


def skipping_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """Like `exact_reference`, but an implicit zero times Inf or NaN may count as 0 or as NaN."""
    multiplied = exact_reference(problem, contract, inputs)
    if inputs.a.zeros is not None or inputs.b.zeros is not None:
        # Inf * b - Inf * zero is NaN, for a subject that keeps the two sums apart.
        return replace(multiplied, or_nan=np.isinf(multiplied.values))
    if not problem.implicit_zeros:
        return multiplied
    a, b = inputs.a.values, inputs.b.values

    def meet(in_a: NDArray[np.bool_], in_b: NDArray[np.bool_]) -> NDArray[np.bool_]:
        flags: tuple[Any, Any] = in_a, in_b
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
    if a.is_block_scaled or min(a.least_normal, b.least_normal) <= F32.least_normal:
        flushed = replace(inputs, a=_flushed(inputs.a, a), b=_flushed(inputs.b, b))
        bound = np.where(exact_reference(problem, contract, flushed).values, bound, sizes + bound)
    return Reference(values, bound)


def bounded_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    return _dequantizing(problem, contract, inputs, problem.reduction_length)


def one_term_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """For random data with one product an output, which no tensor core rounds."""
    plain = replace(PLAIN[contract.epilogue], scalings=contract.accumulator.scalings)
    return _dequantizing(problem, replace(contract, accumulator=plain), inputs, ReductionLength(1))


def scaled_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """For exact data under any scalars: only arithmetic in the epilogue's type can round."""
    a, b = (replace(format, input_error=0) for format in (contract.a, contract.b))
    exact = replace(contract, a=a, b=b, accumulator=PLAIN[contract.epilogue])
    return _bounded(problem, exact, inputs, problem.reduction_length)


def rounding_reference(problem: Product, contract: Contract, inputs: Inputs) -> Reference:
    """Exact, but under a scale that is no power of two, by which a subject may divide.

    It may do so even if that scale's own elements are zeros, since it carries a sum past them.
    """
    exact, operands = exact_reference(problem, contract, inputs), (inputs.a, inputs.b)
    if all(it.scales is None or (binade(it.scales) == it.scales).all() for it in operands):
        return exact
    is_plain = [binade(it.element_scales) == it.element_scales for it in operands]
    plain_terms = problem.product(*(Operand(it * 1.0) for it in is_plain))
    is_odd = plain_terms != problem.product(*(Operand(np.ones(it.shape)) for it in is_plain))
    return replace(exact, bound=is_odd * scaled_reference(problem, contract, inputs).bound)


def with_slack(reference: Reference, problem: Product, inputs: Inputs) -> Reference:
    """Allows for the error with which the subject derives b."""
    if inputs.b.slack is None:
        return reference
    slack = problem.product(Operand(np.abs(inputs.a.values)), Operand(inputs.b.slack))
    return replace(reference, bound=reference.bound + abs(problem.alpha) * slack)


def activated(reference: Reference, contract: Contract) -> Reference:
    """Libraries differ on NaN and Inf: relu may drop a NaN, and gelu may make one of an Inf."""
    activation, x = contract.activation, reference.values
    if activation is Activation.NONE:
        return reference
    or_nan = np.isnan(x)
    if activation.rounds:
        or_nan |= np.abs(x) > contract.epilogue.largest
    else:
        x = np.where(or_nan, 0, x)
    if reference.or_nan is not None:
        or_nan |= reference.or_nan
    bound = activation.bound(np.nan_to_num(x), reference.bound, contract.epilogue)
    return Reference(activation.of(x), bound, or_nan)


def _bounded(
    problem: Product, contract: Contract, inputs: Inputs, length: ReductionLength
) -> Reference:
    product = problem.product(inputs.a, inputs.b)
    # Tensor cores align a subnormal factor as if it were its format's least normal number.
    sizes = inputs.a.sizes(contract.a.least_normal), inputs.b.sizes(contract.b.least_normal)
    addends = sum(map(np.abs, problem.addends(inputs)), 0.0)
    bound = contract.bound(length, product, problem.magnitude(*sizes), problem.alpha, addends)
    return Reference(problem.alpha * product + problem.addend(inputs), bound)


def _dequantizing(
    problem: Product, contract: Contract, inputs: Inputs, length: ReductionLength
) -> Reference:
    """Like `_bounded`, and a narrow operand may be scaled into the other's type first."""
    reference, operands = _bounded(problem, contract, inputs, length), [inputs.a, inputs.b]
    for side, format in enumerate((contract.a, contract.b)):
        wide, scale = contract.widened(format), format.scale
        if not (wide and scale) or (format.is_block_scaled and wide.bits >= 16):
            continue
        # It rounds the products with the scale, their difference, and once between the two types.
        types = [wide, scale] if scale.bits >= 16 else [wide]
        roundings = 1 + bool(format.zero) + (scale != wide)
        share = (1 + max(each.roundoff for each in types)) ** roundings - 1
        share *= 1 + contract.accumulator.error(length)
        least, sizes = max(each.least_normal for each in types), [it.sizes() for it in operands]
        # With zero points, a subject may count from the middle of the range, as torch does.
        middle = 2 ** (format.bits - 1) if format.zero and format.is_integer else 0
        narrow = (sizes[side].centred + middle) * np.maximum(sizes[side].element_scales, least)
        sizes[side] = Operand(share * np.maximum(narrow, least))
        slack = abs(problem.alpha) * problem.product(*sizes)
        reference = replace(reference, bound=reference.bound + slack)
    return reference


def _flushed(operand: Operand, format: Format) -> Operand:
    least = min(format.least_normal, F32.least_normal)
    sizes = np.minimum(np.abs(operand.scaled), operand.element_scales)
    return replace(operand, values=operand.values * (sizes >= least))
