"""The judges of number traits and index arithmetic, on planted answers."""

import ctypes
import math

import ml_dtypes
import numpy as np
import pytest

from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.families.helpers.index_arithmetic import SWEEPS, judge_index
from pytest_cutlass.families.helpers.library import Trait
from pytest_cutlass.families.helpers.number_traits import TRAITS, judge_traits, right_traits


def judged(*trait):
    return [(each.outcome, each.detail) for each in judge_traits("t", [Trait(*trait)])]


@pytest.mark.parametrize(
    ("type", "dtype"),
    [
        ("f16", np.float16),
        ("bf16", ml_dtypes.bfloat16),
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
        ("e2m3", ml_dtypes.float6_e2m3fn),
        ("e3m2", ml_dtypes.float6_e3m2fn),
        ("e2m1", ml_dtypes.float4_e2m1fn),
        ("ue8m0", ml_dtypes.float8_e8m0fnu),
    ],
)
def test_the_right_traits_are_those_of_the_list_of_all_values(type, dtype):
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}")
    with np.errstate(invalid="ignore"):
        values = codes.view(dtype).astype(np.float64)
    finite = values[np.isfinite(values)]
    listed = {
        "max": finite.max(),
        "lowest": finite.min(),
        "denorm_min": finite[finite > 0].min(),
        "epsilon": finite[finite > 1].min() - 1,
        "digits": 1 + math.log2(np.count_nonzero((finite >= 1) & (finite < 2))),
        "is_signed": finite.min() < 0,
        "has_infinity": np.isinf(values).any(),
        "has_quiet_NaN": np.isnan(values).any(),
        "has_negative_zero": np.signbit(finite[finite == 0]).any(),
    }
    assert listed.items() <= right_traits(type).items()


def test_tf32_is_float32_without_its_last_13_bits():
    codes = np.array([0x7F7FE000, 0x00002000, 0x3F802000], np.uint32)
    largest, least, after_one = codes.view(np.float32).tolist()
    listed = {"max": largest, "denorm_min": least, "epsilon": after_one - 1, "digits": 11}
    assert listed.items() <= right_traits("tf32").items()


@pytest.mark.parametrize("name", TRAITS)
def test_each_trait_fails_for_another_value(name):
    right = right_traits("f16")[name]
    assert judged(name, "f16", "std", float(right)) == [(Outcome.PASSED, "")]
    ((outcome, _),) = judged(name, "f16", "std", float(not right))
    assert outcome is Outcome.FAILED


def test_a_wrong_trait_gives_both_values_and_a_known_cause():
    assert judged("lowest", "s4", "platform", -7.0) == [
        (Outcome.FAILED, "platform::numeric_limits<s4>::lowest = -7, expected -8")
    ]
    assert judged("has_negative_zero", "e3m2", "cutlass", 0.0) == [
        (Outcome.FAILED, "cutlass::has_negative_zero<e3m2> = false, expected true")
    ]
    assert "the implicit bit" in judged("digits", "bf16", "std", 7.0)[0][1]
    assert "likely" not in judged("digits", "bf16", "std", 6.0)[0][1]


@pytest.mark.parametrize(
    ("name", "type"),
    [("infinity", "e4m3"), ("quiet_NaN", "e2m1"), ("round_error", "ue8m0"), ("epsilon", "s8")],
)
def test_what_the_standard_leaves_open_is_not_judged(name, type):
    assert judged(name, type, "std", 3.0) == []


def strides_with(batch_stride):
    verdicts = judge_index(
        "i",
        SWEEPS["packed_stride-t_int64"](),
        lambda arguments: [arguments[1], 1, batch_stride(arguments[0] * arguments[1])],
    )
    return {each.id: each.detail for each in verdicts if each.outcome is Outcome.FAILED}


@pytest.mark.parametrize("narrow", [ctypes.c_int32, ctypes.c_uint32])
def test_a_stride_in_32_bits_fails_the_large_samples_alone(narrow):
    failures = strides_with(lambda size: narrow(size).value)
    assert list(failures) == ["i-large"]
    assert "a 32-bit product wraps" in failures["i-large"]


def test_another_error_is_not_taken_for_a_wrap():
    assert strides_with(lambda size: size) == {}
    failures = strides_with(lambda size: size + 1)
    assert list(failures) == ["i-small", "i-large"]
    assert not any("wraps" in detail for detail in failures.values())


def test_a_helper_that_gives_no_answer_is_an_error():
    with pytest.raises(ValueError, match="shorter"):
        judge_index("i", SWEEPS["ceil_div"](), lambda arguments: [])


@pytest.mark.parametrize("helper", SWEEPS)
def test_each_sweep_reaches_2_to_the_31_with_arguments_that_fit(helper):
    samples = list(SWEEPS[helper]())
    sizes = [each.size for each in samples]
    assert min(sizes) < 2**30 < 2**31 - 1 <= max(sizes)
    end = 2**63 if helper.endswith("int64") and "divmod" in helper else 2**31
    assert all(0 <= argument < end for each in samples for argument in each.arguments)
    assert all(0 <= answer < 2**63 for each in samples for answer in each.answers.values())
