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
    from pytest_cutlass.numerics.loops import find_wrong

    # PTX turns a NaN into the largest value of a format that has none.
    nan = format.largest if format.saturates and not len(format.non_finite) else np.nan
    arrays = actual, reference.values, reference.bound
    found, right, bound = (np.broadcast_to(each, actual.shape).reshape(-1) for each in arrays)
    share = find_wrong(found, right, bound, wrong := np.empty(actual.size, bool), format.grid, nan)
    return Comparison(np.flatnonzero(wrong), share)


def zeros_would_pass(reference: Reference, format: Format) -> bool:
    """Whether the bound admits zero for most of the elements that should not be zero."""
    sizes = np.abs(reference.values)
    rounds_to_zero = 0 if format.scale else format.spacing(np.zeros(1)) / 2
    hidden = np.count_nonzero((sizes > 0) & (sizes <= reference.bound + rounds_to_zero))
    return bool(2 * hidden > np.count_nonzero(sizes))
