"""The compiler confirms that each ctypes structure is laid out as the C++ type that it mirrors."""

import ctypes
import importlib
import pkgutil
import re
import subprocess
from pathlib import Path

import pytest_cutlass
from pytest_cutlass.emit.library import GemmCall
from pytest_cutlass.families.blockscaled.scales import scaled_call
from pytest_cutlass.families.gemm.terms import call_with_terms
from pytest_cutlass.families.streamk.kernel import StreamKCall
from pytest_cutlass.toolchain.cutlass import INCLUDES, find_cutlass
from pytest_cutlass.toolchain.unit import KERNELS


def mirrors():
    for module in pkgutil.walk_packages(pytest_cutlass.__path__, "pytest_cutlass."):
        if (
            "ctypes.Structure)"
            in Path(module.module_finder.find_spec(module.name).origin).read_text()
        ):
            importlib.import_module(module.name)
    for base in GemmCall, StreamKCall:
        call_with_terms(scaled_call(base))
        call_with_terms(call_with_terms(base))
    ours = (x for x in ctypes.Structure.__subclasses__() if "pytest_cutlass" in x.__module__)
    return [x for x in ours if x.__module__ != "pytest_cutlass.core.child"]  # only Python reads it


OTHER_NAMES = {
    "_Piece": "Piece",
    "_Answer": "Partition",
    "Window": "fused::Window",
    "FusedCall": "fused::Call",
    "Swapped": "Traits",
    "Short": "Context",
}


def cpp_name(mirror):
    name = OTHER_NAMES.get(mirror.__name__, mirror.__name__)
    if name in ("ScaledCall", "CallWithTerms"):
        return f"{name}<{cpp_name(mirror._fields_[0][1])}>"
    if mirror.__module__.endswith("simulator.interpreter"):
        return f"simulator::{name}"
    return f"voxel::{name}" if ".voxel." in mirror.__module__ else name


def assertions(mirror):
    name = cpp_name(mirror)
    yield f'static_assert(sizeof({name}) == {ctypes.sizeof(mirror)}, "{name}");'
    for field, kind in mirror._fields_:
        if field == "base":
            facts = [f"std::is_base_of_v<{cpp_name(kind)}, {name}>"]
        else:
            member, is_float = (
                f"decltype({name}::{field})",
                kind in (ctypes.c_float, ctypes.c_double),
            )
            facts = [
                f"offsetof({name}, {field}) == {getattr(mirror, field).offset}",
                f"sizeof({member}) == {ctypes.sizeof(kind)}",
                f"std::is_floating_point_v<{member}> == {int(is_float)}",
            ]
        yield f'static_assert({" && ".join(facts)}, "{name}::{field}");'


class Swapped(ctypes.Structure):
    _fields_ = (("shared_bytes", ctypes.c_int), ("stages", ctypes.c_int))


class Short(ctypes.Structure):
    _fields_ = (("workspace", ctypes.c_void_p), ("stream", ctypes.c_void_p))


def test_only_the_planted_mirrors_differ_from_their_types(compiler, tmp_path):
    structures = mirrors()
    assert len(structures) >= 27
    names = "|".join(re.search(r"(\w+)(<|$)", cpp_name(each))[1] for each in structures)
    headers = [
        x
        for x in sorted(KERNELS.rglob("*.cuh"))
        if re.search(rf"struct ({names})\b", x.read_text())
    ]
    lines = [f'#include "{each.relative_to(KERNELS)}"' for each in headers]
    lines.append('#include "simulator/machine.h"')
    lines.append("using namespace pytest_cutlass;")
    lines += (line for each in (*structures, Swapped, Short) for line in assertions(each))
    (tmp_path / "layout.cu").write_text("\n".join(lines))
    folders = KERNELS, *(find_cutlass().root / each for each in INCLUDES)
    flags = "--cuda", "-std=c++17", "--expt-relaxed-constexpr", "-arch=sm_90a", "-w"
    command = [*compiler.command, *flags, *(f"-I{each}" for each in folders), "layout.cu"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert re.findall(r"error: (.*)", log) == [
        f'static assertion failed with "{name}"'
        for name in ("Traits::shared_bytes", "Traits::stages", "Context")
    ]
