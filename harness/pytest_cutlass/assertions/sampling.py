"""Which rows and columns of a large product are judged."""

import math
from collections.abc import Iterator

import numpy as np

from pytest_cutlass.assertions.lines import Lines, values_of
from pytest_cutlass.assertions.product import GivenProduct
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.oracle.patterns import Indices

_MOST_PRODUCTS, _MOST_OUTPUTS, _MOST_FACTORS = 2**31, 2**20, 2**22  # the last, of each operand
_PIECE_ELEMENTS = 2**19
_EDGE, _TILES = 8, (64, 128, 256)
_SUSPECTS = _PROBES = 16
_AROUND = 128


def chosen_lines(given: GivenProduct) -> tuple[Indices, Indices]:
    """All, if they are few. Otherwise the edges, one of each band, and any that look wrong."""
    (batch, m, n), k = given.out.shape, max(given.a.length, 1)
    outputs = max(min(_MOST_PRODUCTS // k, _MOST_OUTPUTS) // batch, 1)
    most = max(_MOST_FACTORS // (k * batch), 1)
    down = min(m, most, max(math.isqrt(outputs), outputs // n))
    across = min(n, most, max(outputs // down, 1))
    if (down, across) == (m, n):
        return np.arange(m), np.arange(n)
    rng = np.random.default_rng(0)
    rows, columns = (
        np.union1d(_spread(rng, extent, count), _suspects(rng, given, is_turned))
        if count < extent
        else np.arange(extent)
        for extent, count, is_turned in ((m, down, False), (n, across, True))
    )
    return rows, columns


def around(lines: Indices, place: int, extent: int) -> Indices:
    """With every line near that one, so that a wrong tile shows whole."""
    start = place // _AROUND * _AROUND
    return np.union1d(lines, np.arange(start, min(start + _AROUND, extent)))


def _spread(rng: np.random.Generator, extent: int, count: int) -> Indices:
    """Both ends, both sides of usual tiles' first and last borders, and one of each band."""
    borders = [place for tile in _TILES for place in (tile, (extent - 1) // tile * tile)]
    edges = np.r_[:_EDGE, extent - _EDGE : extent, borders, np.subtract(borders, 1)]
    bands = np.linspace(0, extent, count + 1).astype(np.intp)
    return np.union1d(edges.clip(0, extent - 1), rng.integers(bands[:-1], bands[1:]))


def _suspects(rng: np.random.Generator, given: GivenProduct, is_turned: bool) -> Indices:
    """The rows of out, or of its transpose, whose checksums are furthest from the right ones.

    A checksum is a sum with random signs, or one element, since only that passes an activation.
    It takes one pass over each tensor, and decides nothing but where to look.
    """
    activation, out = given.contract.activation, given.out.mT if is_turned else given.out
    terms = (given.beta, given.c), (1, given.bias)
    addends = [(factor, it.mT if is_turned else it) for factor, it in terms if it is not None]
    own, other = (given.b, given.a) if is_turned else (given.a, given.b)
    weights = np.zeros((out.shape[2], _PROBES))
    weights[rng.integers(len(weights), size=_PROBES), np.arange(_PROBES)] = 1
    if activation is Activation.NONE:
        weights[:, : _PROBES // 4] = rng.choice([-1, 1], (len(weights), _PROBES // 4))
    errors: list[Values] = []
    with np.errstate(all="ignore"):
        mixed, is_finite = np.zeros(1), np.ones(len(weights), bool)
        for piece in _pieces(other, len(out), 0):
            lines = other.take(piece).scaled
            is_finite[piece] = np.isfinite(lines.sum((0, 2)))
            if not is_finite[piece].all():  # such lines would make every checksum NaN
                weights[~is_finite], lines = 0, np.nan_to_num(lines, posinf=0, neginf=0)
            mixed = mixed + lines.mT @ weights[piece]
        for piece in _pieces(own, len(out), len(weights)):
            right = given.alpha * (own.take(piece).scaled @ mixed)
            for factor, addend in addends:
                right = right + factor * (values_of(addend, piece) @ weights)
            right, found = (
                activation.of(right),
                np.where(is_finite, values_of(out, piece), 0) @ weights,
            )
            error = np.abs(found - right).sum(-1) / (np.abs(right).sum(-1) + np.finfo(float).tiny)
            is_due = ~np.isfinite(right).all(-1)
            errors.append(np.where(is_due, 0, np.nan_to_num(error, nan=np.inf)).max(0))
    return np.argsort(np.concatenate(errors))[-_SUSPECTS:]


def _pieces(lines: Lines, batch: int, least_length: int) -> Iterator[slice]:
    count = max(_PIECE_ELEMENTS // (batch * max(lines.length, least_length, 1)), 1)
    return (slice(start, start + count) for start in range(0, lines.elements.shape[1], count))
