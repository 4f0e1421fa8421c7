"""Cases of the functions in `triton_kernels.py` and in the examples, to run in this process."""

import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import triton_kernels as kernels
from simulated import interpreter

from pytest_cutlass import candidate
from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.terms import Stage
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.runner.stages import check_simulated
from pytest_cutlass.subjects.function import Function

TARGETS = "sm90", "sm100", "sm120"
ALIGNED, RAGGED = "272x144x320", "131x67x90"
EXAMPLES = Path(__file__).parents[3] / "examples"
IN_EXAMPLES = {
    "gemm": ("triton_gemm", RAGGED),
    "mxfp4": ("dot_scaled", "136x144x320"),
    "moe": ("triton_experts", "70+0+33x144x272"),
}
"""Each one's function, and a shape with several tiles."""
# Or the plugin would fail the test, for a candidate that pytest has not collected.
_unlisted = mock.patch("pytest_cutlass.core.declaration.DECLARED", [])


@dataclass(frozen=True)
class Here(Function):
    function: Callable

    def load(self):
        return self.function


def declare(function, operation="gemm", **keys):
    keys = {"a": "f16", "contiguous": True, "simulate": TARGETS} | keys
    with _unlisted:
        return candidate(operation, **keys)(function)


def case_of(function, target, shape):
    """The target may be "cuda"."""
    (declaration,) = declarations(function)
    declaration = replace(declaration, arguments={**declaration.arguments, "shapes": shape})
    cases = candidate_cases(declaration, Here(Path(), "", "mine", function), function)
    case = [each for each in cases if each.subject.target == target][-1]  # with alpha and beta
    if (executor := case.subject.executor).stage is Stage.SIM:
        executor = replace(executor, interpreter=interpreter())
    return replace(case, subject=replace(case.subject, executor=executor))


def complaint(function, target, shape, with_hint=False):
    """The first check that did not pass when it was simulated, in words; empty if all did."""
    case = case_of(function, target, shape)
    if not with_hint:  # the search for one compiles many more kernels
        case = replace(case, subject=replace(case.subject, redeclare=None))
    verdicts = check_simulated(case)
    bad = [each for each in verdicts if each.outcome not in (Outcome.PASSED, Outcome.REPORTED)]
    assert bad or {"exact", "bound", "guards"} <= {each.check for each in verdicts}
    return f"{bad[0].check} {bad[0].outcome}: {bad[0].detail}" if bad else ""


@cache
def example(name):
    return _module(EXAMPLES / f"test_triton_{name}.py")[IN_EXAMPLES[name][0]]


def edited(file, folder, old, new):
    """The globals of a copy of that module, with one change."""
    text = Path(file).read_text()
    assert text.count(old) == 1
    (copy := folder / Path(file).name).write_text(text.replace(old, new))
    return _module(copy)


def _module(file):
    with _unlisted:
        return runpy.run_path(str(file))


class Typical(NamedTuple):
    target: str
    """The one on which it has most of its own."""
    wrapper: str
    settings: dict
    keys: dict
    shapes: Sequence[str] = ALIGNED, RAGGED

    def declared(self, module=None):
        function = (module or vars(kernels))[self.wrapper]
        return declare(partial(function, **self.settings), **self.keys)


def _pointers(target, a="f16", d="f16", activation=None, **settings):
    keys = {"a": a, "d": d} | ({"bias": "f32", "activation": activation} if activation else {})
    return Typical(target, "pointers", settings | {"ACTIVATION": activation}, keys)


def _descriptors(target, a="f16", d="f16", **settings):
    return Typical(target, "descriptors", settings, {"a": a, "d": d}, [ALIGNED, "131x72x48"])


def _scaled(target, a, b):
    keys = {"operation": "blockscaled_gemm", "a": a, "b": b}
    return Typical(target, "scaled", {}, keys, ["272x144x512", "131x67x96"])


def _four_bits(target, a):
    keys = {"a": a, "b": "u4", "d": a, "scale_b": "128x1", "scale_type": a, "zero_b": True}
    return Typical(target, "four_bits", {}, keys)


TYPICAL = {
    "grouped order": _pointers(
        "sm100",
    ),
    "16 rows": _pointers("sm90", "bf16", "bf16", M=16, N=32, K=64),
    "64 rows": _pointers("sm100", M=64, N=128, num_warps=8),
    "256 columns": _pointers("sm90", "bf16", "bf16", N=256, K=64, num_warps=8),
    "two blocks": _pointers("sm90", M=256, num_ctas=2),
    "tf32": _pointers("sm100", "tf32", "f32"),
    "three tf32": _pointers("sm100", "tf32", "f32", M=64, PRECISION="tf32x3"),
    "f32": _pointers("sm120", "f32", "f32", M=32, N=32, K=16, PRECISION="ieee"),
    "e4m3": _pointers("sm120", "e4m3", "bf16", K=64, k_major=True),
    "e5m2": _pointers("sm90", "e5m2", M=16, K=64),
    "s8": _pointers("sm100", "s8", "s32", K=64),
    "split k": _pointers("sm90", d="f32", SPLITS=3),
    "split k under locks": _pointers("sm100", d="f32", SPLITS=3, has_locks=True),
    "relu": _pointers("sm100", activation="relu", M=64, N=32),
    "gelu": _pointers("sm90", activation="gelu", M=64, N=32),
    "gelu_tanh": _pointers("sm120", activation="gelu_tanh", M=64, N=32),
    "silu": _pointers("sm100", activation="silu", M=64, N=32),
    "host descriptors": _descriptors(
        "sm90",
    ),
    "e4m3 descriptors": _descriptors("sm100", "e4m3", "f32"),
    "device descriptors": _descriptors("sm90", "bf16", "bf16", on_device=True),
    "tf32 descriptors": _descriptors("sm120", "tf32", "f32", tile=(64, 64, 32)),
    "summing descriptors": _descriptors("sm90", d="f32", adds=True),
    "specialized warps": _descriptors("sm100", specialize=True),
    "u4 to f16": _four_bits("sm90", "f16"),
    "u4 to bf16": _four_bits("sm120", "bf16"),
    "shuffles": Typical("sm100", "reducing", {}, {}, ["9x67x320"]),
    "mxfp8": _scaled("sm100", "mxfp8", "mxfp8"),
    "mxfp8 by mxfp4": _scaled("sm100", "mxfp8", "mxfp4"),
    "nvfp4": _scaled("sm120", "nvfp4", "nvfp4"),
}
