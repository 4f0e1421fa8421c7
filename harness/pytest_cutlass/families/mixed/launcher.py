"""How a problem reaches a mixed-input kernel, and how that kernel dequantises."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pytest_cutlass.core.cases import Options
from pytest_cutlass.emit import library
from pytest_cutlass.families.gemm.kernel import GemmLauncher
from pytest_cutlass.families.gemm.terms import with_terms
from pytest_cutlass.families.mixed import layouts
from pytest_cutlass.numerics.formats import WHOLE, Bytes, Format, Values
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.oracle.operand import Operand, scales_shape
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.subjects.mma import Addresses, MmaKernel, Wrapper


class Form(NamedTuple):
    side: str
    """Which operand is the narrow one."""
    is_shuffled: bool
    has_tables: bool
    """Each scale comes as its products with an s4, which the mainloop looks up."""

    def lines(self, inputs: Inputs) -> Operand:
        return inputs.a if self.side == "a" else inputs.b.transposed()


@dataclass(frozen=True)
class MixedLauncher(GemmLauncher):
    form: Form

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        buffers, (side, is_shuffled, has_tables) = storage.encode(inputs), self.form
        layout, lines = storage.matrices[side], self.form.lines(inputs).values
        if is_shuffled:
            buffers[side] = layouts.shuffled(layout.format, lines)
        if has_tables:
            buffers[side] = layout.encode(layouts.for_a_table(getattr(inputs, side).values))
        return buffers

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        call = super().call(subject, problem, options, addresses)
        if subject.mma.transposed:
            matrices = subject.storage(problem, options).matrices
            for ours, theirs in zip("abcd", "bacd", strict=True):
                tensor = library.Tensor.at(addresses.get(ours), matrices[ours].transposed())
                setattr(call, theirs, tensor)
            call.m, call.n = call.n, call.m
        return call


@dataclass(frozen=True)
class Dequantizing(Wrapper):
    form: Form

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        """Scales run along the lines. In their place, a table has a line for each entry."""
        storage, side = self.inner.storage(subject, problem, options), self.form.side
        format: Format = getattr(subject.contract, side)
        assert format.scale is not None
        count = problem.m if side == "a" else problem.n
        shape = scales_shape(format, (problem.batch, count, problem.k))
        steps = subject.tiling.step["ab".index(side)], options.padding(side)
        layout = Strided.in_order(format.scale, shape, False, *steps)
        roles = ("scale", "zero") if format.zero else ("scale",)
        return replace(storage, scales={f"{role}_{side}": layout for role in roles})

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        buffers, side = self.inner.pack(subject, storage, inputs), self.form.side
        layout, lines = storage.scales[f"scale_{side}"], self.form.lines(inputs)
        assert isinstance(layout, Strided) and lines.scales is not None  # noqa: PT018
        if lines.zeros is not None:
            buffers[f"zero_{side}"] = layout.encode(_offsets(layout.format, lines))
        if self.form.has_tables:
            strides = (*(layouts.TABLE_ENTRIES * each for each in layout.strides), 1)
            entries = Strided(layout.format, (*layout.shape, layouts.TABLE_ENTRIES), strides)
            buffers[f"scale_{side}"] = entries.encode(layouts.tables(layout.format, lines.scales))
        return buffers

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        call, storage = self.inner.call(subject, problem, options, addresses), subject.storage
        vector = getattr(subject.contract, self.form.side).scale_vector
        group_size = max(problem.k, 1) if vector == WHOLE else vector
        return with_terms(call, storage(problem, options), addresses, group_size)

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> Summation | None:
        whole = self.inner.summation(subject, problem, options)
        narrow: Format = getattr(subject.contract, self.form.side)
        scale, wide = narrow.scale, subject.contract.widened(narrow)
        assert scale is not None and wide is not None  # noqa: PT018
        # ptxas fuses the product into the addition of the offset, and the simulator does not.
        fusing = (False, True) if narrow.zero else (False,)
        ways = [partial(_dequantized, scale, wide, is_fused) for is_fused in fusing]
        return whole and replace(whole, dequantizers=ways)


def _offsets(format: Format, operand: Operand) -> Values:
    """CUTLASS adds its "zero" after the scale, in the scale's type."""
    assert operand.zeros is not None and operand.scales is not None  # noqa: PT018
    return format.round(np.asarray(-operand.zeros * operand.scales))


def _dequantized(scale: Format, wide: Format, is_fused: bool, operand: Operand) -> Values:
    values = operand.values * operand.element_scales
    if operand.zeros is not None:
        values = values if is_fused else scale.round(values)
        values = values + operand.spread(_offsets(scale, operand))
    return wide.round(scale.round(values))
