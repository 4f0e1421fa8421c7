"""Hopper's mixed-input GEMM kernels.

Only their first operand passes through registers. So for a narrow b we transpose the problem, as
CUTLASS's example does, and the tile's M runs along the problem's N.
"""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.arch.record import Instruction
from pytest_cutlass.core.spelling import pick
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.emit.configure import configure
from pytest_cutlass.emit.emitter import cutlass, element, gemm_3x
from pytest_cutlass.emit.kernel import swapped
from pytest_cutlass.emit.mma import VECTOR_BITS, Mma
from pytest_cutlass.families.gemm.kernel import DENSE, gemm_subject, with_features
from pytest_cutlass.families.gemm.keys import GemmKeys
from pytest_cutlass.families.gemm.problem import Gemm
from pytest_cutlass.families.gemm.terms import with_terms_of
from pytest_cutlass.families.mixed.launcher import Dequantizing, Form, MixedLauncher
from pytest_cutlass.families.mixed.layouts import TABLE_ENTRIES
from pytest_cutlass.families.operation import Generator
from pytest_cutlass.numerics import formats
from pytest_cutlass.numerics.formats import BF16, F16, FP8, S4, S8, U4, U8, WHOLE, Format
from pytest_cutlass.numerics.summation import Summation
from pytest_cutlass.subjects.mma import MmaKernel, refuse

_NARROW = S4, U4, S8, U8, *FP8
_WIDE = F16, BF16, *FP8
_TARGETS = [name for name, it in ARCHITECTURES.items() if it.instruction is Instruction.WGMMA]
_SCHEDULES = "cooperative", "pingpong", "warpspecialized"
_FILE = "launchers/mixed/mixed.cuh"
_OUR_ATOM = "cutlass::compute_memory_reordering_atom", "pytest_cutlass::shuffled_atom"
_AXES = {"a": "m", "b": "n"}
_TURNED = str.maketrans("tn", "nt")
_GROUP_TILES = 2  # K tiles under one scale, in a kernel of the generator


@dataclass(frozen=True, kw_only=True)
class _MixedMma(Mma):
    @property
    def transposed(self) -> bool:
        return self.contract.b.bits < self.contract.a.bits

    @property
    def narrow(self) -> str:
        return "b" if self.transposed else "a"

    @property
    def as_emitted(self) -> Mma:
        """With the narrow operand first."""
        (a, b, d), contract, plain = list(self.layout), self.contract, Mma(**_fields(self))
        if not self.transposed:
            return plain
        contract = replace(contract, a=contract.b, b=contract.a)
        layout, alignment = (b + a + d).translate(_TURNED), self.alignments[1]
        return replace(plain, contract=contract, layout=layout, alignment=alignment)

    @property
    def as_multiplied(self) -> Mma:
        emitted = self.as_emitted
        return replace(emitted, contract=replace(emitted.contract, a=emitted.contract.b))

    @property
    def stage_bytes(self) -> int:
        return self.as_emitted.stage_bytes

    def summation(self, capability: int) -> Summation | None:
        return self.as_multiplied.summation(capability)


def is_mixed(keys: GemmKeys) -> bool:
    """Blackwell's tensor cores mix floats of up to 8 bits themselves."""
    wide, narrow = sorted((keys.a, keys.b or keys.a), key=lambda format: -format.bits)
    return narrow.bits < wide.bits and (wide.bits > 8 or narrow.is_integer)


def configure_mixed(keys: GemmKeys) -> MmaKernel:
    """With the scales of the narrow operand, unless it has one for all. Raises `BadInput`."""
    a, b = keys.a, keys.b or keys.a
    where, (narrow, wide) = f"{a} by {b} gemm", "ba" if b.bits < a.bits else "ab"
    pick(where, "arch", keys.arch, _TARGETS)
    types = {"a": a, "b": b}
    pick(where, wide, types[wide], _WIDE)
    pick(where, narrow, types[narrow], [it for it in _NARROW if it.bits < types[wide].bits])
    plain = configure(DENSE, msgspec.structs.replace(keys, a=types[wide], b=None))
    pick(where, "schedule", plain.schedule.name, _SCHEDULES)
    pick(where, "layout", plain.layout, ["tnt", "tnn"])  # the builder has only K-major MMAs
    refuse(plain, keys, "fast_accum")
    mma = _mixed(plain, a, b)
    format = getattr(keys.applied_to(where, mma.contract), narrow)
    if format.scale_lines == WHOLE:
        format = types[narrow]
    splits_tiles = format.scale_vector != WHOLE and format.scale_vector % mma.tile.k
    if format.scale_lines != 1 or splits_tiles:
        example = f"{mma.tile.k}x1" if narrow == "b" else f"1x{mma.tile.k}"
        raise BadInput(
            f"{mma} has a scale for each line and for whole K tiles,"
            f' such as scale_{narrow} = "{example}"'
        )
    pick(where, "shuffled", keys.shuffled, {False, types[wide].bits == 16})
    return _subject(mma, format, keys.shuffled, keys)


