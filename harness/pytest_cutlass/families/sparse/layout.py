"""A sparse kernel's own layout objects against our offsets. Needs no GPU."""

import math

import numpy as np

from pytest_cutlass.checks.driver import Checker, Context, Phase
from pytest_cutlass.checks.needs import accepted, query
from pytest_cutlass.core.child import watched
from pytest_cutlass.core.shapes import ceil_div
from pytest_cutlass.core.verdicts import Finding, Verdict
from pytest_cutlass.emit import library
from pytest_cutlass.numerics.sparsity import Metadata, Offsets, SparseLayout

_MOST_GROUPS = 2**12  # an atom's worth, at the most


def check_layout(context: Context) -> Verdict | None:
    subject, problem, options = context.subject, context.problem, context.options
    shape, layout = problem.shapes[0], subject.sparse_layout
    # sm80 tells its layout only by reordering a whole matrix, and a huge one does not fit.
    if options.period and layout.style is Metadata.SM80:
        return None
    places = _sample(shape, layout, np.random.default_rng(context.case.seed))
    with watched(context.check):
        theirs = library.locate(subject.binary, subject.call(problem, options, {}), places)
    ours = layout.offsets(shape, places)
    for part, unit, found, expected in zip(
        ("stored values", "metadata"), ("element", "nibble"), theirs.T, ours.T, strict=True
    ):
        if len(wrong := np.flatnonzero(found != expected)):
            at, count = wrong[0], f"{len(wrong):,} of {len(places):,}"
            group = f"the group at a{places[at].tolist()}"
            first = f"{group}: {unit} {found[at]}, expected {expected[at]}"
            headline = f"the kernel looks elsewhere for the {part} of {count} groups"
            return context.verdict(Finding(headline, first=first))
    return context.verdict()


LAYOUT = Checker("layout", check_layout, Phase.PROBLEM, (query("locate"), accepted))


def _sample(shape: tuple[int, ...], layout: SparseLayout, rng: np.random.Generator) -> Offsets:
    """Every group of a small matrix. Of a larger one, the corners and others at random."""
    batch, m, k = shape
    extents = batch, m, ceil_div(k, layout.group)
    chosen = rng.choice(math.prod(extents), min(math.prod(extents), _MOST_GROUPS), replace=False)
    corners = np.ravel_multi_index(np.ix_(*([0, each - 1] for each in extents)), extents)
    places = np.stack(np.unravel_index(np.union1d(chosen, corners), extents), axis=1)
    return np.asarray(places * [1, 1, layout.group], np.int64)
