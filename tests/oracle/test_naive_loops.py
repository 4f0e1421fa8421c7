"""Each operation's reference against a loop over Python floats, which takes no shortcut."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pytest_cutlass.core.terms import Family
from pytest_cutlass.families.conv.geometry import Conv
from pytest_cutlass.families.conv.problem import Conv2d
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.grouped.problem import GroupedGemm
from pytest_cutlass.families.voxel.problem import Outputs, VoxelConv
from pytest_cutlass.numerics.formats import WHOLE
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs, Product
from pytest_cutlass.oracle.reference import exact_reference, skipping_reference
from pytest_cutlass.registry.catalogue import OPERATIONS

NUMBERS = [0.0, -0.0, 1.0, -2.0, 3.0]
SPECIALS = [math.inf, -math.inf, math.nan]
EXTENTS = st.sampled_from([1, 1, 1, 2, 3, 5])
PRODUCTS = [each.problem for each in OPERATIONS.values() if issubclass(each.problem, Product)]


def gemm_terms(problem):
    """Yields places in d, a and b. None stands for a zero that a does not hold."""
    for batch, m, n, k in np.ndindex(problem.batch, problem.m, problem.n, problem.k):
        yield (batch, m, n), (batch, m, k), (batch, k, n)


def conv_terms(problem):
    (images, *size, channels), (filters, *taps) = problem.image, problem.filters
    settings = problem.stride, problem.padding, problem.dilation
    joined = {}  # from a pixel of y and a tap, to a pixel of x
    for pixel, tap in itertools.product(np.ndindex(*problem.output_size), np.ndindex(*taps)):
        source = [
            p * s - pad + t * d for p, t, s, pad, d in zip(pixel, tap, *settings, strict=True)
        ]
        is_inside = all(0 <= at < extent for at, extent in zip(source, size, strict=True))
        joined[pixel, tap] = tuple(source) if is_inside else None
    triples = [(x, tap, y) for (y, tap), x in joined.items()]
    if problem.direction == "Dgrad":
        back = {(x, tap): y for x, tap, y in triples}
        places = itertools.product(np.ndindex(*size), np.ndindex(*taps))
        triples = [(x, tap, back.get((x, tap))) for x, tap in places]
    for (x, tap, y), (n, c, k) in itertools.product(triples, np.ndindex(images, channels, filters)):
        place = {"x": x and (n, *x, c), "w": (k, *tap, c), "y": y and (n, *y, k)}
        a, b, d = (place[role] for role in problem.roles)
        yield tuple(it and tuple(it[axis] for axis in problem.order) for it in (d, a, b))


def voxel_terms(problem):
    source, target, _ = problem.geometry
    rows = {tuple(site): row for row, site in enumerate(source.tolist())}
    size = problem.kernel_size
    for (out, site), tap in itertools.product(enumerate(target), np.ndindex(size, size, size)):
        row = rows.get(tuple(problem.stride * site + tap - (size - 1) // 2))
        for k, c in np.ndindex(problem.out_channels, problem.in_channels):
            yield (out, k), None if row is None else (row, c), (k, c, *tap)


def grouped_terms(problem):
    rows = itertools.count()
    for group in range(problem.groups or len(problem.rows)):
        for m in itertools.islice(rows, problem.rows[group % len(problem.rows)]):
            for n, k in np.ndindex(problem.n, problem.k):
                yield (0, m, n), (0, m, k), (group, k, n)


TERMS = {Gemm: gemm_terms, GroupedGemm: grouped_terms, Conv: conv_terms, VoxelConv: voxel_terms}


def value(operand, place):
    if place is None:
        return 0.0
    if operand.scales is None:
        return float(operand.values[place])
    batch, row, column = place
    block = batch, row // operand.block[0], column // operand.block[1]
    zero = 0 if operand.zeros is None else operand.zeros[block]
    return float(operand.values[place] - zero) * float(operand.scales[block])


def naive(problem, inputs, skips_zeros=False):
    terms = next(each for kind, each in TERMS.items() if isinstance(problem, kind))
    sums = defaultdict(float)
    for d, a, b in terms(problem):
        if value(inputs.a, a) or not skips_zeros:
            sums[d] += value(inputs.a, a) * value(inputs.b, b)
    groups = {d: b[0] for d, _, b in terms(problem)} if inputs.bias is not None else {}
    result = np.zeros(problem.shapes.d)
    for d in np.ndindex(result.shape):
        addend = problem.beta * float(inputs.c[d]) if problem.beta else 0
        result[d] = problem.alpha * sums[d] + addend
        if groups:  # batches share their bias, and groups do not
            result[d] += inputs.bias[groups[d] % len(inputs.bias), d[-1]]
    return result


@st.composite
def problems(draw, kind):
    def several(choices, count):
        return tuple(draw(choices) for _ in range(count))

    if issubclass(kind, VoxelConv):
        voxels = draw(st.sampled_from(["empty", "single", "single", "2of4", "5of27"]))
        size, stride = draw(st.integers(1, 3)), draw(st.integers(1, 2))
        outputs = draw(st.sampled_from([Outputs.SAME, Outputs.MIXED]))
        return kind(voxels, *several(EXTENTS, 2), size, stride, outputs)
    scalars = {"alpha": draw(st.sampled_from([1, -2])), "beta": draw(st.sampled_from([0, 3]))}
    if issubclass(kind, Gemm):
        return kind(*several(EXTENTS | st.just(0), 3), batch=draw(st.integers(1, 2)), **scalars)
    if issubclass(kind, GroupedGemm):
        rows = several(EXTENTS | st.just(0), draw(st.integers(1, 3)))
        return kind(rows, *several(EXTENTS, 2), groups=draw(st.integers(0, 4)), **scalars)
    small = st.sampled_from([1, 1, 1, 2, 3][: 7 - kind.rank])
    problem = kind(
        several(small, kind.rank + 2),
        several(small, kind.rank + 1),
        stride=several(small, kind.rank),
        padding=several(st.sampled_from([0, 0, 1]), kind.rank),
        dilation=several(small, kind.rank),
        **scalars,
    )
    assume(not problem.why_invalid)
    return problem


@st.composite
def tensors(draw, shape):
    """Each has a mix of its own, so that some are finite and some hold little else."""
    mix = draw(st.lists(st.sampled_from(NUMBERS + SPECIALS), min_size=1, max_size=4))
    mix += NUMBERS * draw(st.sampled_from([0, 1, 4]))
    return np.random.default_rng(draw(st.integers(0, 99))).choice(mix, shape)


@st.composite
def operands(draw, shape, block, has_zeros=False):
    if not block:
        return Operand(draw(tensors(shape)))
    blocks = shape[0], *(-(-extent // size) for extent, size in zip(shape[1:], block, strict=True))
    scales = np.random.default_rng(draw(st.integers(0, 99))).choice([0.5, 1, 4], blocks)
    return Operand(draw(tensors(shape)), scales, block, zeros=2 * scales - 3 if has_zeros else None)


@pytest.mark.parametrize("kind", PRODUCTS, ids=lambda kind: kind.operation)
@given(data=st.data())
def test_the_reference_is_what_a_loop_gives(kind, data):
    problem = data.draw(problems(kind))
    is_scaled = Family.BLOCKSCALED in kind.families or kind.operation == "rowwise_gemm"
    a = data.draw(operands(problem.shapes.a, is_scaled and (1, 2)))
    b = data.draw(operands(problem.shapes.b, is_scaled and (2, 1)))
    inputs = Inputs(a, b, data.draw(tensors(problem.shapes.d)) if problem.beta else None)
    multiplied = naive(problem, inputs)
    np.testing.assert_array_equal(exact_reference(problem, None, inputs).values, multiplied)
    if kind.implicit_zeros:
        reference = skipping_reference(problem, None, inputs)
        np.testing.assert_array_equal(reference.values, naive(problem, inputs, skips_zeros=True))
        np.testing.assert_array_equal(reference.or_nan, np.isnan(multiplied))


@pytest.mark.parametrize("kind", [Gemm, GroupedGemm], ids=lambda kind: kind.operation)
@given(data=st.data())
def test_scales_zero_points_and_a_bias_are_applied_as_in_a_loop(kind, data):
    problem = data.draw(problems(kind))
    assume(problem.k)
    blocks = st.sampled_from([None, (1, 2), (2, 1), (1, WHOLE), (WHOLE, 1), (WHOLE, WHOLE)])
    a, b = (
        data.draw(operands(shape, data.draw(blocks), data.draw(st.booleans())))
        for shape in problem.shapes[:2]
    )
    c = data.draw(tensors(problem.shapes.d)) if problem.beta else None
    inputs = Inputs(a, b, c, data.draw(tensors(problem.bias_shape)))
    with np.errstate(invalid="ignore"):
        expected = naive(problem, inputs)
    np.testing.assert_array_equal(exact_reference(problem, None, inputs).values, expected)


@given(data=st.data())
def test_the_voxel_gradients_are_what_a_loop_gives(data):
    problem = data.draw(problems(VoxelConv))
    x, w, upstream = (data.draw(tensors(shape)) for shape in problem.shapes)
    of_x, of_w = np.zeros(x.shape), np.zeros(w.shape)
    with np.errstate(invalid="ignore"):
        for d, a, b in voxel_terms(problem):
            if a is not None:
                of_x[a] += upstream[d] * w[b]
                of_w[b] += upstream[d] * x[a]
        found = problem.gradients(x, w, upstream)
    np.testing.assert_array_equal(found[0], of_x)
    np.testing.assert_array_equal(found[1], of_w)


def test_one_zero_pixel_times_an_infinite_weight_is_nan():
    problem = Conv2d((1, 1, 1, 1), (5, 1, 1), stride=(3, 1), dilation=(1, 2))
    w = np.array([1, -np.inf, 2, 0, 3]).reshape(problem.shapes.b)
    inputs = Inputs(Operand(np.zeros(problem.shapes.a)), Operand(w), None)
    found = exact_reference(problem, None, inputs).values.ravel()
    np.testing.assert_array_equal(found, [0, np.nan, 0, 0, 0])