def _mixed(plain: Mma, a: Format, b: Format) -> _MixedMma:
    """That mainloop never promotes its sums."""
    contract, schedule = replace(plain.contract, a=a, b=b), replace(plain.schedule, promotes=False)
    mixed = replace(plain, contract=contract, schedule=schedule, alignment=VECTOR_BITS // a.bits)
    return _MixedMma(**_fields(mixed))


def _fields(mma: Mma) -> dict[str, Any]:
    return {name: getattr(mma, name) for name in Mma.__dataclass_fields__}


def _widened(operation: Any) -> Any:
    if not getattr(operation, "mixed_input_mode", None) or _narrow_type(operation) not in _NARROW:
        return None
    plain = copy.copy(operation)
    plain.A = operation.B.__class__(operation.B.element, operation.A.layout, operation.B.alignment)
    return plain


def _narrow_type(operation: Any) -> Format | None:
    return formats.by_spelling(*_NARROW).get(operation.A.element.name)


def _generated(plain: Mma, operation: Any) -> MmaKernel:
    """Its scales have the wide type."""
    narrow, wide, mode = _narrow_type(operation), plain.contract.b, operation.mixed_input_mode.name
    assert narrow is not None
    mma = _mixed(plain, narrow, wide)
    if mode != "ConvertOnly":
        narrow = replace(narrow, scale=wide, scale_vector=_GROUP_TILES * mma.tile.k)
    if mode == "ScaleWithZeroPoint":
        narrow = replace(narrow, zero=wide)
    return _subject(mma, narrow, operation.mixed_input_shuffle)


GENERATOR = Generator(("Universal3x",), DENSE, _generated, _widened)


def _subject(
    mma: _MixedMma, narrow: Format, is_shuffled: bool, keys: GemmKeys | None = None
) -> MmaKernel:
    """`narrow` has the scales that the mainloop applies."""
    side, wide = mma.narrow, mma.as_multiplied.contract.a
    has_tables = narrow.element == S4 and narrow.scale == wide and wide in FP8
    define = partial(_define, narrow, is_shuffled, has_tables)
    kernel = mma.kernel("MixedGemm", _FILE, define, "shuffled" * is_shuffled)
    kernel = replace(
        kernel,
        instruction=mma.as_multiplied.kernel("", "", gemm_3x).instruction,
        hints=kernel.hints.heavier(3),
        swaps=(_OUR_ATOM,) if is_shuffled else (),
    )
    subject = gemm_subject(Gemm, mma, kernel)
    if is_shuffled:  # whole atoms are aligned, whatever K is
        subject = _with_step(subject, k=VECTOR_BITS // wide.bits)
    form = Form(side, is_shuffled, has_tables)
    subject = with_features(replace(subject, launcher=MixedLauncher(form)), keys)
    if not narrow.scale:
        return subject
    terms = ", ".join(f"&pytest_cutlass::Terms::{role}_{side}" for role in ("scale", "zero"))
    launcher = f"Dequantizing<pytest_cutlass::{subject.kernel.launcher}, {terms}>"
    # TMA loads the scales, which run along the lines.
    aligned = VECTOR_BITS // (narrow.scale.bits * (TABLE_ENTRIES if has_tables else 1))
    axis = _AXES[side]
    subject = _with_step(subject, **{axis: math.lcm(getattr(subject.tiling.step, axis), aligned)})
    kernel = replace(subject.kernel, launcher=launcher)
    subject = replace(subject, kernel=kernel, launcher=Dequantizing(subject.launcher, form))
    return with_terms_of(subject, replace(subject.contract, **{side: narrow}))  # type: ignore[arg-type]


def _with_step(subject: MmaKernel, **steps: int) -> MmaKernel:
    step = subject.tiling.step._replace(**steps)
    return replace(subject, tiling=replace(subject.tiling, step=step))


def _define(narrow: Format, is_shuffled: bool, has_tables: bool, mma: _MixedMma) -> tuple[str, str]:
    """The emitter gives the scales the wide type, so ours replace the narrow operand's element."""
    mode = cutlass().MixedInputMode.ConvertOnly
    name, text = gemm_3x(mma.as_emitted, mixed_input_mode=mode, mixed_input_shuffle=is_shuffled)
    parts = [element(narrow)]
    if narrow.scale:
        scale = element(narrow.scale)
        parts.append(f"cutlass::Array<{scale}, {TABLE_ENTRIES}>" if has_tables else scale)
        parts += [scale] if narrow.zero else []
    first = r"(_mainloop =\n.*\n.*\n\s*)(cute::tuple<.*>>|[\w:]+),"
    return name, swapped(text, [(first, rf"\1cute::tuple<{', '.join(parts)}>,")])
