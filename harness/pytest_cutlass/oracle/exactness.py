"""Whether data that we have not drawn leaves a correct subject anything to round."""

from dataclasses import replace

import numpy as np

from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import F64, Values, binade
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs, Product


def strictest_check(problem: Product, contract: Contract, inputs: Inputs) -> Check:
    """That whose reference holds for a GEMM on these inputs.

    `exact` if nothing rounds before the output does, `scalars` if only the scales and the epilogue
    can, and otherwise `bound`.
    """
    a, b, formats = inputs.a, inputs.b, (contract.a, contract.b)
    scales = [
        x.scales for x, format in zip((a, b), formats, strict=True) if not format.is_block_scaled
    ]
    is_plain = all(it is None or (binade(it) == np.abs(it)).all() for it in scales)
    if is_plain and (sums := _exact_sums(problem, contract, a, b)):
        unit, magnitude = sums
        alpha = np.array([problem.alpha], np.float64)
        unit, total = unit * _units(alpha), np.abs(alpha) * magnitude
        for addend in problem.addends(inputs):
            unit, total = np.minimum(unit, _units(addend)), total + np.abs(addend)
        room = min(contract.epilogue.largest_count, contract.accumulator.exact_below)
        if problem.alpha != 1 and inputs.c is None and inputs.bias is None:
            room = contract.epilogue.largest_count  # nothing joins the sums
        if _fits(total, unit, room, contract):
            return Check.EXACT
        return Check.SCALARS
    if any(it.scale and contract.widened(it) for it in formats):  # dequantising rounds
        return Check.BOUND
    unscaled = (
        replace(it, scales=it.scales if it.scales is None else np.ones_like(it.scales))
        for it in (a, b)
    )
    return Check.SCALARS if _exact_sums(problem, contract, *unscaled) else Check.BOUND


def _exact_sums(
    problem: Product, contract: Contract, a: Operand, b: Operand
) -> tuple[Values, Values] | None:
    """What each output's products are multiples of, and the sum of their sizes, if none rounds."""
    first = a.values[0, 0] * b.values[0, :, 0]  # enough to rule out random data
    if np.abs(first).sum() > _units(first).min(initial=np.inf) * contract.accumulator.exact_below:
        return None
    units, sizes = [], []
    for operand, format, along in (a, contract.a, -1), (b, contract.b, -2):
        parts = operand.values, 0 if operand.zeros is None else operand.spread(operand.zeros)
        unit = np.minimum(*(_units(each * operand.element_scales) for each in parts))
        units.append(unit.min(along, keepdims=True, initial=np.inf))
        sizes.append(operand.sizes(format.least_normal))
        read = contract.widened(format) or format
        if (read != format or read.input_error) and not (
            sizes[-1].scaled <= units[-1] * 2**read.precision
        ).all():
            return None
    unit, magnitude = units[0] * units[1], problem.magnitude(*sizes)
    return (
        (unit, magnitude)
        if _fits(magnitude, unit, contract.accumulator.exact_below, contract)
        else None
    )


def _fits(total: Values, unit: Values, count: float, contract: Contract) -> bool:
    """Fewer than that many units, and within the normal range of the sums."""
    sums = contract.accumulator.format
    return bool(
        ((total < unit * count) & (total <= sums.largest) & (unit >= sums.least_normal)).all()
    )


def _units(values: Values) -> Values:
    """The largest power of two that divides each; infinite for a zero."""
    fractions, exponents = np.frexp(values)
    whole = np.ldexp(fractions, F64.precision).astype(np.int64)
    return np.where(values == 0, np.inf, np.ldexp(whole & -whole, exponents - F64.precision))
