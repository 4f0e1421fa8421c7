"""`exact_operands`."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_cutlass.assertions.product import contract_of
from pytest_cutlass.core import values
from pytest_cutlass.core.deferred import Tensor, torch
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.families.gemm.candidate import is_k_major
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.formats import BF16, F64, Format, Values
from pytest_cutlass.numerics.packing import pack
from pytest_cutlass.oracle.patterns import Exact, representable
from pytest_cutlass.oracle.problem import MAX_POOLED
from pytest_cutlass.subjects.tensors import dtype

_PIECE_ELEMENTS = 2**22


def exact_operands(
    m: int,
    n: int,
    k: int,
    a: Any = "f16",
    b: Any = None,
    *,
    accumulate: Any = None,
    device: Any = None,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Return a [M, K] and b [K, N], whose product no order of summation rounds.

    They hold small integers, and few outputs are too large for bf16 to hold. A packed or
    block-scaled b is [N, K], as a candidate gets it.

    Args:
        a: A type's name, or a torch dtype. That of `b` is the same by default.
        accumulate: The type of the sums, if that is not the tensor cores' own.

    Raises:
        ValueError: The types do not go together, or an extent does not suit them.
    """
    try:
        keys = {"a": a, "b": b, "accumulate": accumulate}
        if (contract := contract_of(keys)).d != F64:
            contract = replace(contract, d=BF16)
        for name, extent in ("m", m), ("n", n), ("k", k):
            with values.within(name):
                values.count(0, 2**31 - 1, operator.index(extent))
        if max(m, n) * k > MAX_POOLED[0]:
            raise BadInput(f"an operand is past the limit of {MAX_POOLED[0]:,} elements")
        if odd := [it for it in (contract.a, contract.b) if k * it.bits % 8]:
            raise BadInput(f"{k} elements of {odd[0]} are no whole bytes")
    except BadInput as error:
        raise ValueError(f"exact_operands: {error}") from None
    rng, count = np.random.default_rng(seed), max(_PIECE_ELEMENTS // max(k, 1), 1)

    def lines(format: Format, extent: int, is_b: bool) -> Tensor:
        whole = torch.empty(
            extent, k * min(format.bits, 8) // 8, dtype=_stored(format), device=device
        )
        for piece in torch.split(whole, count):
            problem = Gemm(0, len(piece), k) if is_b else Gemm(len(piece), 0, k)
            drawn = Exact(contract, problem.extents, rng).factors()[is_b].reshape(len(piece), k)
            piece.copy_(_tensor(format, representable(format, drawn)))
        return whole

    first, second = lines(contract.a, m, False), lines(contract.b, n, True)
    return first, second if is_k_major(contract.b) else second.T.contiguous()


def _stored(format: Format) -> "torch.dtype":
    return torch.uint8 if format.bits < 8 else dtype(format)


def _tensor(format: Format, lines: Values) -> Tensor:
    memory = torch.from_numpy(format.codes(lines).view(np.uint8))
    return pack(memory, min(format.bits, 8)).view(_stored(format))
