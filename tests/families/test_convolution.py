import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import planting
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planting import Given

from pytest_cutlass.core.cases import Expect
from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.verdicts import Check, Outcome, overall
from pytest_cutlass.families.conv import edges as conv_edges
from pytest_cutlass.families.conv.problem import CONVOLUTIONS, Conv2d, Conv2dDgrad
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import F16, F32
from pytest_cutlass.oracle.patterns import Exact
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.registry.kernels import MOST_EDGES
from pytest_cutlass.runner.stages import check_results

HALF = Contract(F16, F16, F32, F32, PLAIN[F32])
TILING = Tiling(MNK(128, 64, 32), MNK(8, 8, 8), (2, 1), stages=7, wave=132)
every_kind = pytest.mark.parametrize("kind", CONVOLUTIONS, ids=lambda kind: kind.operation)


def by_autograd(kind, shapes, a, b, *geometry):
    """Tensors and `shapes`, of x and w, are as torch has them."""
    given = dict(zip(kind.operand_names, (a.double(), b.double()), strict=True))
    x, w = (
        given.get(name, torch.zeros(shape, dtype=torch.float64, requires_grad=True))
        for name, shape in zip("xw", shapes, strict=True)
    )
    y = getattr(torch.nn.functional, f"conv{kind.rank}d")(x, w, None, *geometry)
    if "dy" not in given:
        return y
    return torch.autograd.grad(y, w if "x" in given else x, given["dy"])[0]


def triples(least, most):
    return st.tuples(*[st.integers(least, most)] * 3)


@every_kind
@given(
    size=triples(1, 7),
    taps=triples(1, 4),
    settings=st.fixed_dictionaries(
        {"stride": triples(1, 3), "padding": triples(0, 3), "dilation": triples(1, 3)}
    ),
)
def test_the_reference_and_its_lines_agree_with_autograd(kind, size, taps, settings):
    problem = kind.of(2, size, 3, 4, taps, **settings).under({})
    inputs = problem.draw(Exact(HALF, problem.extents, np.random.default_rng(0)))
    # wgrad's tensors have channels, then the outermost axis, at the end.
    old, new = ((-1, -2), (0, 1)) if kind.direction == "Wgrad" else (-1, 1)
    a, b, d = (
        torch.tensor(values).movedim(old, new)
        for values in (inputs.a.values, inputs.b.values, problem.product(inputs.a, inputs.b))
    )
    shapes = (2, 3, *problem.image[1:-1]), (4, 3, *problem.taps)
    geometry = problem.stride, problem.padding, problem.dilation
    assert d.equal(by_autograd(kind, shapes, a, b, *geometry))
    rows, columns = problem.lines(inputs, 0, *map(np.arange, problem.view[1:]))
    assert np.array_equal(
        np.einsum("mrk,nrk->mn", rows, columns).ravel(), d.movedim(new, old).ravel()
    )


@every_kind
@pytest.mark.parametrize("empty", range(4), ids=["N", "W", "C", "K"])
def test_an_empty_extent_leaves_zeros_or_nothing(kind, empty):
    n, w, c, k = (0 if index == empty else 2 for index in range(4))
    problem = kind.of(n, (3, 3, w), c, k, (2, 2, 2), padding=(1, 1, 1))
    inputs = problem.draw(Exact(HALF, problem.extents, np.random.default_rng(0)))
    assert np.array_equal(problem.product(inputs.a, inputs.b), np.zeros(problem.shapes.d))


@every_kind
def test_edges_are_valid_deep_wide_and_uneven(kind):
    edges = kind.edges(TILING)
    problems = [edge.problem for edge in edges if edge.expect is Expect.ACCEPT]
    assert len(edges) <= MOST_EDGES
    assert not any(each.why_invalid or each.excess or each.is_empty for each in problems)
    assert max(each.reduction_length.blocks(32) for each in problems) > 2 * TILING.stages
    tiles = [
        (math.ceil(each.view.rows / 128), math.ceil(each.view.columns / 64)) for each in problems
    ]
    assert max(map(math.prod, tiles)) > TILING.wave
    for name in "taps", "stride", "padding", "dilation":
        assert any(len(set(getattr(each, name))) == kind.rank for each in problems)
    refused = [edge.problem for edge in edges if edge.expect is Expect.REFUSE]
    assert [(each.image[-1] % 8, each.filters[0] % 8) for each in refused] == [(4, 0), (0, 4)]


