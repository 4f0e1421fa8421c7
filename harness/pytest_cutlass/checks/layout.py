"""A sparse kernel's own layout objects against our offsets. Needs no GPU."""

import math

import numpy as np

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.core.verdicts import Check, Outcome, Verdict
from pytest_cutlass.emit import library
from pytest_cutlass.numerics.sparsity import Offsets, SparseLayout
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.subjects.compiled import AnyCompiled

_MOST_GROUPS = 2**12  # an atom's worth, at the most


def check_layout(case: Case[AnyCompiled, Problem], layout: SparseLayout) -> Verdict:
    subject, shape = case.subject, case.problem.shapes[0]
    places = _sample(shape, layout, np.random.default_rng(case.seed))
    with watched(Check.LAYOUT):
        theirs = library.locate(
            subject.binary, subject.call(case.problem, case.options, {}), places
        )
    ours = layout.offsets(shape, places)
    for part, unit, found, expected in zip(
        ("stored values", "metadata"), ("element", "nibble"), theirs.T, ours.T, strict=True
    ):
        if len(wrong := np.flatnonzero(found != expected)):
            first = wrong[0]
            detail = (
                f"the kernel looks elsewhere for the {part} of {len(wrong):,} of {len(places):,}"
                f" groups\nfirst   the group at a{places[first].tolist()}: {unit} {found[first]},"
                f" expected {expected[first]}"
            )
            return Verdict(case.id, Check.LAYOUT, Outcome.FAILED, detail)
    return Verdict(case.id, Check.LAYOUT, Outcome.PASSED)


def _sample(shape: tuple[int, ...], layout: SparseLayout, rng: np.random.Generator) -> Offsets:
    """Every group of a small matrix. Of a larger one, the corners and others at random."""
    batch, m, k = shape
    extents = batch, m, ceil_div(k, layout.group)
    chosen = rng.choice(math.prod(extents), min(math.prod(extents), _MOST_GROUPS), replace=False)
    corners = np.ravel_multi_index(np.ix_(*([0, each - 1] for each in extents)), extents)
    places = np.stack(np.unravel_index(np.union1d(chosen, corners), extents), axis=1)
    return np.asarray(places * [1, 1, layout.group], np.int64)
