"""A user's output with its inputs, of which any rows and columns can be judged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_cutlass.assertions.lines import Index, Lines, format_of, values_of
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.families.blockscaled.problem import BlockScaledGemm
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BLOCK_SCALED, WHOLE, Values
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

    @property
    def problem(self) -> Gemm:
        batch, m, n = self.out.shape
        return self._problem(batch, m, n)

    @property
    def keys(self) -> dict[str, Any]:
        """Those with which a `@candidate` would get such tensors."""
        others = {"d": self.out, "c": self.c, "bias": self.bias}
        keys: dict[str, Any] = {x: format_of(x, it) for x, it in others.items() if it is not None}
        for name, lines, word in ("a", self.a, "row"), ("b", self.b, "column"):
            keys[name] = lines.format
            if lines.scales is not None and not lines.format.scale:
                count, vector = lines.block
                if vector == WHOLE:
                    block = "tensor" if count == WHOLE else word
                else:
                    sides = min(count, lines.elements.shape[1], 4096), vector
                    block = "x".join(map(str, sides if name == "a" else sides[::-1]))
                scale = format_of(f"scale_{name}", lines.scales)
                keys |= {f"scale_{name}": block, f"zero_{name}": lines.zeros is not None}
                keys["scale_type"] = "f32" if scale.bits > 32 else scale
        return keys

    def window(self, contract: Contract, rows: Indices, columns: Indices) -> tuple[Sample, Operand]:
        """Those rows and columns as a problem of their own, and the output there."""
        problem = self._problem(len(self.out), len(rows), len(columns))
        a, b = (
            lines.take(index).mapped(lambda it: np.broadcast_to(it, (len(self.out), *it.shape[1:])))
            for lines, index in ((self.a, rows), (self.b, columns))
        )
        c = None if self.c is None else _part(self.c, rows, columns) + np.zeros(problem.shapes.d)
        bias = None if self.bias is None else _part(self.bias, slice(1), columns)[0]
        sample = Sample.given(contract, problem, Inputs(a, b.transposed(), c, bias))
        return sample, Operand(_part(self.out, rows, columns))

    def _problem(self, batch: int, m: int, n: int) -> Gemm:
        kind = BlockScaledGemm if self.a.format.scale else Gemm
        return kind(m, n, self.a.length, batch, alpha=self.alpha, beta=self.beta)


def _part(tensor: Tensor, rows: Index, columns: Indices) -> Values:
    """Picked on its device, since whole rows may be long."""
    codes = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))
    if not isinstance(rows, slice):
        rows = rows[:, None]
    return values_of(codes[:, rows, columns].view(tensor.dtype))
