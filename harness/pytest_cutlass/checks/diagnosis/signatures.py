"""The marks that known kinds of fault leave on an output. A reader returns a cause, or ""."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pytest_cutlass.checks.diagnosis import mistakes
from pytest_cutlass.core.deferred import scipy
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.numerics.formats import BF16, F16, Values
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.reference import exact_reference
from pytest_cutlass.oracle.samples import Sample

_SAMPLE_SIZES = 8, 48  # elements: with fewer than the first, a signature could fit by chance
_SLIGHT = 2**-7
_BY_CHANCE = 1e-3
_MOST_ENDS = 2**12


@dataclass(frozen=True)
class Symptoms:
    sample: Sample
    actual: Values
    wrong: Indices
    tile: MNK

    @property
    def found(self) -> Values:
        return self.actual.take(self.wrong)

    @property
    def true(self) -> Values:
        return self.sample.reference.values.take(self.wrong)

    @property
    def expected(self) -> Values:
        return self.sample.contract.d.round(self.true)

    @property
    def unrounded(self) -> Indices:
        """The wrong elements that are small enough for d to have held any error exactly."""
        return self.wrong[np.abs(self.found) < self.sample.contract.d.largest_count / 4]


def _zeros(s: Symptoms) -> str:
    is_zero = len(s.wrong) >= _SAMPLE_SIZES[0] and not s.found.any()
    return "these elements are zero: their products never arrive" if is_zero else ""


def _misplaced(s: Symptoms) -> str:
    expected = s.sample.contract.d.round(s.sample.reference.values)
    if len(s.wrong) < _SAMPLE_SIZES[0]:
        return ""
    if np.array_equal(s.actual.ravel(), expected.reshape(s.sample.problem.view).mT.ravel()):
        return "the output is transposed"
    moved = np.array_equal(np.sort(s.found), np.sort(s.expected))
    return "the values are right, and in each other's places" if moved else ""


def _one_of(known: Callable[[Sample], mistakes.Mistakes]) -> Callable[[Symptoms], str]:
    def fits(s: Symptoms, mistaken: Sample) -> bool:
        if mistaken.check == Check.BOUND:  # or it could fit by its wider bound alone
            bound = np.minimum(mistaken.reference.bound, 2 * s.sample.reference.bound)
            mistaken = replace(mistaken, reference=replace(mistaken.reference, bound=bound))
        return not mistaken.compare(Operand(s.actual)).wrong.size

    def signature(s: Symptoms) -> str:
        return next((cause for cause, it in known(s.sample) if fits(s, it)), "")

    return signature


def _at_the_border(s: Symptoms) -> str:
    """Do all the wrong elements have fewer products than others, and not by chance?"""
    problem = s.sample.problem
    counts = problem.product(*(Operand(np.ones(shape)) for shape in problem.shapes[:2]))
    has_fewer = counts < counts.max()
    fits = has_fewer.take(s.wrong).all() and has_fewer.mean() ** len(s.wrong) < _BY_CHANCE
    return "the padding is not taken for zeros: only sums that reach it are wrong" if fits else ""


def _scaled(s: Symptoms) -> str:
    """Fit the wrong elements to x * (a . b) + y * c + z."""
    problem, inputs = s.sample.problem, s.sample.inputs
    places = s.wrong[np.isfinite(s.found - s.true)]
    if len(places) < _SAMPLE_SIZES[0]:
        return ""
    found, c = s.actual.take(places), np.zeros(1) if inputs.c is None else inputs.c.take(places)
    product = problem.product(inputs.a, inputs.b).take(places)
    terms = np.stack(np.broadcast_arrays(product, c, 1.0), axis=1)
    fit = np.linalg.lstsq(terms, found)[0]
    noise = 2 * s.sample.contract.d.spacing(np.abs(found).max(keepdims=True))
    noise += s.sample.reference.bound.take(places).max() * (s.sample.check != Check.EXACT)
    error = np.abs(found - s.sample.reference.values.take(places)).max()
    if np.abs(terms @ fit - found).max() > min(noise[0], error / 2):
        return ""
    x, y, z = (round(float(each), 6) + 0.0 for each in fit)
    offset = f" + {z:.4g}" if abs(z) > min(noise[0], error / 2) else ""
    right = f"alpha is {problem.alpha:g} and beta {problem.beta:g} on this data"
    what = "offset" if offset else "scale"
    return f"a wrong {what}: these are {x:g} * (a @ b) + {y:g} * c{offset}, where {right}"


def _stretch_of_k(s: Symptoms) -> str:
    """Is the error the sum over some k = i..j, in every wrong element of one tile?"""
    if not len(places := _in_one_tile(s, s.unrounded)):
        return ""
    sums, error = _partial_sums(s, places)
    ends = {row.tobytes(): k for k, row in reversed(list(enumerate(sums)))}
    for sign in -1, 1:
        for start in reversed(range(len(sums))):
            if (stop := ends.get((sums[start] + sign * error).tobytes(), 0)) > start:
                return _spell_stretch(s.tile, sign, range(start, stop), len(sums) - 1)
    return ""


def _nearest_stretch_of_k(s: Symptoms) -> str:
    """The same for sums that round. In a long K, only some places are tried as its ends."""
    if not len(places := _in_one_tile(s, s.wrong[np.isfinite(s.found - s.true)])):
        return ""
    sums, error = _partial_sums(s, places)
    step = 2 ** (len(sums) // _MOST_ENDS).bit_length()
    ends = np.union1d(np.arange(0, len(sums), step), len(sums) - 1)
    noise = s.sample.reference.bound.take(places) + s.sample.contract.d.spacing(
        s.actual.take(places)
    )
    for sign in -1, 1:
        distances, stops = scipy.spatial.KDTree(sums[ends]).query(sums[ends] + sign * error)
        start, stop = ends[distances.argmin()], ends[stops[distances.argmin()]]
        rest = np.abs(sums[stop] - sums[start] - sign * error)
        if start < stop and (rest <= noise).all() and rest.sum() < np.abs(error).sum() / 8:
            return _spell_stretch(s.tile, sign, range(start, stop), len(sums) - 1)
    return ""


def _in_one_tile(s: Symptoms, wrong: Indices) -> Indices:
    """A few of those in the tile of the first; none if they are too few to tell."""
    problem = s.sample.problem
    if not len(wrong) or not problem.alpha:
        return wrong[:0]
    batches, rows, columns = np.unravel_index(wrong, problem.view)
    tiles = np.stack([batches, problem.groups_of(rows), rows // s.tile.m, columns // s.tile.n], 1)
    alike = wrong[(tiles == tiles[0]).all(axis=1)]
    alike = alike[:: math.ceil(len(alike) / _SAMPLE_SIZES[1])]
    return alike if len(alike) >= _SAMPLE_SIZES[0] else wrong[:0]


def _partial_sums(s: Symptoms, places: Indices) -> tuple[Values, Values]:
    """[K + 1, places], and the error at each place."""
    problem = s.sample.problem
    batches, rows, columns = np.unravel_index(places, problem.view)
    a, b = problem.lines(s.sample.inputs, int(batches[0]), rows, columns)
    terms = problem.alpha * (a * b).reshape(len(places), -1)
    sums = np.pad(terms.cumsum(axis=1), [(0, 0), (1, 0)]).T + 0.0
    return sums, (s.actual - s.sample.reference.values).take(places)


def _spell_stretch(tile: MNK, sign: int, stretch: range, length: int) -> str:
    is_tile, is_last = len(stretch) == tile.k and stretch[0] % tile.k == 0, stretch.stop == length
    what = "one K tile" if is_tile else "the end of K" if is_last else "part of K"
    fate = "missing" if sign < 0 else "counted twice"
    return f"{what} is {fate}: the error equals the sum over k = {stretch[0]}..{stretch[-1]}"


def _slightly_off(s: Symptoms) -> str:
    errors = np.abs(s.found - s.true)[~np.isinf(s.found)]  # narrow sums may overflow as well
    share = errors.max(initial=0) / np.abs(s.sample.reference.values).max()
    if len(errors) < _SAMPLE_SIZES[0] // 2 or not share < _SLIGHT:
        return ""
    overflows = ", but for sums that overflow" if len(errors) < len(s.wrong) else ""
    return f"precision is lost: no error is above {share:.1g} of the largest element{overflows}"


def _narrow_accumulator(s: Symptoms) -> str:
    inputs, promised = s.sample.inputs, math.log2(s.sample.contract.accumulator.exact_below)
    sizes = (replace(each, values=np.abs(each.values)) for each in (inputs.a, inputs.b))
    heavy = s.sample.problem.product(*sizes).take(s.wrong).min() / 2
    bits = math.ceil(math.log2(max(heavy, 2)))
    return (
        f"precision is lost in the accumulator: partial sums of {bits} bits go wrong,"
        f" and the contract has {promised:.0f}"
    )


def _wrong_rounding(s: Symptoms) -> str:
    d = s.sample.contract.d
    error, half = np.abs(s.found - s.true), d.spacing(s.true) / 2
    if d.is_integer and (np.abs(s.true) > d.largest).all():
        return f"a sum far past the range of {d} does not saturate"
    if (error == half).all() and (np.abs(s.found) > np.abs(s.true)).all():
        return "ties are rounded away from zero, and not to even"
    if (error < 2 * half).all() and (np.abs(s.found) < np.abs(s.true)).all():
        return f"the output is truncated to {d}, and not rounded to nearest"
    return f"precision is lost on the way to {d}: the sum is rounded twice, or not to nearest even"


def _narrow_output(s: Symptoms) -> str:
    for format in F16, BF16:
        if len(s.wrong) >= _SAMPLE_SIZES[0] and np.array_equal(format.round(s.true), s.found):
            return f"precision is lost: the result passes through {format} on its way to d"
    return ""


def _one_step_off(s: Symptoms) -> str:
    is_neighbour = (np.abs(s.found - s.true) < s.sample.contract.d.spacing(s.true)).all()
    return _wrong_rounding(s) if is_neighbour else ""


def _operands_in_f16(s: Symptoms) -> str:
    sample = s.sample
    a, b = (replace(it, values=F16.round(it.values)) for it in (sample.inputs.a, sample.inputs.b))
    result = exact_reference(sample.problem, sample.contract, replace(sample.inputs, a=a, b=b))
    if not np.array_equal(sample.contract.d.round(result.values), s.actual, equal_nan=True):
        return ""
    return "the operands are rounded to f16, which has too little range or precision"


def _narrow_operands(s: Symptoms) -> str:
    if (np.abs(s.true) > s.sample.contract.d.largest).all():
        return f"a result too large for {s.sample.contract.d} does not overflow as that type does"
    if not s.sample.problem.product(s.sample.inputs.a, s.sample.inputs.b).take(s.wrong).any():
        return "c is narrowed or flushed on its way to d"
    if not s.found.any():
        return "small or subnormal values are flushed to zero"
    if not np.isfinite(s.found).all() or (np.abs(s.found / s.true - 1) > 0.5).any():
        return "a value passes through a type with too little range, or is clamped"
    return "precision is lost in a single term: an input or a product is narrowed or clamped"


def _lost_specials(s: Symptoms) -> str:
    if not np.isnan(s.expected).any() and not np.isfinite(s.found).any():
        return "a NaN or an Inf reaches other elements, as it does through a mask that multiplies"
    if not np.isfinite(s.expected).any():
        return "a NaN or an Inf does not spread as in IEEE 754: 0 * Inf and Inf - Inf are NaN"
    return "zeros, NaN or Inf in the inputs are mishandled"


def _narrow_scalars(s: Symptoms) -> str:
    return "alpha or beta is narrowed or misapplied: simpler scalars are right on such data"


def _one_term(s: Symptoms) -> str:
    return "with one product an output, a value is misread or rounded on its way to d"


in_the_epilogue = _one_of(mistakes.in_the_epilogue)
SIGNATURES: Mapping[str, tuple[Callable[[Symptoms], str], ...]] = {
    Check.EXACT: (
        in_the_epilogue,
        _zeros,
        _one_of(mistakes.of_the_operation),
        _misplaced,
        _narrow_output,
        _one_of(mistakes.early_roundings),
        _one_step_off,
        _one_of(mistakes.in_the_operands),
        _scaled,
        _stretch_of_k,
        _slightly_off,
        _at_the_border,
    ),
    Check.ACCUMULATOR: (_narrow_accumulator,),
    Check.ROUNDING: (
        _one_of(mistakes.early_roundings),
        in_the_epilogue,
        _wrong_rounding,
    ),
    Check.OPERANDS: (_operands_in_f16, _narrow_operands),
    Check.SPECIALS: (_lost_specials,),
    Check.SCALARS: (_narrow_scalars,),
    Check.SCALES: (_one_of(mistakes.narrowings), _one_term),
    Check.BIAS: (_one_of(mistakes.narrowings), _one_term),
}
ON_ANY_DATA = (
    lambda s: "" if np.isfinite(s.sample.reference.values).all() else _lost_specials(s),
    in_the_epilogue,
    _zeros,
    _one_of(mistakes.transposition),
    _one_of(mistakes.early_roundings),
    _one_of(mistakes.in_the_operands),
    _scaled,
    _nearest_stretch_of_k,
    _slightly_off,
)
"""For a GEMM on data that we have not chosen, and that has no one right answer."""
