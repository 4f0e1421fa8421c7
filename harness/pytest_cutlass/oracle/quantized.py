"""A block-scaled output against its reference: its scales, then its codes under those scales."""

from dataclasses import replace

import numpy as np

from pytest_cutlass.numerics.formats import F32, Format, Values
from pytest_cutlass.oracle.comparison import Comparison, compare
from pytest_cutlass.oracle.operand import Operand, block_maxima
from pytest_cutlass.oracle.product import NORM
from pytest_cutlass.oracle.reference import Reference

_SLACK = 5 * 2.0**-24
"""An approximate reciprocal counts as two roundings, then two products, and second-order terms."""


def compare_quantized(output: Operand, reference: Reference, format: Format) -> Comparison:
    with np.errstate(all="ignore"):
        scales = _scales(output, reference, format)
        return scales if scales.wrong.size else _codes(output, reference, format)


def _scales(output: Operand, reference: Reference, format: Format) -> Comparison:
    """A scale is right if the largest magnitude of some block within the bound leads to it."""
    assert format.scale is not None and output.scales is not None  # noqa: PT018
    sizes, bound, gain = np.abs(reference.values), reference.bound, NORM / format.largest
    low = _maxima(format, sizes - bound) * gain * (1 - _SLACK) - F32.least_normal
    high = _maxima(format, sizes + bound) * gain * (1 + _SLACK)
    low, high, found = format.scale.round(low.clip(0)), format.scale.round(high), output.scales
    may_be_nan = ~np.isfinite(sizes) if format.scale.rounds_up else np.isnan(sizes)
    if reference.or_nan is not None:
        may_be_nan |= reference.or_nan
    is_right = (low <= found) & (found <= high)
    is_right |= np.isnan(found) & _maxima(format, may_be_nan).astype(bool)
    if is_right.all():
        return Comparison(np.empty(0, np.intp), 0)
    first = np.flatnonzero(~is_right)[0]
    expected = " or ".join(map(str, np.unique([low.take(first), high.take(first)])))
    finding = f"has the scale {found.take(first)}, expected {expected}"
    wrong = np.flatnonzero(replace(output, scales=np.where(is_right, 0.0, 1.0)).element_scales)
    return Comparison(wrong, np.inf, finding)


def _maxima(format: Format, values: Values) -> Values:
    """A block of d may run down a column."""
    starts = np.arange(0, values.shape[-2], format.scale_lines)
    return np.asarray(np.maximum.reduceat(block_maxima(format, values), starts, axis=-2))


def _codes(output: Operand, reference: Reference, format: Format) -> Comparison:
    scales = output.element_scales
    gain = np.minimum(NORM / scales, F32.largest)  # a scale of 0 makes all but zeros saturate
    values = np.where(np.isnan(scales), output.values, reference.values * gain)
    bound = reference.bound * gain * (1 + _SLACK) + _SLACK * np.abs(values)
    comparison = compare(output.values, Reference(values, bound), format)
    if not comparison.wrong.size:
        return comparison
    first = comparison.wrong[0]
    expected = format.round(values.take([first]))[0]
    finding = (
        f"= {output.values.take(first)} under its own scale {scales.take(first)},"
        f" expected {expected}, rounded from {values.take(first):.6g}"
    )
    return replace(comparison, finding=finding)
