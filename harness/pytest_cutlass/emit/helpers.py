"""CUTLASS's host helpers, as a library that is built like a kernel. Mirrors `helpers.cuh`."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit.kernel import Kernel, Launcher
from pytest_cutlass.emit.library import function
from pytest_cutlass.emit.targets import ARCHITECTURES, Architecture
from pytest_cutlass.toolchain.binary import Binary

_TellTrait = ctypes.CFUNCTYPE(None, *[ctypes.c_char_p] * 3, ctypes.c_double)
_Tell = ctypes.CFUNCTYPE(None, ctypes.c_int64)


@dataclass(frozen=True)
class Helpers(Kernel[Any]):
    target: Target = Target.CPU

    @property
    def id(self) -> str:
        return Family.HELPERS.value

    @property
    def families(self) -> tuple[Family, ...]:
        return (Family.HELPERS,)

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[Target.SM80]

    @property
    def nvcc_flags(self) -> tuple[str, ...]:
        """An overflow gives one answer everywhere. Flags of its own give it a unit of its own."""
        return *super().nvcc_flags, "-Xcompiler=-fwrapv"

    @property
    def launcher(self) -> Launcher:
        return Launcher("Helpers", ("launchers/helpers/helpers.cuh",))

    def emit(self) -> tuple[str, str]:
        return "", ""

    @property
    def tiling(self) -> NoReturn:
        raise TypeError("the helpers have no tiles")

    def call(self, problem: object, options: object, addresses: object) -> NoReturn:
        raise TypeError("the helpers take no problem")


class Trait(NamedTuple):
    name: str
    type: str
    scope: str
    """The namespace: "std", "platform" or "cutlass"."""
    value: float


def number_traits(binary: Binary) -> list[Trait]:
    """All that this CUTLASS defines."""
    traits = []

    def tell(name: bytes, type: bytes, scope: bytes, value: float) -> None:
        traits.append(Trait(name.decode(), type.decode(), scope.decode(), value))

    function(binary, "number_traits", None)(_TellTrait(tell))
    return traits


def calculate(binary: Binary, helper: str, arguments: Sequence[int]) -> list[int]:
    answers: list[int] = []
    array = (ctypes.c_int64 * len(arguments))(*arguments)
    function(binary, "calculate", None)(helper.encode(), array, _Tell(answers.append))
    return answers
