"""The matrix product behind every reference."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_cutlass.core.deferred import scipy
from pytest_cutlass.numerics.formats import F32, Values

Flags = NDArray[np.bool_]

_MANY_PRODUCTS, _MANY_LINES = 2**22, 48  # from which a look at the factors pays
_SPARSE_SHARE, _SAMPLED_ROWS = 1 / 24, 16
_STRIP = 128  # columns of b that stay in the cache


def matmul(a: NDArray[Any], b: NDArray[Any]) -> Values:
    """Multiply [..., M, K] by [..., K, N], so that NaN and Inf spread as they do in a loop.

    A BLAS may skip a factor of zero, and so lose the NaN of 0 * Inf. It gets only finite numbers.
    Of two arrays of flags, it tells only whether any meet.
    """
    if a.dtype == bool:
        return _meetings(a, b)
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    if finite_a.all() and finite_b.all():
        return _finite_product(a, b)
    special_a, special_b = ~finite_a, ~finite_b
    sums = _finite_product(_cleared(a, special_a), _cleared(b, special_b))
    _add_special_terms(sums, a, b, special_a)
    _add_special_terms(sums.mT, b.mT, a.mT, special_b.mT)
    return sums


def _cleared(values: Values, flags: Flags) -> Values:
    """`np.where` takes three times as long."""
    np.copyto(cleared := values.copy("K"), 0, where=flags)
    return cleared


def _finite_product(a: Values, b: Values) -> Values:
    """Most of our data is nearly all zeros, or so small in its integers that float32 is exact."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if m * n * k < _MANY_PRODUCTS or min(m, n) < _MANY_LINES or not a.size:
        return a @ b
    sample = a[..., :: m // _SAMPLED_ROWS, :]
    if np.count_nonzero(sample) < _SPARSE_SHARE * sample.size:
        return _sparse_product(a, b)
    if (x := _as_integers(a)) and (y := _as_integers(b)):
        room = F32.largest_count / max(y[1], 1)
        if k * x[1] < room or np.abs(x[0]).sum(-1).max() < room:
            return np.asarray(x[0] @ y[0], np.float64)
    return a @ b


def _as_integers(values: Values) -> tuple[NDArray[np.float32], float] | None:
    """With their largest magnitude; None unless float32 counts that far, and all are integers."""
    from pytest_cutlass.numerics.loops import converted, narrow_integers

    narrow, largest = converted(narrow_integers, values, np.float32)
    return (narrow, largest) if largest < F32.largest_count else None


def _sparse_product(a: Values, b: Values) -> Values:
    batch, (m, k), n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    a, b = np.broadcast_to(a, (*batch, m, k)), np.broadcast_to(b, (*batch, k, n))
    sums = np.empty((*batch, m, n))
    for index in np.ndindex(batch):
        places = np.divmod(np.flatnonzero(a[index] != 0), k)
        rows = scipy.sparse.csr_array((a[index][places], places), (m, k))
        for strip in (slice(left, left + _STRIP) for left in range(0, n, _STRIP)):
            sums[index][:, strip] = rows @ b[index][:, strip]
    return sums


def _add_special_terms(sums: Values, a: Values, b: Values, is_special: Flags) -> None:
    """Each NaN or Inf of a votes with the sign of its term, and a NaN term abstains.

    Their sum is an infinity if all vote alike, and otherwise NaN.
    """
    rows, places = _taken(is_special)
    voting = is_special[..., rows, :][..., places]
    votes = (_signs(a[..., rows, :][..., places]) * voting) @ _signs(b[..., places, :])
    voters = voting.sum(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        terms = np.where(np.abs(votes) == voters, votes * np.inf, np.nan)
        sums[..., rows, :] += np.where(voters, terms, 0)


def _signs(values: Values) -> NDArray[Any]:
    """In a type that counts as many terms exactly."""
    is_short = max(values.shape) < F32.largest_count
    return np.subtract(values > 0, values < 0, dtype=np.float32 if is_short else np.float64)


def _meetings(a: Flags, b: Flags) -> Values:
    places, columns = _taken(b)
    counts = np.matmul(a[..., places], b[..., places, :][..., columns], dtype=np.float32)
    sums = np.zeros((*counts.shape[:-1], b.shape[-1]))
    sums[..., columns] = counts
    return sums


def _taken(flags: Flags) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows and the columns that have a flag in any batch."""
    matrix = np.asarray(flags.any(tuple(range(flags.ndim - 2))))
    return np.flatnonzero(matrix.any(1)), np.flatnonzero(matrix.any(0))
