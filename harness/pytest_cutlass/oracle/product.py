"""What the operations that multiply have in common."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pytest_cutlass.core.values import Scalar
from pytest_cutlass.numerics.bounds import Addend, Contract, ReductionLength
from pytest_cutlass.numerics.formats import Bytes, Format, Values
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.numerics.storage import POISON, Strided
from pytest_cutlass.oracle.operand import Operand, scales_shape
from pytest_cutlass.oracle.patterns import Extents, Indices, Pattern
from pytest_cutlass.oracle.problem import Problem

HUGE_ELEMENTS = 2**31 + 2**24
"""Well past where a 32-bit offset wraps."""
NORM = 0.296875
"""What a block-scaled d is multiplied by before it is quantised: its global scale's inverse."""


@dataclass(frozen=True)
class Inputs:
    a: Operand
    b: Operand
    c: Values | None
    """None where beta is 0: it must not be read then."""


class Shapes(NamedTuple):
    a: tuple[int, ...]
    b: tuple[int, ...]
    d: tuple[int, ...]


class View(NamedTuple):
    """d as the matrices of a GEMM."""

    batch: int
    rows: int
    columns: int


Layout = Strided | Interleaved


@dataclass(frozen=True)
class Storage:
    a: Strided
    b: Strided
    c: Strided
    d: Strided
    scales: Mapping[str, Layout] = field(default_factory=dict)
    """By the name of their buffer. Each is [L, lines, blocks], where b's lines are its columns."""
    scale_padding: int = POISON

    @property
    def matrices(self) -> dict[str, Strided]:
        return {"a": self.a, "b": self.b, "c": self.c, "d": self.d}

    @property
    def outputs(self) -> dict[str, Layout]:
        return {"d": self.d} | {name: it for name, it in self.scales.items() if name == "scale_d"}

    def with_scales(
        self,
        problem: "Product",
        contract: Contract,
        lay_out: Callable[[str, Format, tuple[int, ...]], Layout],
        padding: int = 0,
    ) -> Self:
        (a, (batch, k, n), d), formats = problem.shapes, (contract.a, contract.b, contract.d)
        scales = {
            f"scale_{name}": lay_out(name, format.scale, scales_shape(format, lines))
            for name, format, lines in zip("abd", formats, (a, (batch, n, k), d), strict=True)
            if format.scale
        }
        return replace(self, scales=scales, scale_padding=padding)

    def encode(self, inputs: Inputs) -> dict[str, Bytes]:
        return {"a": self.a.encode(inputs.a.values), **self.encode_all_but_a(inputs)}

    def encode_all_but_a(self, inputs: Inputs) -> dict[str, Bytes]:
        buffers = {"b": self.b.encode(inputs.b.stored), "c": self.c.encode(inputs.c)}
        for name, lines in ("scale_a", inputs.a), ("scale_b", inputs.b.transposed()):
            if name in self.scales:
                buffers[name] = self.scales[name].encode(lines.scales, self.scale_padding)
        if "scale_d" in self.scales:
            buffers["norm"] = np.array([NORM], np.float32).view(np.uint8)
        return buffers

    def decode(self, buffers: Mapping[str, Bytes]) -> Operand:
        """The output."""
        d, *scales = (layout.decode(buffers[name]) for name, layout in self.outputs.items())
        return Operand.in_format(self.d.format, d, *scales) if scales else Operand(d)


@dataclass(frozen=True, kw_only=True)
class Product(Problem):
    """d = alpha * (a . b) + beta * c, where each operation has its own product."""

    settings: ClassVar[tuple[str, ...]] = ("alpha", "beta")
    implicit_zeros: ClassVar[bool] = False
    """a has zeros that a subject may skip, so their product with an Inf has no one answer."""
    sparsity: ClassVar[int] = 1
    """Elements of K for each one that is stored and multiplied."""
    outer_axis: ClassVar[int] = 0
    """The axis of a and of d along which a huge problem's data repeats."""

    alpha: Scalar = 1
    beta: Scalar = 0

    def with_length(self, length: int) -> Self | None:
        """With another reduction length; None if no one extent gives that."""
        return None

    def with_outer(self, extent: int) -> Self:
        """Only for an operation that has a `huge` problem."""
        raise NotImplementedError

    @property
    @abc.abstractmethod
    def view(self) -> View: ...

    @property
    @abc.abstractmethod
    def shapes(self) -> Shapes: ...

    @property
    @abc.abstractmethod
    def reduction_length(self) -> ReductionLength: ...

    @abc.abstractmethod
    def product(self, a: Operand, b: Operand) -> Values:
        """The CPU reference of a . b, in float64."""

    @abc.abstractmethod
    def lines(
        self, inputs: Inputs, batch: int, rows: Indices, columns: Indices
    ) -> tuple[Values, Values]:
        """The factors behind some rows and some columns of the view, each [count, runs, length]."""

    @property
    def flops(self) -> int:
        """Pruned entries and a convolution's padding count, as is usual."""
        return 2 * self.most_products

    @property
    def most_products(self) -> int:
        return math.prod(self.shapes.d) * self.reduction_length.products * self.sparsity

    @property
    def index_names(self) -> str:
        """A letter for each axis of d, where their order is not plain."""
        return ""

    @property
    def unread(self) -> tuple[str, ...]:
        return () if self.beta else ("c",)

    def addend(self, inputs: Inputs) -> Addend:
        return 0.0 if inputs.c is None else self.beta * inputs.c

    def magnitude(self, a: Operand, b: Operand) -> Values:
        """What the error of each output is proportional to, given non-negative operands."""
        return self.product(a, b)

    def known_mistakes(self, a: Operand, b: Operand) -> Iterator[tuple[str, Values]]:
        """Mistakes that only this operation invites, each with the product that it gives."""
        yield from ()

    @property
    def extents(self) -> Extents:
        *rows, length = self.shapes.a
        batch, _, columns = self.view
        return Extents(math.prod(rows), batch, columns, length, self.reduction_length)

    @abc.abstractmethod
    def operands(self, pattern: Pattern) -> tuple[Operand, Operand]:
        """The pattern's factors, in the operation's own shapes."""

    def draw(self, pattern: Pattern) -> Inputs:
        (a, b), contract = self.operands(pattern), pattern.contract
        if contract.a.scale:
            a = pattern.with_scales(contract.a, a.values, side=1)
            b = pattern.with_scales(contract.b, b.values.mT, side=-1).transposed()
        return Inputs(a, b, pattern.addends(self.shapes.d) if self.beta else None)

    def with_scalars_for(self, pattern: Pattern) -> Self:
        alpha, beta = pattern.scalars(self.alpha, self.beta)
        return replace(self, alpha=alpha, beta=beta)
