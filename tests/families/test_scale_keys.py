"""The keys for scales, zero points, a bias and an activation: their data, tensors and errors."""

from pathlib import Path

import numpy as np
import pytest
import torch
from planting import Given, declared

from pytest_cutlass.checks.testbed import Testbed
from pytest_cutlass.core.declaration import declarations
from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.families.grouped.problem import GroupedGemm
from pytest_cutlass.oracle.samples import Sample
from pytest_cutlass.registry.candidates import candidate_cases
from pytest_cutlass.registry.kernels import Entry


def cases_of(function, operation="gemm", **keys):
    (declaration,) = declarations(declared(function, operation, device="cpu", **keys))
    return candidate_cases(declaration, Given(Path(), "mine", "mine", function), function)


def given_to(shape, operation="gemm", **keys):
    """The shape and the type of each tensor that a function is called with."""
    seen = {}

    def mine(
        a, b, d, scale_a=None, scale_b=None, zero_a=None, zero_b=None, bias=None, offsets=None
    ):
        seen.update(locals())

    case = cases_of(mine, operation, timed=shape, **keys)[-1]
    Testbed(case).run(Sample.draw(case, "exact"))
    return {name: (*x.shape, x.dtype) for name, x in seen.items() if torch.is_tensor(x)}


def test_a_function_gets_the_tensors_that_the_manual_lists():
    keys = {"scale_a": "row", "scale_b": "128x64", "zero_a": True, "zero_b": True, "bias": "f16"}
    assert given_to("5x70x300x3", a="s8", b="u8", scale_type="bf16", batched=True, **keys) == {
        "a": (3, 5, 300, torch.int8),
        "b": (3, 300, 70, torch.uint8),
        "d": (3, 5, 70, torch.float32),
        "scale_a": (3, 5, 1, torch.bfloat16),
        "zero_a": (3, 5, 1, torch.int32),
        "scale_b": (3, 3, 2, torch.bfloat16),
        "zero_b": (3, 3, 2, torch.bfloat16),
        "bias": (70, torch.float16),
    }


def test_only_the_weights_of_a_grouped_function_have_a_leading_extent():
    keys = {"scale_a": "tensor", "scale_b": "32x1", "bias": torch.float32}
    assert given_to("4+0+3x6x66", "grouped_gemm", a="f16", b="s4", **keys) == {
        "a": (7, 66, torch.float16),
        "b": (3, 6, 33, torch.uint8),
        "d": (7, 6, torch.float32),
        "scale_a": (1, 1, torch.float32),
        "scale_b": (3, 3, 6, torch.float32),
        "bias": (3, 6, torch.float32),
        "offsets": (3, torch.int32),
    }


@pytest.mark.parametrize("scale_type", ["f32", "ue8m0"])
def test_exact_scales_differ_from_their_neighbours(scale_type):
    keys = {"scale_a": "1x8", "scale_b": "8x2", "scale_type": scale_type, "batched": True}
    case = cases_of(lambda a, b, scale_a, scale_b: None, a="e4m3", **keys)[0]
    inputs = Sample.draw(case, "exact").inputs
    for scales in inputs.a.scales, inputs.b.scales:
        assert min(scales.shape) > 1
        assert all(np.diff(scales, axis=axis).all() for axis in range(3))


def test_a_grouped_function_meets_every_kind_of_group():
    cases = cases_of(lambda a, b, offsets: None, "grouped_gemm", a="f16")
    problems = [it.problem for it in cases if isinstance(it.problem, GroupedGemm)]
    assert {0, 1, 129} <= {size for each in problems for size in each.sizes}
    assert {1, 256} <= {len(each.sizes) for each in problems}
    assert any(each.tail for each in problems)
    assert all(GroupedGemm.parse(it.shape_text, **it.changed_settings) == it for it in problems)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"scale_a": "column"},
            'scale_a: a scale for each column would run along K; did you mean "row"',
        ),
        ({"scale_a": "0x128"}, "scale_a: expected a whole number from 1 to 4,096"),
        ({"a": "s4"}, "s4 is for the weights"),
        ({"scale_a": "per_token"}, "the function must name `scale_a`"),
        ({"scale_type": "bf16"}, "`scale_type` needs `scale_a` or `scale_b`"),
        ({"scale_b": "column", "zero_b": True}, "`zero_b` needs an integer b, not f16"),
        ({"a": "s8", "d": "s32", "scale_a": "row"}, "into s32 has no scales"),
        ({"b": "nvfp4", "scale_b": "column"}, "nvfp4 has scales of its own"),
        ({"bias": True}, "bias: give its type, such as"),
        ({"activation": "swish"}, "unknown activation 'swish'"),
        ({"batched": "yes"}, "`batched` is True or False"),
        ({"timed": "8x8x8x2"}, "which needs batched=True"),
        ({"scale_layout": "swizzled"}, "is for the scales of nvfp4 and the MX types"),
        ({"transform": "exp"}, "^gemm has no `transform`; that is a key of fused_gemm$"),
    ],
)
def test_a_declaration_that_cannot_be_is_refused_with_its_cause(keys, message):
    with pytest.raises(BadInput, match=message):
        cases_of(lambda a, b: None, **{"a": "f16"} | keys)


def test_a_tensor_that_is_named_and_not_declared_gets_an_example():
    with pytest.raises(BadInput, match='it names `bias`, so declare that too: bias="f32"'):
        cases_of(lambda a, b, bias: None, a="f16")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arch": "sm80", "bias": "f32"}, "they need sm90 or later"),
        ({"arch": "cpu", "shuffled": True}, "torch's CPU product has no shuffled"),
        ({"epilogue": "direct", "activation": "relu"}, "nearest valid value is tma"),
        ({"a": "e4m3", "scale_a": "1x128"}, "scales both operands by the same stretch of K"),
        ({"op": "sparse_gemm", "a": "e4m3", "scale_a": "1x128"}, "only by tensor or by row"),
        ({"b": "s4", "scale_b": "32x1"}, 'such as scale_b = "64x1"'),
        ({"b": "s4", "layout": "ttt"}, "cannot have layout = ttt"),
        ({"b": "s4", "arch": "sm100"}, "nearest valid value is sm90"),
        ({"shuffled": True}, "`shuffled` is for a narrow operand"),
        ({"op": "conv2d", "x": "f16", "bias": "f32"}, "^conv2d has no `a`; that is a key of gemm"),
        (
            {"op": "blockwise_gemm", "a": "e4m3", "scale_a": "row"},
            "^blockwise_gemm has no `scale_a`",
        ),
    ],
)
def test_a_kernel_that_cannot_be_is_refused_with_its_cause(keys, message):
    table = {"op": "gemm", "arch": "sm90", "a": "f16"} | keys
    with pytest.raises(BadInput, match=message):
        list(Entry.read(table)[0].listings())
