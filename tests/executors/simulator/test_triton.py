"""Triton kernels that are right pass on the simulator, and planted faults fail."""

import itertools
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import triton_kernels as kernels
from simulated import slow
from triton_cases import (
    IN_EXAMPLES,
    TARGETS,
    TYPICAL,
    complaint,
    edited,
    example,
)

BLOCK_SCALED = {
    "sm100": "tcgen05.mma.cta_group::1.kind::mxf4",
    "sm120": "mma.sync.aligned.m16n8k64",
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", IN_EXAMPLES)
def test_the_examples_pass(name, target):
    assert complaint(example(name), target, IN_EXAMPLES[name][1]) == ""


@pytest.mark.parametrize("target", BLOCK_SCALED)
def test_the_mxfp4_example_runs_on_the_block_scaled_unit(target):
    function = example("mxfp4")
    assert complaint(function, target, IN_EXAMPLES["mxfp4"][1]) == ""
    compiled, *_ = function.__wrapped__.__globals__["kernel"].device_caches[int(target[2:])]
    (ptx,) = (each.asm["ptx"] for each in compiled.values())
    products = [line for line in ptx.splitlines() if "mma." in line]
    assert products
    assert all(BLOCK_SCALED[target] in line and ".block_scale" in line for line in products)


@pytest.mark.parametrize(
    ("name", "target", "shape"),
    [
        pytest.param(name, *place, marks=[] if place == (each.target, each.shapes[0]) else slow)
        for name, each in TYPICAL.items()
        for place in itertools.product(TARGETS, each.shapes)
        if (name, place[0]) != ("nvfp4", "sm90")  # which Triton 3.6 cannot compile
    ],
)
def test_a_typical_kernel_passes(name, target, shape):
    assert complaint(TYPICAL[name].declared(), target, shape) == ""


ADD = 'tl.atomic_add(places, total, inside, sem="relaxed")'
FAULTS = {
    "a load with no mask": (
        "grouped order",
        ("y = tl.load(ys, ks[:, None] < k - start, other=0.0)", "y = tl.load(ys)"),
        "completes failed: *illegal address: it reads 2 bytes at byte * of b, which has 12060 *",
    ),
    "a store of one row too many": (
        "grouped order",
        ("inside = (rows[:, None] < m)", "inside = (rows[:, None] <= m)"),
        "completes failed: *illegal address: it writes 2 bytes at byte * of d, which has 17554 *",
    ),
    "a last band of tiles that is taken for whole": (
        "grouped order",
        ("height = min(tl.cdiv(m, M) - first, 4)", "height = 4"),
        "exact failed: *never written*",
    ),
    "sums that are rounded at each step": (
        "split k",
        ("        xs += K", "        total = total.to(tl.float16).to(tl.float32)\n        xs += K"),
        "exact failed: *precision is lost*",
    ),
    "split sums with no atomics": (
        "split k",
        (ADD, "tl.store(places, tl.load(places, inside) + total, inside)"),
        "* failed: * elements wrong*",
    ),
    "a lock that is never released": (
        "split k under locks",
        ("tl.atomic_xchg(locks + tl.program_id(0), 0)", "pass"),
        "completes failed: simulated fault: a deadlock*",
    ),
    "a persistent loop that skips tiles": (
        "specialized warps",
        ("tl.program_id(0), tiles,", "tl.program_id(0) * 2, tiles,"),
        "exact failed: *never written*",
    ),
    "scales that do not follow K": (
        "mxfp8",
        ("left, n, start // VECTOR", "left, n, 0"),
        "exact failed: *it takes scales from the wrong places*",
    ),
    "nibbles in the wrong order": (
        "u4 to f16",
        ("ks[:, None] % 2 * 4", "(1 - ks[:, None] % 2) * 4"),
        "exact failed: * elements wrong*",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails(name, tmp_path):
    victim, change, words = FAULTS[name]
    function = TYPICAL[victim].declared(edited(kernels.__file__, tmp_path, *change))
    shape = TYPICAL[victim].shapes[TYPICAL[victim].wrapper == "pointers"]
    assert fnmatchcase(complaint(function, "sm100", shape), words)


def test_a_failure_has_its_line_of_source_and_a_hint(tmp_path):
    victim, change, _ = FAULTS["a load with no mask"]
    function = TYPICAL[victim].declared(edited(kernels.__file__, tmp_path, *change))
    found = complaint(function, "sm120", "128x64x40", with_hint=True)
    line = Path(kernels.__file__).read_text().partition(change[0])[0].count("\n") + 1
    assert f"at triton_kernels.py:{line}, line" in found
    assert 'it passes with multiple_of={"k": 32}' in found
