"""A case on one kind of data, with the right answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.oracle import probes, reference
from pytest_cutlass.oracle.comparison import Comparison, compare, zeros_would_pass
from pytest_cutlass.oracle.exactness import strictest_check
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Exact, Pattern, Random
from pytest_cutlass.oracle.product import Inputs, Product
from pytest_cutlass.oracle.quantized import compare_quantized
from pytest_cutlass.oracle.reference import Reference


class _ExactUnderAnyScalars(Exact):
    scalars = Pattern.scalars


class _Recipe(NamedTuple):
    stream: int
    """Joins the case's seed. It never changes, or old reports would hold other data."""
    pattern: type[Pattern]
    reference: Callable[[Product, Contract, Inputs], Reference]
    suits: Callable[[Contract], object] = lambda contract: True

    def refer(self, problem: Product, contract: Contract, inputs: Inputs) -> Reference:
        linear = reference.with_slack(self.reference(problem, contract, inputs), problem, inputs)
        return reference.activated(linear, contract)


def _has_own_scales(contract: Contract) -> bool:
    """Those that the tensor cores apply have each of their codes tried by `operands`."""
    return bool(contract.a.scale or contract.b.scale) and not contract.a.is_block_scaled


_RECIPES: Mapping[str, _Recipe] = {
    Check.EXACT: _Recipe(0, Exact, reference.exact_reference),
    Check.BOUND: _Recipe(1, Random, reference.bounded_reference),
    Check.ACCUMULATOR: _Recipe(2, probes.Cancelling, reference.exact_reference),
    Check.ROUNDING: _Recipe(3, probes.Ties, reference.rounding_reference),
    Check.OPERANDS: _Recipe(4, probes.Singles, reference.flushing_reference),
    Check.SPECIALS: _Recipe(5, probes.Specials, reference.skipping_reference),
    Check.SCALARS: _Recipe(6, _ExactUnderAnyScalars, reference.scaled_reference),
    Check.SCALES: _Recipe(7, probes.Scales, reference.one_term_reference, _has_own_scales),
    Check.BIAS: _Recipe(8, probes.Bias, reference.one_term_reference, lambda it: it.bias),
}
PROBES = tuple(name for name in _RECIPES if name not in (Check.EXACT, Check.BOUND))
"""In this order, since each probe is blind to the faults that the later ones look for."""


def probes_for(contract: Contract) -> list[str]:
    return [name for name in PROBES if _RECIPES[name].suits(contract)]


@dataclass(frozen=True, eq=False)
class Sample:
    check: str
    contract: Contract
    problem: Product
    """With the scalars that suit the data."""
    inputs: Inputs
    reference: Reference

    @classmethod
    def draw(cls, case: Case[Any, Any], check: str) -> Self:
        recipe, contract = _RECIPES[check], case.subject.contract
        rng = np.random.default_rng([case.seed, recipe.stream])
        pattern = recipe.pattern(contract, case.problem.extents, rng)
        problem = case.problem.with_scalars_for(pattern)
        inputs = problem.draw(pattern)
        return cls(check, contract, problem, inputs, recipe.refer(problem, contract, inputs))

    @classmethod
    def given(cls, contract: Contract, problem: Product, inputs: Inputs) -> Self:
        """On a user's data, with the narrowest bound that its values allow."""
        with np.errstate(all="ignore"):
            check = strictest_check(problem, contract, inputs)
            return cls(
                check, contract, problem, inputs, _RECIPES[check].refer(problem, contract, inputs)
            )

    def with_inputs(self, **changes: Any) -> Self:
        inputs, refer = replace(self.inputs, **changes), _RECIPES[self.check].refer
        return replace(self, inputs=inputs, reference=refer(self.problem, self.contract, inputs))

    def with_unit_scales(self) -> Self:
        operands = {"a": self.inputs.a, "b": self.inputs.b}
        scaled = {name: it for name, it in operands.items() if it.scales is not None}
        ones = {name: replace(it, scales=np.ones_like(it.scales)) for name, it in scaled.items()}
        return self.with_inputs(**ones)

    @property
    def zeros_would_pass(self) -> bool:
        """An activation takes what is negative to about zero, so that does not count."""
        right = self.reference
        if self.contract.activation.rounds:
            right = replace(right, values=right.values.clip(0))
        return zeros_would_pass(right, self.contract.d)

    def compare(self, output: Operand) -> Comparison:
        d, reference, actual = self.contract.d, self.reference, output.values
        if d.scale:
            return compare_quantized(output, reference, d)
        if self.contract.open_epilogue and d.saturates:
            overflows = np.abs(reference.values) + reference.bound > d.largest
            saturated = np.copysign(d.largest, reference.values)
            actual = np.where(overflows & ~np.isfinite(actual), saturated, actual)
        if d.is_integer:  # what becomes of a NaN is not specified
            actual = np.where(np.isnan(reference.values), np.nan, actual)
        if reference.or_nan is not None:
            is_nan = reference.or_nan & (np.isnan(actual) | d.is_integer)
            actual = np.where(is_nan, reference.values, actual)
        return compare(actual, reference, d)
