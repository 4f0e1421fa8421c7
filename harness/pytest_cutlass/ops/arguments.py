"""Checks that the public functions share. Like torch, they raise `TypeError` and `ValueError`."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import torch
from torch import Tensor

from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import BadInput

T = TypeVar("T")

PACKED_FP4 = torch.float4_e2m1fn_x2


def strided(tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        found = tensor.layout if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"expected a strided torch tensor, and got {found}")
    return tensor


def plain(tensor: object) -> Tensor:
    """Return the tensor with no gradient or pending negation, so that its bits can be viewed."""
    return strided(tensor).detach().resolve_neg()


def listed(dtypes: Iterable[torch.dtype]) -> str:
    return ", ".join(str(each).removeprefix("torch.") for each in dtypes)


def named(what: str, name: object, choices: Mapping[str, T]) -> T:
    if not isinstance(name, str):
        raise TypeError(f"`{what}` must be one of {', '.join(map(repr, choices))}, and is {name!r}")
    with value_errors():
        return lookup(what, name, choices)


@contextlib.contextmanager
def value_errors() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise ValueError(error) from None
