"""A fused epilogue as a feature of a GEMM kernel: scales, zero points, a bias and an activation.

A bias and an activation alone are one of CUTLASS's named operations. Scales make a tree of its
visitors, as they do in vLLM and in torch.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from pytest_cutlass.arch import MODEL_CONFIRMED_ON
from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.cases import Options
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput, Family
from pytest_cutlass.emit.emitter import element
from pytest_cutlass.emit.kernel import swapped
from pytest_cutlass.emit.mma import VECTOR_BITS
from pytest_cutlass.families.gemm.keys import ScaleKeys
from pytest_cutlass.families.gemm.terms import with_terms, with_terms_of
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.bounds import Contract
from pytest_cutlass.numerics.formats import S32, WHOLE, Bytes, Format
from pytest_cutlass.numerics.storage import Strided
from pytest_cutlass.numerics.summation import Scaling, Summation
from pytest_cutlass.oracle.operand import scales_shape
from pytest_cutlass.oracle.product import Inputs, Storage
from pytest_cutlass.subjects.mma import Addresses, MmaKernel, Wrapper

FUNCTIONS = {
    Activation.NONE: "Identity",
    Activation.RELU: "ReLu",
    Activation.GELU: "GELU",
    Activation.GELU_TANH: "GELU_taylor",
    Activation.SILU: "SiLu",
}
FUSION_FILE = "launchers/epilogue/fusion.cuh"
_PLAIN = "cutlass::epilogue::fusion::LinearCombination<[^>]*>"
_OTHER = {"a": "b", "b": "a"}


def with_fusion(subject: MmaKernel, keys: ScaleKeys) -> MmaKernel:
    """The epilogue applies what the keys ask for and the mainloop does not. Raises `BadInput`."""
    mma, kernel = subject.mma, subject.kernel
    unscaled = replace(subject.contract, a=mma.contract.a, b=mma.contract.b)
    contract = keys.applied_to(str(mma), unscaled)
    scaled = "".join(x for x in "ab" if getattr(contract, x) != getattr(subject.contract, x))
    if not (scaled or contract.bias or contract.activation is not Activation.NONE):
        return subject
    if mma.schedule.is_2x:
        raise BadInput(f"{mma} has no scales, bias or activation; they need sm90 or later")
    if mma.architecture.instruction is not Instruction.TCGEN05:
        pick(f"{mma} and a fused epilogue", "epilogue", mma.epilogue, ["tma"])
    for name in scaled:
        format = getattr(contract, name)
        if format.scale_vector != WHOLE:
            raise BadInput(f"{mma} has scale_{name} only by tensor or by {_line(name)}")
        if format.zero and mma.core.accumulator.format != S32:
            raise BadInput(f"{mma} has no `zero_{name}` with that `scale_{name}`")
    define = _Epilogue(subject, contract, scaled).define
    kernel = replace(kernel, define=define, files=(*kernel.files, FUSION_FILE))
    return fused(replace(subject, kernel=kernel), contract, scaled)


def fused(subject: MmaKernel, contract: Contract, scaled: str = "") -> MmaKernel:
    """For a kernel whose type has that epilogue. One with tensors needs `FUSION_FILE`."""
    kernel = replace(subject.kernel, queries=without_reference(subject.kernel.queries))
    if scaled or contract.bias:
        kernel = replace(kernel, launcher=f"Fused<pytest_cutlass::{kernel.launcher}>")
        subject = replace(subject, launcher=_Fused(subject.launcher, scaled))
    families = *subject.families, Family.FUSED
    return with_terms_of(replace(subject, kernel=kernel, families=families), contract)


def _line(operand: str) -> str:
    return "row" if operand == "a" else "column"


def without_reference(queries: tuple[str, ...]) -> tuple[str, ...]:
    """Our call of CUTLASS's host reference has a plain epilogue."""
    return tuple(each for each in queries if each != "reference")


