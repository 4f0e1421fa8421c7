"""Mirrors `terms.cuh`: the tensors that a GEMM kernel has besides a, b, c and d."""

import ctypes
from dataclasses import replace
from typing import Any

from pytest_cutlass.core.structures import derived, fields
from pytest_cutlass.emit import library
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.oracle.product import Storage
from pytest_cutlass.subjects.mma import Addresses, MmaKernel

_TENSORS = "scale_a", "scale_b", "zero_a", "zero_b", "sums_a", "sums_b", "bias"


class Terms(ctypes.Structure):
    _fields_ = (*((name, library.Tensor) for name in _TENSORS), *fields(int="group_size"))


def call_with_terms(base: type) -> type[ctypes.Structure]:
    return derived("CallWithTerms", base, ("terms", Terms))


def with_terms_of(subject: MmaKernel, contract: Contract) -> MmaKernel:
    """Under that contract, whose new scales, bias and activation join the id."""
    added = [each for each in contract.terms if each not in subject.contract.terms]
    stem, streamk, _ = subject.id.partition("-streamk")  # known faults' globs expect it last
    id = "-".join([stem, *added]) + streamk
    return replace(subject, id=id, kernel=replace(subject.kernel, id=id), contract=contract)


def with_terms(call: Any, storage: Storage, addresses: Addresses, group_size: int = 0) -> Any:
    terms = Terms(group_size=group_size, bias=library.Tensor(addresses.get("bias")))
    for name, place in storage.scales.items():
        if name in _TENSORS and isinstance(place, Strided):
            setattr(terms, name, library.Tensor.at(addresses.get(name), place))
    return call_with_terms(call.__class__)(call, terms)
