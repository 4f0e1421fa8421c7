"""One-line changes to our voxel kernels."""

from mutants.headers import Change

OF_FEATURES, OF_WEIGHTS = "gradient of the features", "gradient of the weights"


def _change(features, backend, header, *change, **stray):
    kernel = {"op": "voxel_conv", "arch": "sm90", "features": features, "backend": backend}
    return Change(kernel, f"ops/voxel/{header}.cuh", *change, **stray)


PRODUCTS = {
    "voxel_gathers_past_a_short_row": _change(
        "f16", "wgmma_igemm", "steps", " && byte < left_", "", "*", stray="illegal address"
    ),
    "voxel_truncates_16_bit_sums": _change(
        "bf16",
        "wgmma_igemm",
        "operands",
        "run[each] = sums[column / 2 + each / 2 * 4 + 2 * half + each % 2];",
        "run[each] = __int_as_float("
        "__float_as_int(sums[column / 2 + each / 2 * 4 + 2 * half + each % 2]) & ~0xFFFF);",
        "*",
        "truncated to bf16",
    ),
    "voxel_stores_one_ragged_channel_too_few": _change(
        "f16", "pred_gather_igemm", "operands", "each < left", "each + 1 < left", "exact"
    ),
    "voxel_swaps_two_rows_of_a_fragment": _change(
        "tf32", "mma_igemm", "mma", "{outputs.z, outputs.w}", "{outputs.w, outputs.z}", "exact"
    ),
    "voxel_leaves_the_taps_in_order_on_the_way_back": _change(
        "f16",
        "mma_igemm",
        "operands",
        "taps - 1 - tap",
        "taps - taps + tap",
        "gradients",
        OF_FEATURES,
    ),
    "voxel_drops_a_split_of_the_weights_sums": _change(
        "tf32",
        "mma_igemm",
        "bands",
        "split = part;",
        "split = part ? part : 4;",
        "gradients",
        OF_WEIGHTS,
    ),
    "voxel_takes_every_bands_taps_from_the_first_word": _change(
        "f16", "mma_igemm", "bands", "word = first_tap_ / 32", "word = 0", "gradients", OF_WEIGHTS
    ),
    "voxel_leaves_dead_taps_stale_under_wgmma": _change(
        "f16",
        "wgmma_igemm",
        "gradient",
        "is_multiplied(pieces, lane)",
        "pieces >> lane & 1",
        "gradients",
        OF_WEIGHTS,
    ),
}
TOPOLOGY = {
    "voxel_finds_neighbours_in_the_first_scene": _change(
        "f16", "mma_igemm", "grid", "{site.batch, key.x + x", "{0, key.x + x", "exact"
    ),
    "voxel_pads_an_even_kernel_alike_on_the_way_back": _change(
        "tf32", "wgmma_igemm", "grid", "size - !is_transposed", "size - 1", "gradients", OF_FEATURES
    ),
    "voxel_takes_sites_between_strides_on_the_way_back": _change(
        "bf16", "pred_gather_igemm", "grid", " || site.z % divisor_", "", "gradients", OF_FEATURES
    ),
}
"""The simulator gets its tables from the host, so only a GPU is sure to run these lines."""
