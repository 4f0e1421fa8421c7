"""The matrix product behind every reference."""

import numpy as np

from pytest_cutlass.numerics.formats import Values

_EXACT_COUNTS = 2**23  # terms, of two votes each, that float32 counts exactly


def matmul(a: Values, b: Values) -> Values:
    """Multiply [..., M, K] by [..., K, N], so that NaN and Inf spread as they do in a loop.

    A BLAS may skip a factor of zero, and so lose the NaN of 0 * Inf. It gets only finite numbers.
    """
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    if finite_a.all() and finite_b.all():
        return a @ b
    sums = np.where(finite_a, a, 0) @ np.where(finite_b, b, 0)
    # Each factor that is not finite votes with the sign of its term, and a NaN term abstains.
    # The sum is an infinity if all vote alike, and otherwise NaN.
    counter = np.float32 if a.shape[-1] < _EXACT_COUNTS else np.float64
    sign_a, sign_b = (np.subtract(each > 0, each < 0, dtype=counter) for each in (a, b))
    votes = (sign_a * ~finite_a) @ sign_b + sign_a @ (sign_b * ~finite_b)
    row_voters = (~finite_a).sum(-1, counter, keepdims=True)
    voters = row_voters + (~finite_b).sum(-2, counter, keepdims=True)
    reached = voters > 0
    votes, voters = votes[reached], voters[reached]
    with np.errstate(invalid="ignore"):
        sums[reached] += np.where(np.abs(votes) == voters, votes * np.inf, np.nan)
    return sums