def test_a_setting_that_a_kernel_lacks_is_only_in_a_problem_that_it_must_refuse():
    tiling = replace(TILING, fixed={"stride": (1, 1)})
    strided = [edge for edge in Conv2dDgrad.edges(tiling) if edge.problem.stride != (1, 1)]
    assert [edge.expect for edge in strided] == [Expect.REFUSE]
    drawn = Conv2dDgrad.drawn(tiling, lambda count: count - 1)
    assert (drawn.stride, drawn.dilation) == ((1, 1), (3, 3))


def cases_of(kind, compute, **declared):
    """Of a candidate that gives `compute` its operands, and a function for the right answer."""
    first, second = kind.operand_names

    def function(shape, stride, padding, dilation, x=None, w=None, dy=None):
        tensors = {"x": x, "w": w, "dy": dy}
        shapes = [shape if each is None else each.shape for each in (x, w)]

        def right(a, b):
            return by_autograd(kind, shapes, a, b, stride, padding, dilation)

        return compute(tensors[first], tensors[second], right).float()

    (declaration,) = declarations(
        planting.declared(function, kind.operation, device="cpu", **{first: "f16"}, **declared)
    )
    return candidate_cases(declaration, Given(Path(), "", "function", function), function)


def is_right(a, b, right):
    return right(a, b)


@every_kind
def test_the_probes_pass_a_right_function_and_see_sums_in_too_few_bits(kind):
    def keeps_19_bits_of_the_first_half(a, b, right):
        early, axis = a.clone(), 0 if kind.direction == "Wgrad" else 1
        early.narrow(axis, 12, 12).zero_()
        fraction, exponent = torch.frexp(right(early, b))
        return torch.ldexp((fraction * 2**19).round() / 2**19, exponent) + right(a - early, b)

    problem = kind.of(24, (2, 3, 4), 24, 24, (1, 2, 3), padding=(0, 1, 1))
    right, narrow = (cases_of(kind, it)[0] for it in (is_right, keeps_19_bits_of_the_first_half))
    verdicts = check_results(replace(right, problem=problem))
    assert overall(verdicts) is Outcome.PASSED
    assert Check.SPECIALS in {each.check for each in verdicts}
    verdicts = check_results(replace(narrow, problem=problem))
    assert [each.check for each in verdicts if each.outcome is Outcome.FAILED] == [
        Check.ACCUMULATOR
    ]


@every_kind
@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
def test_a_huge_problem_shows_a_fault_in_its_last_period(kind, memory_format, monkeypatch):
    monkeypatch.setattr(conv_edges, "HUGE_ELEMENTS", 2**19)
    monkeypatch.setattr(conv_edges, "_HUGE_SIDE", 12)
    monkeypatch.setattr(conv_edges, "_IMAGE_CHANNELS", 2)

    def loses_the_end(a, b, right):
        a = a.clone()
        a[(-1,) * a.ndim] = 0
        return right(a, b)

    for compute, outcome in (
        (is_right, Outcome.PASSED),
        (loses_the_end, Outcome.FAILED),
    ):
        cases = cases_of(kind, compute, memory_format=memory_format)
        huge = [each for each in cases if each.options.period]
        assert len(huge) == 1 + (kind.direction != "Wgrad")
        for case in huge:
            assert min(map(math.prod, case.problem.shapes[::2])) > 2**15
            assert overall(check_results(case)) is outcome


@pytest.mark.parametrize("kind", [Conv2d, Conv2dDgrad])
@pytest.mark.parametrize("fixed", [{}, {"filter": 2, "stride": 2, "padding": 0, "dilation": 2}])
def test_one_huge_image_shows_a_fault_in_any_of_its_rows(kind, fixed, monkeypatch):
    monkeypatch.setattr(conv_edges, "HUGE_ELEMENTS", 2**19)
    monkeypatch.setattr(conv_edges, "_IMAGE_CHANNELS", 2)

    def wrong_at(share):
        def compute(a, b, right):
            d = right(a, b)
            rows.append(int(share * (d.shape[2] - 1)))
            d[0, 1, rows[-1]] += 1
            return d

        return compute

    def verdict(compute):
        case = [it for it in cases_of(kind, compute, **fixed) if it.options.period][-1]
        assert case.problem.image[0] == 1
        return check_results(case)[0]

    rows = []
    assert verdict(is_right).outcome is Outcome.PASSED
    for share in 0, 0.6, 1:
        assert f"={verdict(wrong_at(share)).finding.first.split('=')[2]}".startswith(
            f"={rows[-1]},"
        )
