"""A stand-in for a block-scaled Blackwell kernel, on Hopper. It shows nothing about that kernel.

It takes the very buffers that the sm100 kernel would. An element times its scale is exact in bf16,
so it decodes them, runs an emitted sm90 kernel, and rounds or quantises the fp32 result.
"""

import ctypes
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit.gemm import GemmKernel
from pytest_cutlass.emit.mma import AnyMma
from pytest_cutlass.emit.options import configure
from pytest_cutlass.emit.sparse_gemm import SparseGemmKernel
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import BF16, F32, Bytes
from pytest_cutlass.oracle.problem import Problem, Tiling
from pytest_cutlass.oracle.product import Inputs, Product, Storage
from pytest_cutlass.subjects.emitted import EmittedKernel
from pytest_cutlass.subjects.tensors import view

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class EmulatedKernel(EmittedKernel):
    """`kernel` is the one that runs."""

    original: AnyMma
    """Describes the buffers, and is never compiled."""

    @classmethod
    def configure(cls, kind: type[AnyMma], arch: Target, **choices: Any) -> Self:
        """The types are the original's, and all other choices the sm90 kernel's."""
        where = f"emulated {kind.problem_type.operation}"
        pick(where, "arch", arch, [Target.SM90])
        pick(where, "layout", choices.get("layout"), ["tnt"])
        pick(where, "compressor", choices.get("compressor"), [False])
        types = {name: choices.pop(name) for name in "abcd" if name in choices}
        original = configure(kind, Target.SM100, **types)
        plain = SparseGemmKernel if original.sparsity > 1 else GemmKernel
        return cls(configure(plain, arch, BF16, d=F32, **choices), original=original)

    @property
    def id(self) -> str:
        rest = self.kernel.id.partition(self.kernel.contract.id)[2]
        operation = self.original.problem_type.operation
        return f"emulated-{operation}-{self.target}-{self.contract.id}{rest}"

    @property
    def families(self) -> tuple[Family, ...]:
        return *self.original.families, *[Family.STREAMK] * self.kernel.streamk, Family.EMULATED

    @property
    def contract(self) -> Contract:
        return replace(self.original.contract, accumulator=self.kernel.contract.accumulator)

    @property
    def tiling(self) -> Tiling:
        whole_blocks = 1, 1, self.contract.a.scale_vector
        step = MNK(*map(math.lcm, self.kernel.step, self.original.step, whole_blocks))
        tile = MNK(*map(math.lcm, self.kernel.tiling.tile, step))
        return replace(self.kernel.tiling, tile=tile, step=step)

    def why_unsupported(self, problem: Problem, options: Options) -> str:
        if problem.is_empty or options.period:
            return "an empty or huge problem is not emulated"
        return super().why_unsupported(problem, options)

    def refusal(self, problem: Problem, options: Options) -> str:
        (_, m, k), (_, _, n), _ = problem.shapes
        if any(extent % step for extent, step in zip((m, n, k), self.tiling.step, strict=True)):
            return "the extents are not aligned"
        return super().refusal(problem, options)

    def storage(self, problem: Product, options: Options) -> Storage:
        return self.original.storage(problem, options)

    def pack(self, problem: Product, options: Options, inputs: Inputs) -> dict[str, Bytes]:
        return self.original.pack(self.storage(problem, options), inputs)

    def summation(self, problem: Product, options: Options) -> None:
        return None

    def call(
        self, problem: Problem, options: Options, addresses: Mapping[str, int]
    ) -> ctypes.Structure:
        return super().call(problem, replace(options, ld_pad=0), addresses)

    def launch(self, problem: Any, options: Options, tensors: "Mapping[str, Tensor]") -> None:
        import torch

        from pytest_cutlass import ops

        storage, d = self.storage(problem, options), self.contract.d
        c = view(tensors["c"], storage.c).to(torch.float32).contiguous()
        result = torch.empty_like(c)
        buffers = {**tensors, **self._operands(problem, storage, tensors), "c": c, "d": result}
        self._multiply(problem, options, buffers)
        if d.scale:
            global_scale = 1 / tensors["norm"].view(torch.float32)[0]
            made = ops.quantize(
                result, d.name, scale_vector=d.scale_vector, global_scale=global_scale
            )
            tensors["scale_d"].copy_(ops.swizzle_scales(made.scales).view(torch.uint8).ravel())
            result = made.values
        view(tensors["d"], storage.d).copy_(result)

    def _multiply(
        self, problem: Product, options: Options, tensors: "Mapping[str, Tensor]"
    ) -> None:
        super().launch(problem, options, tensors)

    def _operands(
        self, problem: Product, storage: Storage, tensors: "Mapping[str, Tensor]"
    ) -> "dict[str, Tensor]":
        """As the sm90 kernel takes them."""
        import torch

        from pytest_cutlass import ops
        from pytest_cutlass.numerics.compression import as_metadata, as_nibbles

        operands = {}
        for name, lines in ("a", storage.a), ("b", storage.b.transposed()):
            batch, rows, blocks = storage.scales[f"scale_{name}"].shape
            scales = ops.unswizzle_scales(tensors[f"scale_{name}"].view(batch, -1), rows, blocks)
            packed = ops.Quantized(view(tensors[name], lines), scales, format=lines.format.name)
            operands[name] = ops.dequantize(packed, torch.bfloat16)
        theirs, ours = self.original.sparse_layout, self.kernel.sparse_layout
        if theirs and ours:
            nibbles = as_nibbles(tensors["metadata"], problem.shapes.a, theirs)
            if theirs.format.is_paired:
                # With the even elements of each 8 before the odd ones, 2 pairs of 4 are twice 2:4.
                for name, pairs in ("a", 2), ("b", 4):
                    groups = torch.unflatten(operands[name], -1, (-1, pairs, 2))
                    operands[name] = groups.mT.flatten(-3)
                nibbles = torch.stack([nibbles, nibbles], dim=-1).flatten(-2)
            operands["metadata"] = as_metadata(nibbles, ours)
        return {name: tensor.contiguous() for name, tensor in operands.items()}
