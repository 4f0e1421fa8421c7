import json
import math
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from capture import ENTRIES, case_of
from hypothesis import given
from hypothesis import strategies as st
from measured import CAPABILITIES, FP8, SETS, WIDE, measured
from oracles import block_rule

from pytest_cutlass.arch import ARCHITECTURES, modelled_unit
from pytest_cutlass.checks.model import predict
from pytest_cutlass.core.terms import Target
from pytest_cutlass.core.verdicts import Check
from pytest_cutlass.numerics.bounds import ReductionLength
from pytest_cutlass.numerics.formats import BF16, E4M3, F16, F32, TF32
from pytest_cutlass.numerics.summation import Narrowing, Residue, epilogues
from pytest_cutlass.numerics.tensor_core import multiply
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import Inputs
from pytest_cutlass.oracle.samples import Sample


def dot(a, b, format, unit, start=0):
    return multiply(np.array([a]), np.array([b]).T, (format, format), unit, start)[0, 0]


@pytest.mark.parametrize(("gpu", "name"), SETS)
def test_dot_products_measured_on_gpus_match_bit_for_bit(measured_data, gpu, name):
    format = (WIDE | FP8)[name]
    a, b, c, d = measured(measured_data, gpu, name)
    unit = modelled_unit(CAPABILITIES[gpu], format)
    assert [dot(x, y, format, unit, z) for x, y, z in zip(a, b, c, strict=True)] == d.tolist()
    assert (F32.round((a * b).sum(axis=1) + c) != d).any()


@pytest.mark.parametrize(("gpu", "name"), SETS)
def test_they_stay_within_the_bound_of_every_target_that_runs_there(measured_data, gpu, name):
    format = (WIDE | FP8)[name]
    a, b, c, d = measured(measured_data, gpu, name)
    size_a, size_b = (np.maximum(abs(each), format.least_normal) * (each != 0) for each in (a, b))
    error = abs(d - (a * b).sum(axis=1) - c) / ((size_a * size_b).sum(axis=1) + abs(c))
    own = modelled_unit(CAPABILITIES[gpu], format)
    for unit in [own] + (
        [ARCHITECTURES[Target.SM80].cores["dense"][format].accumulator] if name in WIDE else []
    ):
        assert 0 < error.max() <= unit.error(ReductionLength(a.shape[1]))


def test_a_subnormal_sum_reported_from_an_h100():
    a, b = (
        (np.array([int(word, 16) for word in text.split()], np.uint32) << 16).view(np.float32)
        for text in (
            "9b94 19f3 9a2e 1a67 9a25 9b4e 9b29 9a33 99e0 1a14 9914 99d1 9ae9 1b1a 9a9c 1b3a",
            "9aaf 99f3 9acc 1b7c 19ed 1b25 9a1b 9a20 9af7 9a48 1ae1 1b32 1b12 1b0e 9a68 1735",
        )
    )
    assert dot(a.tolist(), b.tolist(), BF16, modelled_unit(90, BF16)) == 11 * 2.0**-149


factors = st.builds(math.ldexp, st.integers(-15, 15), st.integers(-9, 4))


@given(
    pairs=st.lists(st.tuples(factors, factors), min_size=1, max_size=200),
    unit=st.sampled_from(
        [modelled_unit(capability, E4M3) for capability in (89, 90, 100)]
        + [replace(modelled_unit(90, E4M3), chain=2), modelled_unit(80, TF32)]
    ),
)
def test_the_compiled_model_agrees_with_exact_arithmetic(pairs, unit):
    a, b = zip(*pairs, strict=True)
    assert dot(a, b, E4M3, unit) == block_rule(a, b, unit, least=-6)


def test_an_overflow_gives_an_infinity_that_stays():
    a = [2.0**127, 2.0**127] + [0] * 14 + [-(2.0**127)]
    assert dot(a, [1.0] * 17, BF16, modelled_unit(90, BF16)) == math.inf


def test_a_fused_epilogue_rounds_once_where_float64_would_round_twice():
    # 2^24 + 1 is a tie in fp32, and the term that breaks it lies past float64's bits.
    alpha, product, addend = 97.0, 172_961.0, 2.0**-40
    assert Fraction(alpha * product) == 2**24 + 1
    results = epilogues(np.array([product]), alpha, np.array([addend]))
    assert [each[0] for each in results] == [2**24, 2**24 + 2, 2**24]


@pytest.fixture(scope="module")
def capture():
    with np.load(Path(__file__).with_name("h100.npz")) as arrays:
        yield arrays


def matches(capture, index, **changes):
    case = case_of(json.loads(str(capture["about"]))["entries"][index])
    a, b, c, d = (capture[f"{name}{index}"].astype(np.float64) for name in "abcd")
    sample = replace(Sample.draw(case, Check.BOUND), inputs=Inputs(Operand(a), Operand(b), c))
    cuts = {(0, 0, 0): [3, 5]} if case.options.splits == 3 else {}  # of 7 K tiles
    summation = replace(case.subject.mma.summation(90), **{"cuts": cuts} | changes)
    predictions = predict(summation, sample, *map(np.arange, case.problem.view))
    return any(each.ravel().tolist() == d.ravel().tolist() for each in predictions)


@pytest.mark.parametrize("index", range(len(ENTRIES)))
def test_whole_kernels_captured_on_an_h100_match_bit_for_bit(capture, index):
    assert matches(capture, index)


@pytest.mark.parametrize(
    ("index", "changes"),
    [
        (0, {"residue": Residue.ZEROS_LAST}),
        (0, {"residue": Residue.ZEROS_FIRST}),
        (0, {"unit": modelled_unit(80, F16)}),
        (2, {"residue": Residue.ZEROS_FIRST}),
        (4, {"residue": Residue.ZEROS_END_FIRST_TILE}),
        (5, {"narrowing": Narrowing.TRUNCATED}),
        (6, {"narrowing": Narrowing.NEAREST_EVEN}),
        (7, {"unit": modelled_unit(90, E4M3)}),
        (9, {"unit": modelled_unit(90, F16)}),
        (11, {"cuts": {}}),
        (11, {"cuts": {(0, 0, 0): [2, 4]}}),
        (12, {"cuts": {}}),
        (12, {"residue": Residue.ZEROS_LAST}),
    ],
)
def test_the_capture_tells_other_arithmetic_apart(capture, index, changes):
    assert not matches(capture, index, **changes)


def test_the_model_needs_no_folder_for_numbas_cache():
    script = (
        "from numba.core.caching import CacheImpl; CacheImpl._locator_classes = [];"
        "import pytest_cutlass.numerics.tensor_core"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
