import dataclasses

import pytest
import torch
from hardware import cpu_and_cuda, on_a_gpu

from pytest_cutlass import ops

DTYPES = [getattr(torch, name) for name in ("half", "bfloat16", "float", "float8_e5m2", "int8")]
FP4 = torch.float4_e2m1fn_x2
FP4_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
NAN, INF = float("nan"), float("inf")


def weight(*shape, dtype=torch.half):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 30).to(dtype)


def bits(tensor):
    return tensor.contiguous().view(torch.uint8).cpu()


@pytest.mark.parametrize("dtype", DTYPES)
def test_pruning_keeps_the_larger_half_of_each_group(dtype):
    dense, group = weight(3, 300, 640, dtype=dtype), 2 if dtype == torch.float else 4
    groups = dense.double().view(-1, group)
    kept = groups.abs().argsort(dim=1, descending=True, stable=True)[:, : group // 2]
    expected = torch.zeros_like(groups).scatter(1, kept, groups.gather(1, kept))
    assert ops.prune(dense).double().view(-1, group).equal(expected)


def test_pruning_hides_no_nan_and_takes_a_short_last_group():
    pruned = ops.prune(torch.tensor([[INF, 1, -INF, NAN, 2, -2, 2, 2, 1, 2, 3]]).half())
    expected = torch.tensor([[INF, 0, 0, NAN, 2, -2, 0, 0, 0, 2, 3]]).half()
    torch.testing.assert_close(pruned, expected, equal_nan=True, rtol=0, atol=0)
    assert ops.prune(torch.tensor([[127, -128, 1, -127]]).char()).tolist() == [[127, -128, 0, 0]]


@cpu_and_cuda(on_a_gpu)
@pytest.mark.parametrize("arch", ["sm80", "sm90", "sm100", "sm120"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("column_major", [False, True])
def test_a_weight_comes_back_bit_for_bit_on_its_device(device, arch, dtype, column_major):
    dense = (weight(2, 3, 70, 203, dtype=torch.float) + 0.5).to(dtype)
    pruned = ops.prune(dense.to(device))
    packed = ops.compress(pruned, arch, tile_k=128, column_major=column_major)
    restored = ops.decompress(packed)
    assert {each.device.type for each in (packed.values, packed.metadata, restored)} == {device}
    assert packed.values.stride()[-2 if column_major else -1] == 1
    assert bits(restored).equal(bits(ops.prune(dense)))
    on_cpu = ops.compress(pruned.cpu(), arch, tile_k=128, column_major=column_major)
    assert bits(packed.metadata).equal(on_cpu.metadata)


def larger_pairs(squares):
    """A mask for [..., 4] sums of squares."""
    return squares.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1) < 2


@cpu_and_cuda(on_a_gpu)
@pytest.mark.parametrize("dtype", DTYPES)
def test_pruning_pairs_keeps_those_with_the_larger_sums_of_squares(device, dtype):
    dense = weight(3, 70, 640, dtype=dtype)
    pairs = dense.double().view(-1, 4, 2)
    expected = pairs * larger_pairs(pairs.square().sum(2))[..., None]
    assert ops.prune(dense.to(device), pairs=True).cpu().double().view(-1, 4, 2).equal(expected)


def test_pruning_pairs_neither_overflows_nor_hides_a_nan():
    dense = [[1e30, 0, 2e30, 0, 0, 4e30, 3e30, 0, 1, 2, 3], [INF, 0, 0, INF, 0, 0, 0, NAN, 0, 0, 0]]
    kept = [[0, 0, 0, 0, 0, 4e30, 3e30, 0, 1, 2, 3], [INF, 0, 0, 0, 0, 0, 0, NAN, 0, 0, 0]]
    pruned = ops.prune(torch.tensor(dense), pairs=True)
    torch.testing.assert_close(pruned, torch.tensor(kept), equal_nan=True, rtol=0, atol=0)


@cpu_and_cuda(on_a_gpu)
@pytest.mark.parametrize("arch", ["sm100", "sm120"])
def test_packed_fp4_is_pruned_by_magnitude_and_comes_back(device, arch):
    dense = torch.randint(256, (2, 70, 100), generator=torch.Generator().manual_seed(0))
    squares = FP4_MAGNITUDES[dense & 7] ** 2 + FP4_MAGNITUDES[dense >> 4 & 7] ** 2
    expected = dense * larger_pairs(squares.view(-1, 4)).view(dense.shape)
    pruned = ops.prune(dense.byte().to(device).mT.contiguous().mT.view(FP4))
    assert pruned.view(torch.uint8).cpu().equal(expected.byte())
    packed = ops.compress(pruned, arch)
    assert (packed.values.dtype, packed.values.shape) == (FP4, (2, 70, 64))
    assert packed.shape == (2, 70, 100)
    restored = ops.decompress(packed)
    assert restored.dtype == FP4
    assert restored.view(torch.uint8).cpu().equal((expected * (squares > 0)).byte())


def test_packed_fp4_is_stored_by_bytes():
    dense = torch.tensor([[0x80, 0x21, 0x08, 0x93, 0, 0, 0x70, 0]], dtype=torch.uint8)
    packed = ops.compress(dense.view(FP4), "sm100")
    assert packed.values.view(torch.uint8)[0, :5].tolist() == [0x21, 0x93, 0x70, 0, 0]
    assert packed.metadata[0] == 0xED
    dense[0, 4:6] = 1
    with pytest.raises(ValueError, match=r"column 8 \(byte 4\): more than 2 of the 4 pairs"):
        ops.compress(dense.view(FP4), "sm100")


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0, 2, 5), (1, 1), (2, 7)], ids=str)
def test_packed_fp4_may_be_empty_or_end_within_a_group(shape):
    dense = torch.ones(shape, dtype=torch.uint8)
    restored = ops.decompress(ops.compress(ops.prune(dense.view(FP4)), "sm100"))
    assert restored.view(torch.uint8).equal(dense * (torch.arange(shape[-1]) % 4 < 2))


