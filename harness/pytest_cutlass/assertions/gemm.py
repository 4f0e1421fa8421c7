"""`assert_gemm`."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pytest_cutlass.assertions.product import GivenProduct
from pytest_cutlass.assertions.sampling import around, chosen_lines
from pytest_cutlass.checks.diagnosis.causes import first_error, worst_share
from pytest_cutlass.checks.diagnosis.location import element, where
from pytest_cutlass.checks.diagnosis.signatures import ON_ANY_DATA, SIGNATURES, Symptoms
from pytest_cutlass.core.deferred import Tensor
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Finding
from pytest_cutlass.numerics.formats import F32
from pytest_cutlass.oracle.comparison import zeros_would_pass
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.reference import Reference
from pytest_cutlass.oracle.samples import Sample

_TILE = MNK(32, 32, 32)  # nominal


def assert_gemm(
    out: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    c: Tensor | None = None,
    alpha: Any = 1,
    beta: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    zero_a: Any = None,
    zero_b: Any = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    accumulate: Any = None,
    a_type: Any = None,
    b_type: Any = None,
) -> None:
    """Assert that `out` is activation(alpha * (a @ b) + beta * c + bias), within a derived bound.

    The tensors may be on any device, and have any strides and leading batch extents. Data that has
    one right answer, as `exact_operands` makes it, must give that very answer. Of a large product,
    a sample is judged.

    Args:
        out: [M, N].
        a: [M, K]. Four-bit elements are packed along K, the even one low.
        b: [K, N]. If it is packed or block-scaled, it may be [N, K] too.
        beta: 1 by default, if there is a c.
        scale_a: A number, one for each row, or [blocks of M, blocks of K]. Flat block scales are
            swizzled ones.
        scale_b: Likewise, in b's orientation.
        zero_a: Subtracted from a before it is scaled, in the shape of its scales. So is `zero_b`.
        bias: [N].
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        accumulate: The type of the sums, if that is not the tensor cores' own.
        a_type: For what a dtype does not say, such as "tf32" or "s4"; `b_type` likewise.

    Raises:
        AssertionError: An element is wrong, or the bound is so wide that zeros would meet it.
        ValueError: The arguments make no product.
    """
    __tracebackhide__ = True
    arguments = {name: value for name, value in locals().items() if not name.startswith("_")}
    try:
        given = GivenProduct.read(**arguments)
    except BadInput as error:
        raise ValueError(f"assert_gemm: {error}") from None
    if out.numel() and (finding := _judge(given, arguments)):
        headline, _, more = str(finding).partition("\n")
        name = "-".join([given.contract.id, *given.contract.terms])
        message = f"gemm {name}, {given.problem.id}: {headline}\n{textwrap.indent(more, '  ')}"
        raise AssertionError(message.rstrip())


def _judge(given: GivenProduct, arguments: Mapping[str, Any]) -> Finding | None:
    view, (rows, columns) = given.problem.view, chosen_lines(given)
    sample, actual = given.window(rows, columns)
    if not (comparison := sample.compare(actual)).wrong.size:
        return _why_it_shows_nothing(sample)
    if is_sampled := sample.problem.view != view:
        _, row, column = np.unravel_index(comparison.wrong[0], sample.problem.view)
        (m, n), first = view[1:], (int(rows[row]), int(columns[column]))
        more = around(rows, first[0], m), around(columns, first[1], n)
        wider, output = given.window(*more)
        if wider.check == sample.check:  # or the further lines are not exact
            (rows, columns), sample, actual, comparison = more, wider, output, wider.compare(output)
    batch, row, column = np.unravel_index(comparison.wrong, sample.problem.view)
    wrong = np.ravel_multi_index((batch, rows[row], columns[column]), view)
    signatures = SIGNATURES[Check.EXACT] if sample.check == Check.EXACT else ON_ANY_DATA
    with np.errstate(all="ignore"):
        symptoms = Symptoms(sample, actual.values, comparison.wrong, _TILE)
        likely = next(filter(None, (each(symptoms) for each in signatures)), "")
    finding = Finding(
        f"{len(wrong):,} of {actual.values.size:,}{' sampled' * is_sampled} elements wrong",
        first=f"{element(given.problem, wrong[0])} {first_error(sample, actual, comparison)}",
        worst=worst_share(sample, comparison),
        where=where(view, _TILE, wrong),
        likely=likely,
    )
    return finding.noting("hint", next(_hints(given, arguments, rows, columns), ""))


def _why_it_shows_nothing(sample: Sample) -> Finding | None:
    """A bias or a c must not make up for a product that could as well be left out."""
    contract, right = sample.contract, sample.reference
    is_decided = np.abs(right.values) <= contract.d.largest
    if not (is_decided if right.or_nan is None else is_decided & ~right.or_nan).any():
        return Finding(
            f"each right element is NaN or too large for {contract.d}, so it shows nothing"
        )
    with np.errstate(all="ignore"):
        rest = contract.activation.of(sample.problem.addend(sample.inputs) + 0 * right.values)
        rounding = contract.d.spacing(rest) / 2 * (rest != 0)
        gain = (
            right.values.clip(0) - rest.clip(0)
            if contract.activation.rounds
            else right.values - rest
        )
    if not zeros_would_pass(Reference(gain, right.bound + rounding), contract.d):
        return None
    call = f'`a, b = exact_operands(m, n, k, a="{contract.a}", b="{contract.b}")`'
    advice = f"use exact operands, as from {call}"
    if contract.a.scale or contract.b.scale:
        advice += ", and scales that are powers of two"
    if sample.check == Check.EXACT:
        advice = f"use exact operands and scales so large that {contract.d} shows their product"
    what = "a product of zeros" if rest.any() else "zeros"
    finding = Finding(f"the error bound is so wide that {what} would meet it, so it shows nothing")
    return finding.noting("hint", advice)


def _hints(
    given: GivenProduct, arguments: Mapping[str, Any], rows: Indices, columns: Indices
) -> Iterator[str]:
    scales = {x: arguments[x] for x in ("scale_a", "scale_b") if hasattr(arguments[x], "flatten")}
    flat = {name: each.flatten() for name, each in scales.items()}
    others: dict[str, dict[str, Any]] = {f"{x}={x}.flatten()": {x: it} for x, it in flat.items()}
    if len(flat) > 1:
        others[", ".join(others)] = flat
    if given.contract.a == given.contract.b == F32:
        others['a_type="tf32"'] = {"a_type": "tf32"}
    others['accumulate="f16"'] = {"accumulate": "f16"}
    for words, changes in others.items():
        try:
            sample, actual = GivenProduct.read(**{**arguments, **changes}).window(rows, columns)
        except BadInput:
            continue
        if not (sample.compare(actual).wrong.size or _why_it_shows_nothing(sample)):
            yield f"it passes with {words}; if that is meant, say so"
