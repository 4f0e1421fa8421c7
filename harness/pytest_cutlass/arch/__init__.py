"""One record an architecture: `smNN.py` defines its `ARCHITECTURE`, and so makes it a target."""

import importlib
from collections.abc import Mapping
from typing import Annotated

from pytest_cutlass.arch.accumulators import ADA_8
from pytest_cutlass.arch.record import Architecture, Variant
from pytest_cutlass.core.spelling import lookup
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.values import Parsed
from pytest_cutlass.numerics.bounds import Accumulator
from pytest_cutlass.numerics.formats import F32, FP8, Format

ARCHITECTURES: Mapping[Target, Architecture] = {
    target: importlib.import_module(f"{__name__}.{target}").ARCHITECTURE
    for target in Target
    if target.is_architecture
}
"""The oldest first."""
MODEL_CONFIRMED_ON = 90
"""The compute capability on which whole kernels have matched the bit-exact model."""


def _spellings(gpu: Architecture | Variant) -> list[str]:
    numbers = f"{gpu.capability}", f"{gpu.capability}a"
    return [*(x + y for x in ("sm", "compute_", "") for y in numbers), *gpu.aliases]


_ARCHITECTURE_NAMES = {x: key for key, each in ARCHITECTURES.items() for x in _spellings(each)}
_NAMES = {target.value: target for target in Target} | _ARCHITECTURE_NAMES


def parse_capability(text: str) -> int:
    """Read the name of an architecture or of a variant."""
    gpus: list[Architecture | Variant] = [*ARCHITECTURES.values()]
    gpus += (variant for each in ARCHITECTURES.values() for variant in each.variants)
    return lookup("GPU", text, {name: gpu.capability for gpu in gpus for name in _spellings(gpu)})


def parse_target(text: str, architectures_only: bool = False) -> Target:
    return lookup("architecture", text, _ARCHITECTURE_NAMES if architectures_only else _NAMES)


TargetName = Annotated[Target, Parsed(lambda value: parse_target(str(value)))]


def modelled_unit(capability: int, format: Format) -> Accumulator | None:
    """How a GPU's tensor cores add products of that type, whichever target the code is for."""
    units = dict.fromkeys(FP8, ADA_8)
    for architecture in ARCHITECTURES.values():
        if architecture.capability <= capability:
            cores = architecture.cores["dense"].items()
            units |= {each: core.accumulator for each, core in cores if core.instruction}
    unit = units.get(format)
    return unit if unit and unit.format == F32 else None
