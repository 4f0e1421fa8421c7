"""The epilogue of a user's type, as far as we have a model of it."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from pytest_cutlass.core.cases import Options
from pytest_cutlass.emit.elements import PLAIN_TYPES
from pytest_cutlass.families.gemm.fusion import FUNCTIONS, FUSION_FILE, fused
from pytest_cutlass.families.own.facts import Facts, Printed, Refused
from pytest_cutlass.numerics.activations import Activation
from pytest_cutlass.numerics.formats import BF16, F16, F32, F64, S32, Format
from pytest_cutlass.subjects.mma import MmaKernel, Wrapper

_THREAD = "cutlass::epilogue::thread::"
_ACTIVATIONS = {f"{_THREAD}{name}": activation for activation, name in FUNCTIONS.items()}
_NAMED = re.compile(
    r"cutlass::epilogue::fusion::(?:ScaledAcc|LinearCombination|(?P<scaled>Scaled)?LinComb"
    r"(?:Per(?P<bias>Row|Col)Bias)?(?P<activation>EltAct)?(?:BlockScaleFactor|(?P<aux>AmaxAux))?)"
)
_OF_A_THREAD = re.compile(rf"{_THREAD}LinearCombination(?P<kind>|Clamp|Relu|Generic)")
_CHOICES = re.compile(r"(?:ScaleType|FloatRoundStyle)::(\w+)")
_MODELLED = "Default", "OnlyAlphaScaling", "round_to_nearest"


@dataclass(frozen=True)
class Epilogue:
    has_c: bool
    activation: Activation
    bias: Format | None = None
    bias_by_row: bool = False
    bias_alignment: int = 1
    has_scalar_scales: bool = False
    """It multiplies alpha by a scale of a and one of b, and beta by one of c."""
    has_aux: bool = False
    """It has further outputs, which it skips where their pointers are null."""

    @classmethod
    def read(cls, facts: Facts) -> Self:
        """Raises `Refused`."""
        operation = facts["operation"]
        named, plain = (each.fullmatch(operation.template) for each in (_NAMED, _OF_A_THREAD))
        if not (named or plain):
            is_tree = operation.name == "FusionOperation"  # which stands in for any tree
            what = f"an EVT tree, {facts['callbacks'].name}" if is_tree else operation.template
            raise Refused(f"its epilogue, {what}")
        choices = _CHOICES.findall(operation)
        if odd := [each for each in choices if each not in _MODELLED]:
            raise Refused(f"its epilogue, {operation.name} with {odd[0]}")
        if facts["scalar"] not in ("", facts["compute"]):
            raise Refused(f"its epilogue, whose scalars are not {facts['compute'].element}")
        reads_c = "OnlyAlphaScaling" not in choices and operation.name != "ScaledAcc"
        has_c = reads_c and facts["c"] != "void"
        if not named:
            assert plain is not None
            if plain["kind"] == "Generic":
                return cls(has_c, _activation(operation.arguments[0]))
            return cls(has_c, Activation.RELU if plain["kind"] == "Relu" else Activation.NONE)
        activation = _activation(facts["activation"]) if named["activation"] else Activation.NONE
        if not named["bias"]:
            return cls(has_c, activation)
        if not (bias := PLAIN_TYPES.get(facts["bias"].element)):
            raise Refused(f"a bias of {facts['bias']}")
        by_row, (alignment,) = named["bias"] == "Row", facts["bias_alignment"].numbers
        has_scales, has_aux = map(bool, named.group("scaled", "aux"))
        return cls(has_c, activation, bias, by_row, alignment, has_scales, has_aux)

    def applied_to(self, subject: MmaKernel) -> MmaKernel:
        """Raises `Refused`."""
        contract, bias, activation = subject.contract, self.bias, self.activation
        if not bias and activation is Activation.NONE:
            return subject
        scalars = contract.epilogue
        if bias and bias not in ([scalars] if scalars in (S32, F64) else [F32, F16, BF16]):
            raise Refused(f"a bias of {bias} in an epilogue in {scalars}")
        if scalars.is_integer and (activation.rounds or self.has_scalar_scales):
            raise Refused(f"an epilogue in {scalars} with scales or with {activation}")
        contract = replace(contract, bias=bias, bias_by_row=self.bias_by_row, activation=activation)
        subject = fused(subject, contract)
        if not bias:
            return subject
        kernel = replace(subject.kernel, files=(*subject.kernel.files, FUSION_FILE))
        if self.has_scalar_scales:
            kernel = replace(kernel, launcher=f"ScalarScales<pytest_cutlass::{kernel.launcher}>")
        axis, step = "m" if self.bias_by_row else "n", subject.tiling.step
        launcher = _Bias(subject.launcher, axis, getattr(step, axis), self.bias_alignment)
        step = step._replace(**{axis: math.lcm(launcher.step, launcher.alignment)})
        tiling = replace(subject.tiling, step=step)
        return replace(subject, kernel=kernel, tiling=tiling, launcher=launcher)


def _activation(function: Printed) -> Activation:
    if function.template not in _ACTIVATIONS:
        raise Refused(f"its epilogue's activation, {function.template}")
    return _ACTIVATIONS[function.template]


@dataclass(frozen=True)
class _Bias(Wrapper):
    axis: str
    step: int
    """The kernel refuses an extent that is no multiple of this."""
    alignment: int
    """The type promises a multiple of this too, which nothing checks."""

    def why_unsupported(self, subject: MmaKernel, problem: Any, options: Options) -> str:
        if (extent := getattr(problem, self.axis)) % self.alignment and not extent % self.step:
            return f"for the bias, {self.axis.upper()} must be a multiple of {self.alignment}"
        if options.period and self.axis == "m":
            return "a huge problem cannot have a bias for each row"
        return self.inner.why_unsupported(subject, problem, options)
