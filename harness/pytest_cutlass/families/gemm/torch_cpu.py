"""torch's CPU matrix product as a subject, so that the numerical checks run without a GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.deferred import Tensor, Tensors, torch
from pytest_cutlass.core.shapes import MNK
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Target
from pytest_cutlass.emit.configure import LAYOUTS
from pytest_cutlass.executors.cpu import Cpu
from pytest_cutlass.families.gemm.keys import SCALE_KEYS, ScaleKeys
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.bounds import PLAIN, Contract
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, FP8, S4, S32, U4, Format
from pytest_cutlass.numerics.packing import unpack
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.types import INT8, operand_types, partners
from pytest_cutlass.oracle.problem import Tiling
from pytest_cutlass.oracle.product import Product, Storage
from pytest_cutlass.subjects.subject import Capability, Subject
from pytest_cutlass.subjects.tensors import dtype, view

_SUMS = {**dict.fromkeys((F32, F16, BF16, *FP8), F32), F64: F64, **dict.fromkeys(INT8, S32)}
_KEYS = "arch", "a", "b", "c", "d", "layout", *SCALE_KEYS
_TILE = MNK(32, 32, 32)
"""Nominal: the BLAS behind torch chooses its own blocks."""


@dataclass(frozen=True, kw_only=True)
class TorchGemm(Subject):
    layout: str

    @classmethod
    def configure(cls, keys: ScaleKeys, problem: type[Product] = Gemm) -> Self:
        """Raises `BadInput`."""
        where, a, plain = f"{problem.operation} on cpu", keys.a, type(keys)(keys.arch, keys.a)
        for name in keys.__struct_fields__:
            if name not in _KEYS and getattr(keys, name) != getattr(plain, name):
                raise BadInput(f"torch's CPU product has no {name}; give `cpu` an entry of its own")
        sums = _SUMS[pick(where, "a", a, _SUMS)]
        narrower = [it for it in (*FP8, *INT8, S4, U4) if it.bits < a.bits and sums == F32]
        b = pick(f"{a} {problem.operation}", "b", keys.b or a, [*partners(a), *narrower])
        _, c, d = operand_types(problem.operation, a, None, keys.c, keys.d)
        sums = F32 if keys.scale_a or keys.scale_b else sums
        contract = keys.applied_to(where, Contract(a, b, c, d, PLAIN[sums]))
        layouts = [each for each in LAYOUTS if b.bits >= 8 or each[1] == "n"]
        layout, step = (
            pick(where, "layout", keys.layout, layouts),
            MNK(1, 1, 2 if b.bits < 8 else 1),
        )
        return cls(
            id="-".join([problem.operation, "cpu", contract.id, layout, *contract.terms, "torch"]),
            target=Target.CPU,
            families=problem.families,
            executor=Cpu(),
            capabilities=Capability.MULTIPLIES,
            tiling=Tiling(_TILE, step, cluster=(1, 1), stages=4, wave=16),
            contract=contract,
            layout=layout,
        )

    def why_unsupported(self, problem: Any, options: Options) -> str:
        return "a 4-bit b needs an even K" if problem.k % self.tiling.step.k else ""

    def storage(self, problem: Any, options: Options) -> Storage:
        alignments = 1, self.tiling.step.k, 1, 1
        storage: Storage = problem.storage(self.contract, self.layout, alignments, options)
        return storage.with_scales(problem, self.contract, lambda _, *it: Strided.row_major(*it))

    def launch(self, problem: Any, options: Options, tensors: Tensors) -> None:
        storage, contract = self.storage(problem, options), self.contract
        places: dict[str, Any] = {**storage.matrices, **storage.scales, "bias": storage.bias}
        places["b"] = storage.b.transposed()
        given = {name: view(tensors[name], places[name]) for name in places.keys() & tensors}
        # How often torch rounds a narrow product depends on the processor, so widen first.
        a, b = (self._widened(name, getattr(contract, name), given) for name in "ab")
        number, scaled = int if contract.epilogue.is_integer else float, dtype(contract.epilogue)
        result = number(problem.alpha) * self.product(problem, a, b.mT).to(scaled)
        if problem.beta:
            result += number(problem.beta) * given["c"].to(scaled)
        if contract.bias:
            result += given["bias"][problem.groups_of(np.arange(problem.m))]
        result = _activations()[contract.activation](result)
        if contract.d in INT8:
            result = result.round()
        if contract.d.saturates or contract.d in INT8:
            result = result.clamp(contract.d.lowest, contract.d.largest)
        given["d"].copy_(result)

    def product(self, problem: Any, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def _widened(self, name: str, format: Format, given: Mapping[str, Tensor]) -> Tensor:
        """[L, lines, K], in the type of the sums."""
        lines = given[name]
        if format.bits < 8:
            sign = -int(format.lowest)
            lines = (unpack(lines, format.bits).int() ^ sign) - sign
        lines = lines.to(dtype(self.contract.accumulator.format))
        if not format.scale:
            return lines
        rows = torch.arange(lines.shape[1])[:, None] // format.scale_lines
        blocks = slice(None), rows, torch.arange(lines.shape[2]) // format.scale_vector
        if format.zero:
            lines = lines - given[f"zero_{name}"].float()[blocks]
        return lines * given[f"scale_{name}"].float()[blocks]


def _activations() -> Mapping[Activation, Callable[[Tensor], Tensor]]:
    functional = torch.nn.functional
    return {
        Activation.NONE: lambda x: x,
        Activation.RELU: functional.relu,
        Activation.GELU: functional.gelu,
        Activation.GELU_TANH: partial(functional.gelu, approximate="tanh"),
        Activation.SILU: functional.silu,
    }
