"""A user's function that multiplies matrices."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from pytest_cutlass.arch import modelled_unit
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensor, Tensors, torch
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Level
from pytest_cutlass.families.gemm.keys import SCALE_KEYS
from pytest_cutlass.families.gemm.shapes import default_shapes
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import WHOLE, Format
from pytest_cutlass.numerics.scaling import Interleaved
from pytest_cutlass.numerics.sparsity import group_size
from pytest_cutlass.numerics.storage import POISON, Leading, Strided
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.oracle.patterns import Shape
from pytest_cutlass.oracle.problem import Edge
from pytest_cutlass.oracle.product import Layout, Storage
from pytest_cutlass.subjects.candidate import Candidate, Declared, Signature
from pytest_cutlass.subjects.tensors import dtype, view

_BLOCK_SCALE_KEYS = "scale_layout", "scale_padding"
_ANY = "any"
_OFFSETS = 1, 3, 5, 7  # steps, for a, b, c and d
_SCALES_A_GAP = 8  # so that each batch of them is aligned to 16 bytes, if the first is


@dataclass(frozen=True, kw_only=True)
class GemmCandidate(Candidate[Any]):
    layout: str = "ttt"
    swizzled: bool = False
    """It takes its block scales, if it has any, in Blackwell's layout."""
    scale_padding: int = POISON

    @classmethod
    def declared(cls, declared: Declared) -> Self:
        (a, b), step = (declared.contract.a, declared.contract.b), declared.step
        whole = [it.scale_vector if it.is_block_scaled else 8 // min(it.bits, 8) for it in (a, b)]
        whole.append(group_size(a) if declared.operation.sparsity > 1 else 1)
        given = [key for key in _BLOCK_SCALE_KEYS if key in declared.arguments]
        if given and not b.is_block_scaled:
            raise BadInput(f"`{given[0]}` is for the scales of nvfp4 and the MX types")
        swizzled = declared.choice("scale_layout", {"plain": False, "swizzled": True})
        padding = declared.choice("scale_padding", {"poisoned": POISON, "zero": 0, "zeros": 0})
        is_batched = declared.flag("batched")
        features = {"swizzled": swizzled, "zeros": padding == 0, "batched": is_batched}
        usual, *others = _layouts(declared.contract)
        given_layout = str(declared.arguments.get("layout", usual))
        layout = pick(f"{a} by {b}", "layout", given_layout, [usual, *others, _ANY])
        details = [*itertools.compress(features, features.values())]
        variations: list[dict[str, Any]] = [{}]
        forms = [{"layout": each} for each in (usual, *others) if layout not in (each, _ANY)]
        if layout == _ANY:
            variations += ({"layout": each} for each in others)
            variations += [each | {"offset": True} for each in variations]
        if b.is_block_scaled:
            forms.append({"scale_layout": "plain" if swizzled else "swizzled"})
        return cls.of(
            declared,
            step._replace(k=math.lcm(step.k, *whole)),
            details if layout == usual else [layout, *details],
            layout=usual if layout == _ANY else layout,
            variations=tuple(variations),
            other_forms=tuple(forms),
            is_batched=is_batched,
            swizzled=swizzled,
            scale_padding=padding,
        )

    @property
    def has_transposed_b(self) -> bool:
        return is_k_major(self.contract.b)

    def with_scale_padding(self, byte: int) -> Self:
        return replace(self, scale_padding=byte) if self.contract.b.is_block_scaled else self

    def default_shapes(self) -> Iterator[tuple[Level, Edge]]:
        on_gpu, has_terms = self.executor.is_gpu, bool(self.contract.terms)
        return default_shapes(self.operation, self.tiling.step, on_gpu, self.is_batched, has_terms)

    def fitted(self, problem: Any) -> Any:
        return super().fitted(problem).in_steps(self.tiling.step)

    def summation(self, problem: Any, options: Options) -> Summation | None:
        """That of a plain loop over K on this GPU's tensor cores, which the function may be."""
        gpu, contract = self.executor.gpu, self.contract
        unit = modelled_unit(gpu.capability, contract.a) if gpu else None
        if unit is None or contract.b.scale:
            return None
        block = unit.block * self.operation.sparsity
        return Summation(replace(unit, block=block), block)

    def storage(self, problem: Any, options: Options) -> Storage:
        """A leading dimension and an offset are multiples of whatever a line's length is one of."""
        layout, (m, n, k) = options.layout or self.layout, self.tiling.step
        sides = zip(layout + layout[2], ((k, m), (n, k), (n, m), (n, m)), strict=True)
        steps = tuple(along[major == "n"] for major, along in sides)
        storage: Storage = problem.storage(self.contract, layout, steps, options)
        if options.offset:
            places = zip(storage.matrices.items(), steps, _OFFSETS, strict=True)
            moved: Any = {x: replace(it, start=step * count) for (x, it), step, count in places}
            storage = replace(storage, **moved)
        if not (self.contract.a.scale or self.contract.b.scale):
            return storage

        def lay_out(tensor: str, format: Format, shape: Shape) -> Layout:
            return self._scale_layout(problem, tensor, format, shape, options)

        return storage.with_scales(problem, self.contract, lay_out, self.scale_padding)

    def offer(self, problem: Any, options: Options, tensors: Tensors) -> dict[str, Any]:
        storage = self.storage(problem, options)
        places: dict[str, Any] = {**storage.matrices, **storage.scales, "bias": storage.bias}
        # Storage has b as [K, N], and its scales as [N, blocks].
        turned = ["b"] if self.has_transposed_b else []
        turned += [] if self.contract.b.is_block_scaled else ["scale_b", "zero_b"]
        places |= {name: places[name].transposed() for name in places.keys() & turned}
        lengths = {name: len(each) for name, each in storage.indices.items()}
        offered = {name: tensors[name][:size].view(torch.int32) for name, size in lengths.items()}
        for name in tensors.keys() - offered.keys():
            stack = _stack(tensors[name], places[name])
            offered[name] = stack if self._is_stacked(name) else stack[0]
        return offered

    def explain_shape(self, shape: list[int]) -> str:
        first, b = "L, " * self.is_batched, "N, K" if self.has_transposed_b else "K, N"
        return f"[{first}M, N] = {shape}; a is [{first}M, K], and b is [{first}{b}]"

    def _is_stacked(self, name: str) -> bool:
        """The function takes that tensor with its leading extent."""
        return self.is_batched and name != "bias"

    def _scale_layout(
        self, problem: Any, tensor: str, format: Format, shape: Shape, options: Options
    ) -> Layout:
        operand, padding = getattr(self.contract, tensor), options.padding(tensor)
        if operand.is_block_scaled:
            if self.swizzled:
                return Interleaved(format, shape, padding)
            blocks = self.tiling.step.k // operand.scale_vector
            return Strided.row_major(format, shape, blocks, padding)
        is_vector = WHOLE in (operand.scale_lines, operand.scale_vector)
        steps = 1, 0 if is_vector else padding, _SCALES_A_GAP * padding
        return Strided.in_order(format, shape, tensor == "a", *steps)


def is_k_major(format: Format) -> bool:
    """Narrow elements are packed along K, and block scales follow them."""
    return format.is_block_scaled or format.bits < 8


def _layouts(contract: Contract) -> list[str]:
    """The usual one first."""
    a, b = "t" if is_k_major(contract.a) else "tn", "n" if is_k_major(contract.b) else "tn"
    return [x + y + z for z in "tn" for x in a for y in b]


def _stack(buffer: Tensor, place: Layout) -> Tensor:
    if isinstance(place, Interleaved):
        size, stride = place.batch_bytes
        return buffer.view(dtype(place.format)).as_strided((place.shape[0], size), (stride, 1))
    return view(buffer, place.larger if isinstance(place, Leading) else place)


SIGNATURE = Signature(
    GemmCandidate.declared, (*SCALE_KEYS, *_BLOCK_SCALE_KEYS, "batched", "layout")
)
