"""`assert_gemm`."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pytest_cutlass.assertions.lines import Lines, format_of, operand_format, stacked
from pytest_cutlass.assertions.product import GivenProduct, contract_of
from pytest_cutlass.assertions.sampling import around, chosen_lines
from pytest_cutlass.checks.diagnosis.causes import first_error, worst_share
from pytest_cutlass.checks.diagnosis.location import element, where
from pytest_cutlass.checks.diagnosis.signatures import ON_ANY_DATA, SIGNATURES, Symptoms
from pytest_cutlass.core.deferred import Tensor
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Finding
from pytest_cutlass.numerics.formats import F32, TF32
from pytest_cutlass.oracle.patterns import Indices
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
    try:
        format_of("out", out)
        if out.ndim < 2:
            raise BadInput(f"out has shape {list(out.shape)}; give a vector a second extent")
        first = operand_format("a", a, a_type, scale_a, scale_b)
        second = operand_format("b", b, b_type, scale_b, scale_a)
        if first == TF32 and second == F32 and b_type is None:
            second = TF32
        lines_a = Lines.read("a", out, a, first, scale_a, zero_a)
        lines_b = Lines.read("b", out, b, second, scale_b, zero_b)
        given = _given(out, lines_a, lines_b, c, bias, float(alpha), beta)
        keys = given.keys | {"activation": activation, "accumulate": accumulate}
        contract = contract_of(keys)
    except BadInput as error:
        raise ValueError(f"assert_gemm: {error}") from None
    if out.numel() and (finding := _judge(given, keys)):
        headline, _, more = str(finding).partition("\n")
        name = "-".join([contract.id, *contract.terms])
        raise AssertionError(
            f"gemm {name}, {given.problem.id}: {headline}\n{textwrap.indent(more, '  ')}"
        )


def _given(
    out: Tensor, a: Lines, b: Lines, c: Tensor | None, bias: Tensor | None, alpha: float, beta: Any
) -> GivenProduct:
    (*batch, m, n), beta = out.shape, float(c is not None if beta is None else beta)
    if a.length != b.length:
        advice = '; for packed integers, give b_type="s4" or "u4"' * (a.length == 2 * b.length)
        raise BadInput(f"a has a K of {a.length:,}, and b of {b.length:,}{advice}")
    if beta and c is None:
        raise BadInput("`beta` scales `c`, so give that too")
    if (
        c is not None
        and format_of("c", c)
        and c.numel()
        and c.data_ptr() == out.data_ptr()
        and beta
    ):
        raise BadInput("c is out itself; clone c before a call that works in place")

    def spread(name: str, tensor: Tensor, rows: int) -> Tensor:
        format_of(name, tensor)
        try:
            whole = tensor.expand(*tensor.shape[:-2], rows, n)
        except RuntimeError:
            raise BadInput(
                f"{name} has shape {list(tensor.shape)}, and out {list(out.shape)}"
            ) from None
        return stacked(name, whole, (*batch,) if name == "c" else ()).expand(-1, m, -1)

    addend = spread("c", c, m) if c is not None and beta else None
    bias = None if bias is None else spread("bias", bias, 1)
    return GivenProduct(stacked("out", out, (*batch,)), a, b, addend, bias, alpha, beta)


def _judge(given: GivenProduct, keys: Mapping[str, Any]) -> Finding | None:
    contract, view = contract_of(keys), given.problem.view
    rows, columns = chosen_lines(given, contract.activation)
    sample, actual = given.window(contract, rows, columns)
    if not (comparison := sample.compare(actual)).wrong.size:
        return _if_zeros_would_pass(sample)
    if is_sampled := sample.problem.view != view:
        _, row, column = np.unravel_index(comparison.wrong[0], sample.problem.view)
        (m, n), first = view[1:], (int(rows[row]), int(columns[column]))
        more = around(rows, first[0], m), around(columns, first[1], n)
        wider, output = given.window(contract, *more)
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
    return finding.noting("hint", next(_hints(given, keys, rows, columns), ""))


def _if_zeros_would_pass(sample: Sample) -> Finding | None:
    if not sample.zeros_would_pass:
        return None
    contract = sample.contract
    types = f'a="{contract.a}", b="{contract.b}"'
    advice = f"use exact operands, as from `a, b = exact_operands(m, n, k, {types})`"
    if sample.check != Check.BOUND:
        advice = "use exact operands with scales that are powers of two, and large enough for d"
    finding = Finding("the error bound is so wide that zeros would meet it, so it shows nothing")
    return finding.noting("hint", advice)


def _hints(
    given: GivenProduct, keys: Mapping[str, Any], rows: Indices, columns: Indices
) -> Iterator[str]:
    others = {'accumulate="f16"': {"accumulate": "f16"}}
    if keys["a"] == keys["b"] == F32:
        others = {'a_type="tf32"': {"a": "tf32", "b": "tf32"}} | others
    for words, changes in others.items():
        try:
            sample, actual = given.window(contract_of({**keys, **changes}), rows, columns)
        except BadInput:
            continue
        if not (sample.zeros_would_pass or sample.compare(actual).wrong.size):
            yield f"it passes with {words}; if that precision is meant, say so"