def test_views_parameters_and_masked_weights_pack_like_plain_ones():
    plain = ops.prune(weight(64, 128))
    masked = torch.nn.Parameter((weight(64, 128) * (plain != 0)).T.contiguous()).T
    assert (masked.signbit() & (masked == 0)).any()
    first, second = ops.compress(plain, "sm80"), ops.compress(masked, "sm80")
    assert bits(first.values).equal(bits(second.values))
    assert first.metadata.equal(second.metadata)


def test_an_overfull_group_is_named_and_never_pruned_unasked():
    dense = torch.zeros(2, 3, 8, 16).half()
    dense[1, 2, 5, 9:12] = 1
    with pytest.raises(ValueError, match=r"matrix \[1, 2\], row 5, column 8: more than 2 of the 4"):
        ops.compress(dense, "sm80")
    with pytest.raises(ValueError, match=r"^row 5, column 10: more than 1 of the 2"):
        ops.compress(dense[1, 2].float(), "sm80")


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (
            [torch.zeros(4, 4).double(), "sm80"],
            {},
            TypeError,
            "no sparse kernel takes torch.float64",
        ),
        ([torch.zeros(4, 4).byte(), "sm80"], {}, TypeError, r"view\(torch.float4_e2m1fn_x2\)"),
        ([torch.zeros(4, 4).byte().view(FP4), "sm90"], {}, ValueError, "name sm100 or sm120"),
        ([torch.zeros(4, 4).byte().view(FP4), "sm100"], {"column_major": 1}, ValueError, "row-m"),
        ([[[0, 0]], "sm80"], {}, TypeError, "got list"),
        ([torch.zeros(4), "sm80"], {}, ValueError, r"got shape \[4\]"),
        ([torch.zeros(4, 4), "sm86"], {}, ValueError, "did you mean sm8"),
        ([torch.zeros(4, 4), "cpu"], {}, ValueError, "unknown architecture"),
        ([torch.zeros(4, 4)], {}, TypeError, "argument: 'arch'"),
        ([torch.zeros(4, 4), "sm90"], {}, ValueError, "K tile: give `tile_k`"),
        ([torch.zeros(4, 4).char(), "sm90"], {"tile_k": 32}, ValueError, "a multiple of 64"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        ops.compress(*arguments, **keywords)


def test_parts_that_do_not_belong_together_are_refused():
    packed = ops.compress(ops.prune(weight(64, 128)), "sm90", tile_k=128)
    for changes, message in (
        ({"shape": (64, 256)}, r"has values \[64, 128\]"),
        ({"metadata": packed.metadata | 0xF}, "damaged"),
        ({"metadata": packed.metadata * 0}, "damaged"),
    ):
        with pytest.raises(ValueError, match=message):
            ops.decompress(dataclasses.replace(packed, **changes))
