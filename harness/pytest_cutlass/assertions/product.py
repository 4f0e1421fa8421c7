"""A user's output with its inputs, of which any rows and columns can be judged."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pytest_cutlass.assertions.lines import (
    Lines,
    format_of,
    operand_format,
    stacked,
    values_of,
)
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.families.blockscaled.problem import BlockScaledGemm
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BLOCK_SCALED, F32, TF32
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.patterns import Indices
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.contracts import declared_contract
from pytest_cutlass.subjects.candidate import PLAIN_TYPES


def contract_of(keys: Mapping[str, Any]) -> Contract:
    """From the keys of a `@candidate`. Raises `BadInput`."""
    return declared_contract(keys, Gemm, (*PLAIN_TYPES, *BLOCK_SCALED))


@dataclass(frozen=True)
class GivenProduct:
    out: Tensor
    """[L, M, N], and c and the bias likewise."""
    a: Lines
    b: Lines
    c: Tensor | None
    bias: Tensor | None
    alpha: float
    beta: float
    contract: Contract

    @classmethod
    def read(cls, out: Tensor, a: Tensor, b: Tensor, **given: Any) -> Self:
        """From the arguments of `assert_gemm`. Raises `BadInput`."""
        keys = {"d": format_of("out", out), **{x: given[x] for x in ("activation", "accumulate")}}
        if out.ndim < 2:
            raise BadInput(f"out has shape {list(out.shape)}; give a vector a second extent")
        scale_a, scale_b = (_as_tensor(given[name]) for name in ("scale_a", "scale_b"))
        first = operand_format("a", a, given["a_type"], scale_a, scale_b)
        second = operand_format("b", b, given["b_type"], scale_b, scale_a)
        if first == TF32 and second == F32 and given["b_type"] is None:
            second = TF32
        rows = Lines.read("a", out, a, first, scale_a, given["zero_a"])
        columns = Lines.read("b", out, b, second, scale_b, given["zero_b"])
        if rows.length != columns.length:
            advice = '; for packed integers, give b_type="s4" or "u4"'
            lengths = f"a has a K of {rows.length:,}, and b of {columns.length:,}"
            raise BadInput(lengths + advice * (rows.length == 2 * columns.length))
        alpha, c, bias = _number("alpha", given["alpha"]), given["c"], given["bias"]
        beta = _number("beta", c is not None if given["beta"] is None else given["beta"])
        if beta and c is None:
            raise BadInput("`beta` scales `c`, so give that too")
        if beta:
            keys["c"], c = format_of("c", c), _like("c", c, out.shape)
            if c.numel() and c.data_ptr() == out.data_ptr():
                raise BadInput("c is out itself; clone c before a call that works in place")
        if bias is not None:
            keys["bias"] = format_of("bias", bias)
            bias = _like("bias", bias.reshape(-1), out.shape[-1:]).expand(1, out.shape[-2], -1)
        contract = contract_of(keys | rows.keys("a") | columns.keys("b"))
        batch = out.shape[:-2]
        c = stacked("c", c, batch) if beta else None
        return cls(stacked("out", out, batch), rows, columns, c, bias, alpha, beta, contract)

    @property
    def problem(self) -> Gemm:
        return self._problem(*self.out.shape)

    def window(self, rows: Indices, columns: Indices) -> tuple[Sample, Operand]:
        """Those rows and columns as a problem of their own, and the output there."""
        problem = self._problem(len(self.out), len(rows), len(columns))
        a, b = (
            lines.take(index).mapped(lambda it: np.broadcast_to(it, (len(self.out), *it.shape[1:])))
            for lines, index in ((self.a, rows), (self.b, columns))
        )
        part = np.ix_(rows, columns)
        c = None if self.c is None else values_of(self.c, *part) + np.zeros(problem.shapes.d)
        bias = None if self.bias is None else values_of(self.bias, slice(1), columns)[0]
        sample = Sample.given(self.contract, problem, Inputs(a, b.transposed(), c, bias))
        return sample, Operand(values_of(self.out, *part))

    def _problem(self, batch: int, m: int, n: int) -> Gemm:
        kind = BlockScaledGemm if self.a.format.scale else Gemm
        return kind(m, n, self.a.length, batch, alpha=self.alpha, beta=self.beta)


def _as_tensor(scale: Any) -> Any:
    return (
        torch.tensor(float(scale), dtype=torch.float32)
        if isinstance(scale, numbers.Real)
        else scale
    )


def _number(name: str, value: Any) -> float:
    try:
        return float(torch.as_tensor(value, dtype=torch.float64).detach())
    except (TypeError, ValueError, RuntimeError):
        raise BadInput(f"{name} must be one number") from None


def _like(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    try:
        return tensor.detach().expand(shape)
    except RuntimeError:
        raise BadInput(f"{name} has shape {list(tensor.shape)}, and not {list(shape)}") from None
