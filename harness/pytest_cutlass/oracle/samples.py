"""A case on one kind of data, with the right answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pytest_cutlass.core.cases import Case
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.oracle import probes, reference
from pytest_cutlass.oracle.comparison import Comparison, compare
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


_RECIPES: Mapping[str, _Recipe] = {
    Check.EXACT: _Recipe(0, Exact, reference.exact_reference),
    Check.BOUND: _Recipe(1, Random, reference.bounded_reference),
    Check.ACCUMULATOR: _Recipe(2, probes.Cancelling, reference.exact_reference),
    Check.ROUNDING: _Recipe(3, probes.Ties, reference.exact_reference),
    Check.OPERANDS: _Recipe(4, probes.Singles, reference.flushing_reference),
    Check.SPECIALS: _Recipe(5, probes.Specials, reference.skipping_reference),
    Check.SCALARS: _Recipe(6, _ExactUnderAnyScalars, reference.scaled_reference),
}
PROBES = Check.ACCUMULATOR, Check.ROUNDING, Check.OPERANDS, Check.SPECIALS, Check.SCALARS
"""In this order, since each probe is blind to the faults that the later ones look for."""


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
        stream, kind, refer = _RECIPES[check]
        contract = case.subject.contract
        rng = np.random.default_rng([case.seed, stream])
        pattern = kind(contract, case.problem.extents, rng)
        problem = case.problem.with_scalars_for(pattern)
        inputs = problem.draw(pattern)
        right = reference.with_slack(refer(problem, contract, inputs), problem, inputs)
        return cls(check, contract, problem, inputs, right)

    def with_unit_scales(self) -> Self:
        a, b = (replace(x, scales=np.ones_like(x.scales)) for x in (self.inputs.a, self.inputs.b))
        inputs, refer = replace(self.inputs, a=a, b=b), _RECIPES[self.check].reference
        return replace(self, inputs=inputs, reference=refer(self.problem, self.contract, inputs))

    def compare(self, output: Operand) -> Comparison:
        d, reference, actual = self.contract.d, self.reference, output.values
        if d.scale:
            return compare_quantized(output, reference, d)
        if self.contract.open_epilogue and d.saturates:
            overflows = np.abs(reference.values) + reference.bound > d.largest
            saturated = np.copysign(d.largest, reference.values)
            actual = np.where(overflows & ~np.isfinite(actual), saturated, actual)
        if reference.or_nan is not None:
            actual = np.where(reference.or_nan & np.isnan(actual), reference.values, actual)
        return compare(actual, reference, d)
