"""An output on random data against the bit-exact model of the tensor cores and the epilogue."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_cutlass.checks.diagnosis.location import element
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.numerics.formats import Values
from pytest_cutlass.numerics.summation import Summation, epilogues
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.subjects.subject import ProductCase

_MOST_PRODUCTS = 2**26
_MOST_ELEMENTS = 2**16
_MOST_BATCHES = 3


def check_model(case: ProductCase, sample: Sample, actual: Values) -> Verdict | None:
    """None where the order of summation is unknown, or an operand's bits are."""
    summation = case.subject.summation(sample.problem, case.options)
    if not summation or sample.inputs.b.slack is not None or sample.contract.activation.rounds:
        return None
    batches, rows, columns = _elements(case)
    places = np.ravel_multi_index(np.ix_(batches, rows, columns), sample.problem.view)
    found = actual.take(places)
    samples = [_dequantized(sample, each) for each in summation.dequantizers] or [sample]
    predictions = (x for each in samples for x in predict(summation, each, batches, rows, columns))
    predicted = _closest(predictions, found)
    differs = predicted != found
    measures = {"agreement": 1 - float(differs.mean()), "elements": differs.size}
    if not summation.confirmed:
        return Verdict(case.id, Check.MODEL, Outcome.REPORTED, measures=measures)
    if not differs.any():
        return Verdict(case.id, Check.MODEL, Outcome.PASSED, measures=measures)
    first = element(sample.problem, places[differs][0])
    finding = Finding(
        f"{differs.sum():,} of {differs.size:,} sampled elements differ from the bit-exact model",
        first=f"{first} = {found[differs][0]}, predicted {predicted[differs][0]}",
        likely="the order of summation or a rounding has changed: the error is within its bound",
    )
    return Verdict.of(case.id, Check.MODEL, finding, measures=measures)


def _closest(predictions: Iterator[Values], found: Values) -> Values:
    """The first is usually right, and then the others are not made."""
    if np.array_equal(first := next(predictions), found):
        return first
    return min((first, *predictions), key=lambda each: np.count_nonzero(each != found))


def predict(
    summation: Summation, sample: Sample, batches: Indices, rows: Indices, columns: Indices
) -> Iterator[Values]:
    """[batches, rows, columns], for each way in which the epilogue may have been compiled."""
    problem, contract, c = sample.problem, sample.contract, sample.inputs.c
    product = np.stack([_sums(summation, sample, batch, rows, columns) for batch in batches])
    addend = np.zeros_like(product)
    if c is not None:
        addend = problem.beta * c.reshape(problem.view)[np.ix_(batches, rows, columns)]
    if (bias := sample.inputs.bias) is not None:
        bias = problem.spread_bias(bias).reshape(problem.view)[np.ix_(batches, rows, columns)]
    results = epilogues(product, problem.alpha, addend, bias)
    return (contract.d.round(contract.activation.of(each)) for each in results)


def _dequantized(sample: Sample, dequantize: Callable[[Operand], Values]) -> Sample:
    name = "a" if sample.contract.widened(sample.contract.a) else "b"
    widened: Any = {name: Operand(dequantize(getattr(sample.inputs, name)))}
    return replace(sample, inputs=replace(sample.inputs, **widened))


def _sums(
    summation: Summation, sample: Sample, batch: int, rows: Indices, columns: Indices
) -> Values:
    """Tile by tile, since each may have its K cut elsewhere."""
    problem, operands = sample.problem, (sample.inputs.a, sample.inputs.b)
    elements = Inputs(Operand(operands[0].centred), Operand(operands[1].centred), None)
    spread = Inputs(Operand(operands[0].element_scales), Operand(operands[1].element_scales), None)

    def in_tile(rows: Indices, columns: Indices) -> Values:
        tile = batch, rows[0] // summation.tile[0], columns[0] // summation.tile[1]
        (a, b), scales = problem.lines(elements, batch, rows, columns), None
        if vectors := [it.block[-1 - i] for i, it in enumerate(operands) if it.scales is not None]:
            x, y = problem.lines(spread, batch, rows, columns)
            scales = x[:, 0, :: vectors[0]], y[:, 0, :: vectors[0]]
        return summation.product(sample.contract, a, b, summation.cuts.get(tile, ()), scales)

    parts = rows // summation.tile[0] + problem.groups_of(rows), columns // summation.tile[1]
    down, across = (
        np.split(indices, np.flatnonzero(np.diff(part)) + 1)
        for indices, part in zip((rows, columns), parts, strict=True)
    )
    return np.block([[in_tile(these, those) for those in across] for these in down])


def _elements(case: ProductCase) -> tuple[Indices, Indices, Indices]:
    """Everything, if the problem is small."""
    rng = np.random.default_rng(case.seed)
    view, tile = case.problem.view, case.subject.tiling.tile
    batches = _with_edges(rng, view.batch, view.batch, _MOST_BATCHES)
    length = max(case.problem.reduction_length.products, 1)
    elements = min(_MOST_PRODUCTS // length, _MOST_ELEMENTS) // len(batches)
    rows = _with_edges(rng, view.rows, tile.m, max(math.isqrt(elements), elements // view.columns))
    return batches, rows, _with_edges(rng, view.columns, tile.n, elements // len(rows))


def _with_edges(rng: np.random.Generator, extent: int, tile: int, count: int) -> Indices:
    """Both ends, both sides of the first and the last tile border, and others at random."""
    last_border = (extent - 1) // tile * tile
    edges = np.clip([0, tile - 1, tile, last_border - 1, last_border, extent - 1], 0, extent - 1)
    return np.union1d(edges, rng.choice(extent, min(count, extent), replace=False))
