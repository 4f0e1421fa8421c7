"""The check of a block-scaled output, with torch and `ops` in the kernel's place."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from planting import without_a_binary

from pytest_cutlass import ops
from pytest_cutlass.core.verdicts import Outcome
from pytest_cutlass.numerics.formats import MXFP4, NVFP4
from pytest_cutlass.oracle.operand import Operand
from pytest_cutlass.oracle.product import NORM
from pytest_cutlass.oracle.quantized import compare_quantized
from pytest_cutlass.oracle.reference import Reference
from pytest_cutlass.registry.kernels import Entry
from pytest_cutlass.runner.stages import check_results
from pytest_cutlass.subjects.mma import MmaKernel
from pytest_cutlass.subjects.tensors import view

QUANTIZE = ops.quantize


@dataclass(frozen=True, kw_only=True)
class OnCpu(MmaKernel):
    def refusal(self, problem, options):
        return ""

    def workspace_bytes(self, problem, options):
        return 0

    def launch(self, problem, options, tensors):
        storage, d = self.storage(problem, options), self.contract.d
        a = dequantized(tensors, "a", storage.a, storage.scales)
        b = dequantized(tensors, "b", storage.b.transposed(), storage.scales)
        result = (
            problem.alpha * (a @ b.mT) + problem.beta * view(tensors["c"], storage.c).double()
        ).float()
        scale = 1 / tensors["norm"].view(torch.float32)[0]
        made = ops.quantize(result, d.name, scale_vector=d.scale_vector, global_scale=scale)
        tensors["scale_d"].copy_(ops.swizzle_scales(made.scales).view(torch.uint8).ravel())
        view(tensors["d"], storage.d).copy_(made.values)


def dequantized(tensors, name, lines, layouts):
    batch, rows, blocks = layouts[f"scale_{name}"].shape
    scales = ops.unswizzle_scales(tensors[f"scale_{name}"].view(batch, -1), rows, blocks)
    packed = ops.Quantized(view(tensors[name], lines), scales, format=lines.format.name)
    return ops.dequantize(packed, torch.float32).double()


def verdicts(d="nvfp4", **keys):
    table = {"op": "blockscaled_gemm", "arch": "sm100", "a": "nvfp4", "d": d} | keys
    table |= {"shapes": "131x192x320x2", "alpha": -0.7, "beta": 0.3, "ld_pad": 1}
    ((_, (case,)),) = Entry.read(table)[0].listings()
    return check_results(replace(case, subject=without_a_binary(OnCpu, case.subject)))


@pytest.mark.parametrize("types", [{}, {"a": "mxfp4", "c": "bf16"}], ids=str)
def test_a_right_output_passes_every_check(types):
    found = verdicts(**types)
    assert [each for each in found if each.outcome is not Outcome.PASSED] == []
    assert {"exact", "bound", "operands", "specials", "guards"} <= {each.check for each in found}


def test_an_mxfp4_output_passes_too():
    assert {each.outcome for each in verdicts(d="mxfp4", c="f32")} == {Outcome.PASSED}


def inverted(x, format, scale_vector, global_scale):
    return QUANTIZE(x, format, scale_vector=scale_vector, global_scale=1 / global_scale)


def recoded(change):
    """The right scales, with codes for other quotients."""

    def quantize(x, format, scale_vector, global_scale):
        made = QUANTIZE(x, format, scale_vector=scale_vector, global_scale=global_scale)
        blocks = x.unflatten(-1, (-1, scale_vector))
        quotients = change(blocks, made.scales.float()[..., None] * global_scale).flatten(-2)
        codes = torch.from_numpy(NVFP4.codes(NVFP4.round(quotients.nan_to_num().double().numpy())))
        return replace(made, values=codes[..., ::2] | codes[..., 1::2] << 4)

    return quantize


def scales_changed(change):
    def quantize(x, format, **options):
        made = QUANTIZE(x, format, **options)
        return replace(made, scales=change(made.scales.view(torch.uint8)))

    return quantize


@pytest.mark.parametrize(
    ("fault", "d", "check", "words"),
    [
        (inverted, "nvfp4", "exact", "has the scale"),
        (scales_changed(lambda codes: codes - 1), "mxfp4", "exact", "has the scale"),
        (scales_changed(lambda codes: codes.roll(1, -1)), "nvfp4", "exact", "has the scale"),
        (scales_changed(lambda codes: codes.clamp(max=126)), "nvfp4", "specials", "expected nan"),
        (recoded(lambda x, _: 6 * x / x.abs().amax(-1, True)), "nvfp4", "exact", "own scale"),
        (recoded(lambda x, scale: x / scale * (1 + 2**-9)), "nvfp4", "exact", "own scale"),
        (recoded(lambda x, scale: x.bfloat16() / scale), "nvfp4", "bound", "own scale"),
    ],
    ids=[
        "global scale inverted",
        "scale rounded down",
        "scale off by a block",
        "nan lost",
        "codes from the unrounded scale",
        "a rough reciprocal",
        "through bf16",
    ],
)
def test_a_fault_in_quantising_the_output_is_caught(monkeypatch, fault, d, check, words):
    monkeypatch.setattr(ops, "quantize", fault)
    failures = {each.check: each.detail for each in verdicts(d=d) if each.outcome is Outcome.FAILED}
    assert words in failures[check]


def is_right(format, true, codes, scale, bound=0.0):
    """For a block that starts with these values, and whose others are zero."""
    true, codes = (
        np.pad(np.array([[each]], float), [(0, 0), (0, 0), (0, 14)]) for each in (true, codes)
    )
    output = Operand.in_format(format, codes, np.array([[[scale]]], float))
    reference = Reference(true / NORM, np.full(true.shape, bound / NORM))
    return not compare_quantized(output, reference, format).wrong.size


@pytest.mark.parametrize(
    ("true", "bound", "right"),
    [(2.5, 0, {2, 3}), (2.501, 0, {3}), (2.499, 0, {2}), (2.6, 0.09, {3}), (2.6, 0.11, {2, 3})],
)
def test_a_neighbouring_code_passes_only_where_the_bound_straddles_a_boundary(true, bound, right):
    codes = 1.5, 2, 3, 4
    assert {code for code in codes if is_right(NVFP4, [6, true], [6, code], 1, bound)} == right


def test_codes_are_judged_under_the_kernels_own_scale():
    top = 6 * 1.0625  # halfway between the scales 1 and 1.125
    assert is_right(NVFP4, [top, 2.7], [6, 3], 1)
    assert is_right(NVFP4, [top, 2.7], [6, 2], 1.125)
    assert not is_right(NVFP4, [top, 2.7], [6, 2], 1)
    assert not is_right(NVFP4, [top, 2.7], [6, 3], 1.125)
    assert not is_right(NVFP4, [top * 1.001, 2.7], [6, 3], 1)


def test_scales_at_the_ends_of_their_range():
    assert is_right(NVFP4, [1e-5, 0], [6, 0], 0)
    assert not is_right(NVFP4, [1e-5, 0], [0, 0], 0)
    assert is_right(NVFP4, [1e5, -448], [6, -1], 448)
    assert is_right(MXFP4, [0, 0], [0, 0], 2.0**-127)
    assert is_right(MXFP4, [6.01, 1], [3, 0.5], 2)
    assert not is_right(MXFP4, [6.01, 1], [6, 1], 1)
    assert not is_right(NVFP4, [6, 1], [6, 1], np.nan)
