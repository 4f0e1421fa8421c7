"""Known mistakes, each with the sample whose right answer a subject that makes it would give."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.formats import BF16, F16, WHOLE, Format, Values
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.reference import Reference, activated
from pytest_cutlass.oracle.samples import Sample

Mistakes = Iterator[tuple[str, Sample]]
_Misreadings = Iterator[tuple[str, Operand]]
_MOST_SPLITS = 4


def of_the_operation(sample: Sample) -> Mistakes:
    problem, inputs = sample.problem, sample.inputs
    for cause, product in problem.known_mistakes(inputs.a, inputs.b):
        yield cause, _giving(sample, problem.alpha * product + problem.addend(inputs))


def transposition(sample: Sample) -> Mistakes:
    right = sample.reference
    values, bound = (it.mT.reshape(it.shape) for it in (right.values, right.bound))
    yield "the output is transposed", replace(sample, reference=Reference(values, bound))


def in_the_operands(sample: Sample) -> Mistakes:
    operands = {"a": sample.inputs.a, "b": sample.inputs.b}
    for name, operand in operands.items():
        misreadings = itertools.chain(
            _of_elements(name, operand, getattr(sample.contract, name)),
            _of_scales(name, operand),
            _of_zero_points(name, operand),
        )
        for cause, misread in misreadings:
            yield cause, sample.with_inputs(**{name: misread})
    if all(each.scales is not None for each in operands.values()):
        for both in zip(*map(_shifted_scales, operands, operands.values()), strict=True):
            cause = "the scales of a and b are off by one block"
            yield cause, sample.with_inputs(a=both[0], b=both[1])


def in_the_epilogue(sample: Sample) -> Mistakes:
    problem, contract, inputs = sample.problem, sample.contract, sample.inputs
    if (bias := inputs.bias) is not None:
        yield "the bias is left out", sample.with_inputs(bias=None)
        first = np.broadcast_to(bias[0], bias.shape)
        yield "every group takes the first group's bias", sample.with_inputs(bias=first)
        for count in range(2, _MOST_SPLITS + 1):
            cause = f"the bias is added {count} times, as if by each part of a split K"
            yield cause, sample.with_inputs(bias=count * bias)
        added, rows = problem.spread_bias(bias), np.arange(problem.view.rows)
        rest = problem.alpha * problem.product(inputs.a, inputs.b) + problem.addend(inputs) - added
        along_m = bias[0].take(rows[:, None], mode="wrap")
        yield "the bias runs along M, and not along N", _giving(sample, rest + along_m)
        for factor in problem.alpha, problem.alpha * _first_scales(sample):
            yield "the bias is scaled too", _giving(sample, rest + factor * added)
        linear = replace(sample, contract=replace(contract, activation=Activation.NONE))
        late = _giving(linear, contract.activation.of(rest) + added)
        yield "the activation comes before the bias", late
    for other in Activation if contract.activation is not Activation.NONE else ():
        cause = f'it computes another function; if that is meant, say activation="{other}"'
        with_other = replace(sample, contract=replace(contract, activation=other)).with_inputs()
        yield "the activation is left out" if other is Activation.NONE else cause, with_other
    if contract.d.is_integer:
        d, whole = contract.d, np.rint(sample.reference.values)
        wrapped = (whole - d.lowest) % 2**d.bits + d.lowest
        yield f"the output wraps, where {d} should saturate", _giving(sample, wrapped)
        yield f"it stops one short of {d}'s lowest value", _giving(sample, whole.clip(d.lowest + 1))


def early_roundings(sample: Sample) -> Mistakes:
    problem, inputs, d = sample.problem, sample.inputs, sample.contract.d
    twice = f"it is rounded twice: the product is rounded to {d} before"
    addend = problem.addend(inputs)
    if inputs.c is not None or inputs.bias is not None:
        product = d.round(problem.alpha * problem.product(inputs.a, inputs.b))
        what = "c" if inputs.bias is None else "the bias"
        yield f"{twice} {what} is added", _giving(sample, product + addend)
    if WHOLE in (inputs.a.block[1], inputs.b.block[0]):
        sums = d.round(problem.product(Operand(inputs.a.centred), Operand(inputs.b.centred)))
        scaled = problem.alpha * _first_scales(sample) * sums
        yield f"{twice} it is scaled", _giving(sample, scaled + addend)


def narrowings(sample: Sample) -> Mistakes:
    inputs = sample.inputs
    for format in BF16, F16:
        for name, operand in ("a", inputs.a), ("b", inputs.b):
            if operand.scales is not None:
                narrowed = {name: replace(operand, scales=format.round(operand.scales))}
                yield f"scale_{name} is narrowed to {format}", sample.with_inputs(**narrowed)
        if inputs.bias is not None:
            bias = format.round(inputs.bias)
            yield f"the bias is narrowed to {format}", sample.with_inputs(bias=bias)


def _giving(sample: Sample, values: Values) -> Sample:
    """Those values, before the activation: exactly, unless the data has no one right answer."""
    is_bounded = sample.check in (Check.BOUND, Check.SCALARS)
    linear = Reference(values, sample.reference.bound if is_bounded else np.zeros(values.shape))
    return replace(sample, reference=activated(linear, sample.contract))


def _first_scales(sample: Sample) -> Values:
    """What multiplies each element of d, if its scales are the same all along K."""
    a, b = (each.element_scales for each in (sample.inputs.a, sample.inputs.b))
    return sample.problem.product(Operand(a[..., :1]), Operand(b[..., :1, :]))


def _along_k(name: str) -> int:
    return -1 if name == "a" else -2


def _of_elements(name: str, operand: Operand, format: Format) -> _Misreadings:
    values, axis = operand.values, _along_k(name)
    if values.ndim == 3:
        # Stored as its transpose, or its memory read in the other order.
        for other in values.mT.reshape(values.shape), values.reshape(values.mT.shape).mT:
            yield f"{name} is read transposed", replace(operand, values=other)
    if format.bits == 4:
        swapped = values.take(np.arange(values.shape[axis]) ^ 1, axis, mode="clip")
        cause = f"the nibbles of {name} are swapped: the even element is the low one"
        yield cause, replace(operand, values=swapped)
    if format.is_integer:
        unsigned = values % 2**format.bits
        yield f"the sign of {name} is not extended", replace(operand, values=unsigned)


def _of_scales(name: str, operand: Operand) -> _Misreadings:
    if (scales := operand.scales) is None:
        return
    yield f"the scales of {name} are ignored", Operand(operand.centred)
    for each in _shifted_scales(name, operand):
        yield f"the scales of {name} are off by one block", each
    first = np.full_like(scales, scales.flat[0] if scales.size else 1)
    yield f"the first scale of {name} serves for all", replace(operand, scales=first)


def _shifted_scales(name: str, operand: Operand) -> Iterator[Operand]:
    scales = cast(Values, operand.scales)
    blocks = np.arange(scales.shape[_along_k(name)])
    for shift, mode in itertools.product((-1, 1), ("wrap", "clip")):
        yield replace(operand, scales=scales.take(blocks + shift, _along_k(name), mode=mode))  # type: ignore[call-overload]


def _of_zero_points(name: str, operand: Operand) -> _Misreadings:
    if (zeros := operand.zeros) is None or operand.scales is None:
        return
    for fate, others in (
        ("ignored", 0 * zeros),
        ("added, and not subtracted", -zeros),
        ("off by 1", zeros + 1),
        ("off by 1", zeros - 1),
        ("not scaled", zeros / operand.scales),
    ):
        yield f"the zero points of {name} are {fate}", replace(operand, zeros=others)
