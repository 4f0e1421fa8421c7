"""An output against its reference, element by element."""

from dataclasses import dataclass

import numpy as np

from pytest_cutlass.numerics.formats import Format, Values
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.reference import Reference


@dataclass(frozen=True)
class Comparison:
    wrong: Indices
    """Flat indices, in order."""
    share: float
    """The largest share of its bound that any element needs."""
    finding: str = ""
    """What is wrong with the first element, if that is more than its value."""


def compare(actual: Values, reference: Reference, format: Format) -> Comparison:
    """An element is right if some number within the bound of the reference rounds to it."""
    suspects = np.flatnonzero(actual != reference.values)
    found, expected = actual.take(suspects), reference.values.take(suspects)
    if format.saturates and not len(format.non_finite):  # PTX turns a NaN into the largest value
        expected = np.where(np.isnan(expected), format.largest, expected)
    with np.errstate(all="ignore"):
        differs = (found != format.round(expected)) & ~(np.isnan(found) & np.isnan(expected))
    suspects, found, expected = suspects[differs], found[differs], expected[differs]
    if not len(suspects):
        return Comparison(suspects, 0.0)
    # Where overflow gives an infinity, that stands for the number after the largest.
    overflow = format.largest + float(format.spacing(np.array([format.largest]))[0])
    with np.errstate(all="ignore"):
        if not format.saturates:
            found = np.clip(found, -overflow, overflow)
        rounding = format.spacing(np.nextafter(found, expected)) / 2
        shares = (np.abs(found - expected) - rounding) / reference.bound.take(suspects)
    shares[np.isnan(shares)] = np.inf
    return Comparison(suspects[shares > 1], float(shares.max(initial=0)))


def zeros_would_pass(reference: Reference, format: Format) -> bool:
    """Whether the bound admits zero for most of the elements that should not be zero."""
    sizes = np.abs(reference.values)
    rounds_to_zero = 0 if format.scale else format.spacing(np.zeros(1)) / 2
    hidden = np.count_nonzero((sizes > 0) & (sizes <= reference.bound + rounds_to_zero))
    return bool(2 * hidden > np.count_nonzero(sizes))
