"""What the operations that multiply have in common."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pytest_cutlass.core.values import Scalar
from pytest_cutlass.numerics.bounds import Addend, Contract, ReductionLength
from pytest_cutlass.numerics.formats import WHOLE, Bytes, Format, Values
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.numerics.storage import POISON, Strided
from pytest_cutlass.oracle.operand import Operand, scales_shape
from pytest_cutlass.oracle.patterns import Extents, Indices, Pattern, representable
from pytest_cutlass.oracle.problem import Edge, Problem, Tiling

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
    bias: Values | None = None


class Shapes(NamedTuple):
    a: tuple[int, ...]
    b: tuple[int, ...]
    d: tuple[int, ...]


class View(NamedTuple):
    """d as the matrices of a GEMM."""

    batch: int
    rows: int
    columns: int


class Picks(NamedTuple):
    """For each index of a large problem, that of a small one with the same data."""

    batches: Indices
    weights: Indices
    """The matrices of b."""
    rows: Indices
    columns: Indices


Pick = Callable[[int, int], Indices]
"""From 0 for the rows or 1 for the columns, and their count."""
POOLED_MATRICES = 3
MOST_POOLED_LENGTH = 2**19

Layout = Strided | Interleaved


@dataclass(frozen=True)
class Storage:
    a: Strided
    b: Strided
    c: Strided
    d: Strided
    scales: Mapping[str, Layout] = field(default_factory=dict)
    """With the zero points, by name. Each is [L, lines, blocks]; b's lines are its columns."""
    scale_padding: int = POISON
    bias: Strided | None = None
    indices: Mapping[str, Bytes] = field(default_factory=dict)
    """The buffers that the problem alone fills, whatever the data."""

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
            f"{role}_{name}": lay_out(name, kind, scales_shape(format, lines))
            for name, format, lines in zip("abd", formats, (a, (batch, n, k), d), strict=True)
            for role, kind in (("scale", format.scale), ("zero", format.zero))
            if kind
        }
        return replace(self, scales=scales, scale_padding=padding)

    def encode(self, inputs: Inputs) -> dict[str, Bytes]:
        return {"a": self.a.encode(inputs.a.values), **self.encode_all_but_a(inputs)}

    def encode_all_but_a(self, inputs: Inputs) -> dict[str, Bytes]:
        buffers = {"b": self.b.encode(inputs.b.stored), "c": self.c.encode(inputs.c)}
        for side, lines in ("a", inputs.a), ("b", inputs.b.transposed()):
            for name, values in (f"scale_{side}", lines.scales), (f"zero_{side}", lines.zeros):
                if name in self.scales:
                    buffers[name] = self.scales[name].encode(values, self.scale_padding)
        if self.bias:
            buffers["bias"] = self.bias.encode(inputs.bias)
        if "scale_d" in self.scales:
            buffers["norm"] = np.array([NORM], np.float32).view(np.uint8)
        return buffers | dict(self.indices)

    def decode(self, buffers: Mapping[str, Bytes]) -> Operand:
        """The output."""
        d, *scales = (layout.decode(buffers[name]) for name, layout in self.outputs.items())
        return Operand.in_format(self.d.format, d, *scales) if scales else Operand(d)


@dataclass(frozen=True, kw_only=True)
class Product(Problem):
    """activation(alpha * (a . b) + beta * c + bias), where each operation has its own product."""

    settings: ClassVar[tuple[str, ...]] = ("alpha", "beta")
    implicit_zeros: ClassVar[bool] = False
    """a has zeros that a subject may skip, so their product with an Inf has no one answer."""
    sparsity: ClassVar[int] = 1
    """Elements of K for each one that is stored and multiplied."""

    alpha: Scalar = 1
    beta: Scalar = 0

    def with_length(self, length: int) -> Self | None:
        """With another reduction length; None if no one extent gives that."""
        return None

    @classmethod
    def other_huge(cls, tiling: Tiling) -> list[Edge]:
        """Besides `huge`, for a subject that may treat them differently."""
        return []

    @property
    def outer_axis(self) -> int:
        """The axis of a and of d along which a huge problem's data repeats."""
        return 1

    def with_outer(self, extent: int) -> Self:
        """With that extent of a. Only for an operation that has a `huge` problem."""
        raise NotImplementedError

    def pooled(self, pick: Pick) -> tuple[Self, Picks]:
        """Only for a problem that `can_pool`."""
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
        return sum(self.addends(inputs), 0.0)

    def addends(self, inputs: Inputs) -> Iterator[Values]:
        """beta * c and the bias, as far as there are any."""
        if inputs.c is not None:
            yield self.beta * inputs.c
        if inputs.bias is not None:
            yield self.spread_bias(inputs.bias)

    @property
    def bias_shape(self) -> tuple[int, int]:
        """A row for each group."""
        return 1, self.view.columns

    def bias_storage(self, contract: Contract) -> Strided | None:
        shape = self._bias_shape(contract)
        return Strided.row_major(contract.bias, shape) if contract.bias else None

    def _bias_shape(self, contract: Contract) -> tuple[int, ...]:
        return (1, self.view.rows, 1) if contract.bias_by_row else self.bias_shape

    def spread_bias(self, bias: Values) -> Values:
        """In the shape of d."""
        rows = bias if bias.ndim == 3 else bias[self.groups_of(np.arange(self.view.rows))]
        return np.broadcast_to(rows, self.shapes.d)

    def groups_of(self, rows: Indices) -> Indices:
        """Which b each of those rows of the view meets, if that varies within a batch."""
        return np.zeros_like(rows)

    def repeated(self, inputs: Inputs, count: int) -> Inputs:
        """Those of a problem that is `count` times as long along its outer axis."""
        a, c, axis = inputs.a, inputs.c, self.outer_axis
        longer = a.mapped(lambda values: np.concatenate([values] * count, axis))
        if a.block[0] == WHOLE:
            longer = replace(a, values=longer.values)
        return replace(inputs, a=longer, c=c if c is None else np.concatenate([c] * count, axis))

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
        if contract.a.scale or contract.a.is_unsigned:
            a = pattern.operand(contract.a, a.values, side=1)
        if contract.b.scale or contract.b.is_unsigned:
            b = pattern.operand(contract.b, b.values.mT, side=-1).transposed()
        c = bias = None
        if self.beta:
            c = representable(contract.c, pattern.addends(contract.c, self.shapes.d))
        if contract.bias:
            bias = pattern.bias(contract.bias, self._bias_shape(contract))
        return Inputs(a, b, c, bias)

    def with_scalars_for(self, pattern: Pattern) -> Self:
        alpha, beta = pattern.scalars(self.alpha, self.beta)
        return replace(self, alpha=alpha, beta=beta)
