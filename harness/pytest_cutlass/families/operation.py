"""The record that each operation has, in its family's `operations.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_cutlass.checks.driver import Checker, Oracle
from pytest_cutlass.emit.configure import Keys, MmaKind
from pytest_cutlass.emit.mma import Mma
from pytest_cutlass.oracle.problem import Problem
from pytest_cutlass.subjects.candidate import Signature
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.search_space import Sweep
from pytest_cutlass.subjects.subject import Subject


class Generator(NamedTuple):
    """How kernels of CUTLASS's generator become subjects of an operation."""

    names: tuple[str, ...]
    """Its names for such kernels: a `GemmKind`, or such as "Conv2d Fprop"."""
    kind: MmaKind
    make: Callable[[Mma, Any], MmaKernel]
    """From our description of one, and its own."""
    plain: Callable[[Any], Any] = lambda operation: operation
    """What is described: the kernel without the features that `make` adds. None if not ours."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Operation:
    problem: type[Problem]
    """With its edge shapes, its settings and its reference."""
    keys: type[Keys]
    make: Callable[[Any], Subject]
    """The built-in subject that such keys choose. Raises `BadInput` with the nearest that works."""
    oracle: Oracle
    signature: Signature | None = None
    """None if there can be no `@candidate` of it."""
    checkers: tuple[Checker, ...] = ()
    """Besides the generic ones."""
    sweep: Callable[[Any, type[Any]], Sweep] = lambda subject, problem: Sweep()
    generators: tuple[Generator, ...] = ()
