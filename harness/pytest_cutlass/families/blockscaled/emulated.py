"""A stand-in for a block-scaled Blackwell kernel, on Hopper. It shows nothing about that kernel.

It takes the very buffers that the sm100 kernel would. An element times its scale is exact in bf16,
so it decodes them, runs an emitted sm90 kernel, and rounds or quantises the fp32 result.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import msgspec

from pytest_cutlass import ops
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensor, Tensors, torch
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit.configure import MmaKeys, MmaKind
from pytest_cutlass.families.blockscaled.kernel import configure_block_scaled
from pytest_cutlass.families.gemm.operations import GEMM
from pytest_cutlass.families.sparse.operations import SPARSE_GEMM
from pytest_cutlass.numerics.compression import as_metadata, as_nibbles
from pytest_cutlass.numerics.formats import BF16, F32, Bytes
from pytest_cutlass.oracle.product import Inputs, Product, Storage
from pytest_cutlass.subjects.mma import Addresses, Launcher, MmaKernel, Run
from pytest_cutlass.subjects.subject import Capability
from pytest_cutlass.subjects.tensors import view


def emulated(kind: MmaKind, keys: MmaKeys) -> MmaKernel:
    """The types are the original's, and all other keys the sm90 kernel's. Raises `BadInput`."""
    where, hopper = f"emulated {kind.operation}", Target("sm90")
    pick(where, "arch", keys.arch, [hopper])
    pick(where, "layout", keys.layout, ["tnt"])
    pick(where, "compressor", keys.compressor, [False])
    types = keys.a, keys.b, keys.c, keys.d
    original = configure_block_scaled(kind, MmaKeys(Target("sm100"), *types))
    keys = msgspec.structs.replace(keys, a=BF16, b=None, c=None, d=F32)
    plain = cast(MmaKernel, (SPARSE_GEMM if kind.sparsity > 1 else GEMM).make(keys))
    contract = replace(original.contract, accumulator=plain.contract.accumulator)
    whole_blocks = 1, 1, contract.a.scale_vector
    step = MNK(*map(math.lcm, plain.tiling.step, original.tiling.step, whole_blocks))
    tile = MNK(*map(math.lcm, plain.tiling.tile, step))
    features = [each for each in plain.families if each is Family.STREAMK]
    return replace(
        plain,
        id=f"emulated-{kind.operation}-{hopper}-{contract.id}{plain.id.partition(plain.contract.id)[2]}",
        families=(*original.families, *features, Family.EMULATED),
        capabilities=plain.capabilities | Capability.STAND_IN,
        tiling=replace(plain.tiling, tile=tile, step=step),
        contract=contract,
        launcher=_Emulation(plain, original),
    )


@dataclass(frozen=True)
class _Emulation(Launcher):
    plain: MmaKernel
    """The one that runs."""
    original: MmaKernel
    """Describes the buffers, and is never compiled."""

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if problem.is_empty or options.period:
            return "an empty or huge problem is not emulated"
        return self.plain.why_unsupported(problem, options)

    def refusal(self, subject: MmaKernel, problem: Any) -> str:
        extents = zip((problem.m, problem.n, problem.k), subject.tiling.step, strict=True)
        return "the extents are not aligned" if any(n % step for n, step in extents) else ""

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        return self.original.storage(problem, options)

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        return self.original.launcher.pack(self.original, storage, inputs)

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> None:
        return None

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        plain = replace(self.plain, executor=subject.executor)
        return plain.call(problem, replace(options, ld_pad=0), addresses)

    def launch(
        self, subject: MmaKernel, problem: Any, options: Options, tensors: Tensors, run: Run
    ) -> None:
        storage, d = subject.storage(problem, options), subject.contract.d
        c = view(tensors["c"], storage.c).to(torch.float32).contiguous()
        result = torch.empty_like(c)
        run({**tensors, **self._operands(problem, storage, tensors), "c": c, "d": result})
        if d.scale:
            scale = 1 / tensors["norm"].view(torch.float32)[0]
            made = ops.quantize(result, d.name, scale_vector=d.scale_vector, global_scale=scale)
            tensors["scale_d"].copy_(ops.swizzle_scales(made.scales).view(torch.uint8).ravel())
            result = made.values
        view(tensors["d"], storage.d).copy_(result)

    def _operands(self, problem: Product, storage: Storage, tensors: Tensors) -> dict[str, Tensor]:
        """As the sm90 kernel takes them."""
        operands = {}
        for name, lines in ("a", storage.a), ("b", storage.b.transposed()):
            batch, rows, blocks = storage.scales[f"scale_{name}"].shape
            scales = ops.unswizzle_scales(tensors[f"scale_{name}"].view(batch, -1), rows, blocks)
            packed = ops.Quantized(view(tensors[name], lines), scales, format=lines.format.name)
            operands[name] = ops.dequantize(packed, torch.bfloat16)
        theirs, ours = self.original.sparse_layout, self.plain.sparse_layout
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
