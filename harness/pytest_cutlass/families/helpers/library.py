"""CUTLASS's host helpers, as a library that is built like a kernel. Mirrors `helpers.cuh`."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from pytest_cutlass.arch import ARCHITECTURES
from pytest_cutlass.core.terms import Family, Target
from pytest_cutlass.emit.headers import unused_headers
from pytest_cutlass.emit.kernel import Kernel
from pytest_cutlass.emit.library import function
from pytest_cutlass.toolchain.binary import Binary
from pytest_cutlass.toolchain.unit import Hints

_TellTrait = ctypes.CFUNCTYPE(None, *[ctypes.c_char_p] * 3, ctypes.c_double)
_Tell = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_TARGET = Target("sm80")  # any would do, since it has no device code
HELPERS = Kernel(
    id=Family.HELPERS.value,
    target=_TARGET,
    define=("", ""),
    launcher="Helpers",
    files=("launchers/helpers/helpers.cuh",),
    hints=Hints(unused=unused_headers(ARCHITECTURES[_TARGET], is_2x=False)),
    # An overflow gives one answer everywhere. Flags of its own also give it a unit of its own.
    flags=("-Xcompiler=-fwrapv",),
)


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