@dataclass(frozen=True)
class _Epilogue:
    """Its C++, in the emitter's process."""

    plain: MmaKernel
    contract: Contract
    scaled: str

    def define(self) -> tuple[str, str]:
        define = self.plain.kernel.define
        name, text = define() if callable(define) else define
        ours = self._tree() if self.scaled else self._named()
        return name, "using namespace pytest_cutlass::tree;\n" + swapped(text, [(_PLAIN, ours)])

    @property
    def _function(self) -> str:
        return f"cutlass::epilogue::thread::{FUNCTIONS[self.contract.activation]}"

    def _named(self) -> str:
        contract = self.contract
        d, c, compute = map(element, (contract.d, contract.c, contract.epilogue))
        if not contract.bias:
            return f"fusion::LinCombEltAct<{self._function}, {d}, {compute}, {c}, {compute}>"
        axis = "Row" if self._runs_along_m("b") else "Col"
        types = f"{d}, {compute}, {element(contract.bias)}, {c}, {compute}"
        types += f", {self._alignment('b', contract.bias)}"
        if contract.activation is Activation.NONE:
            return f"fusion::LinCombPer{axis}Bias<{types}>"
        return f"fusion::LinCombPer{axis}BiasEltAct<{self._function}, {types}>"

    def _tree(self) -> str:
        contract, tree = self.contract, "Sum"
        formats = {name: getattr(contract, name) for name in reversed(self.scaled)}
        for name, format in formats.items():
            if format.zero:
                zeros = self._leaf(f"zero_{name}", name, S32, format.scale_lines)
                sums = self._leaf(f"sums_{_OTHER[name]}", _OTHER[name], S32)
                tree = f"Centred<{tree}, {zeros}, {sums}>"
        for name, format in formats.items():
            scales = self._leaf(f"scale_{name}", name, format.scale, format.scale_lines)
            tree = f"Times<{scales}, {tree}>"
        if contract.bias:
            tree = f"AlphaTimesPlus<{tree}, {self._leaf('bias', 'b', contract.bias)}>"
        else:
            tree = f"AlphaTimes<{tree}>"
        d, c = element(contract.d), element(contract.c)
        if contract.activation is Activation.NONE:
            return f"Epilogue<PlusBetaC<{d}, {c}, {tree}>>"
        return f"Epilogue<Apply<{self._function}, {d}, float, PlusBetaC<float, {c}, {tree}>>>"

    def _leaf(self, tensor: str, operand: str, format: Format, lines: int = 1) -> str:
        """With a number for each line of that operand, or for `WHOLE` of them."""
        where = f"{element(format)}, &pytest_cutlass::Terms::{tensor}"
        if lines == WHOLE:
            return f"ForEachBatch<{where}>"
        mma = self.plain.mma
        sides = mma.tile._replace(m=mma.tile.m // mma.schedule.sms)
        tile = f"cute::Shape<{', '.join(f'cute::Int<{side}>' for side in sides)}>"
        axis = "Row" if self._runs_along_m(operand) else "Column"
        return f"ForEach{axis}<{tile}, {where}, {self._alignment(operand, format)}>"

    def _runs_along_m(self, operand: str) -> bool:
        """The kernel's own M, for a vector with a number for each line of that operand."""
        return (operand == "a") != self.plain.mma.transposed

    def _alignment(self, operand: str, format: Format) -> int:
        return math.gcd(self.plain.tiling.step["ab".index(operand)], VECTOR_BITS // format.bits)


@dataclass(frozen=True)
class _Fused(Wrapper):
    scaled: str
    """The operands whose scales the epilogue applies."""

    def storage(self, subject: MmaKernel, problem: Any, options: Options) -> Storage:
        storage, vectors = self.inner.storage(subject, problem, options), {}
        lines = {"a": problem.shapes.a, "b": (problem.batch, problem.n, problem.k)}
        for name in self.scaled:
            format, other = getattr(subject.contract, name), _OTHER[name]
            shape = scales_shape(format, lines[name])
            vectors[f"scale_{name}"] = Strided.row_major(format.scale, shape)
            if format.zero:
                vectors[f"zero_{name}"] = Strided.row_major(S32, shape)
                vectors[f"sums_{other}"] = Strided.row_major(S32, (*lines[other][:2], 1))
        return replace(storage, scales={**storage.scales, **vectors})

    def pack(self, subject: MmaKernel, storage: Storage, inputs: Inputs) -> dict[str, Bytes]:
        """(a - za) . (b - zb) is a . b, less za times b's sums, less zb times those of a - za."""
        buffers = self.inner.pack(subject, storage, inputs)
        for name, lines in ("sums_a", inputs.a.centred), ("sums_b", inputs.b.values.mT):
            if name in storage.scales:
                buffers[name] = storage.scales[name].encode(lines.sum(-1, keepdims=True))
        return buffers

    def call(self, subject: MmaKernel, problem: Any, options: Options, addresses: Addresses) -> Any:
        call = self.inner.call(subject, problem, options, addresses)
        return with_terms(call, subject.storage(problem, options), addresses)

    def summation(self, subject: MmaKernel, problem: Any, options: Options) -> Summation | None:
        whole, unit = self.inner.summation(subject, problem, options), subject.contract.accumulator
        if unit.format == S32 != subject.contract.d and (gpu := subject.executor.gpu):
            is_confirmed = gpu.capability == MODEL_CONFIRMED_ON
            whole = Summation(unit, subject.mma.tile.k, confirmed=is_confirmed)
        return replace(whole, scaling=Scaling.AT_THE_END) if whole and self.scaled else whole
