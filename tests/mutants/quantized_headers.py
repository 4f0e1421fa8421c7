"""One-line changes to CUTLASS's mixed-input mainloop and its fused epilogues."""

from mutants.headers import Change

PLAIN = {"op": "gemm", "arch": "sm90", "a": "f16", "d": "f16"}
MIXED = PLAIN | {"b": "u4", "scale_b": "64x1", "scale_type": "f16", "zero_b": True}
FUSED = PLAIN | {"bias": "f32", "activation": "gelu", "d": "f32"}

CHANGES = {
    "mixed_has_one_scale_for_two_groups": Change(
        MIXED,
        "gemm/collective/sm90_mma_tma_gmma_rs_warpspecialized_mixed_input.hpp",
        "*k_tile_iter / mainloop_params.reload_factor;",
        "*k_tile_iter / mainloop_params.reload_factor & ~1;",
        "exact",
    ),
    "mixed_subtracts_its_offsets": Change(
        MIXED,
        "detail/collective/mixed_input_utils.hpp",
        "dst_vm(j, i) * scales_vm(j, i) + zeros_vm(j, i)",
        "dst_vm(j, i) * scales_vm(j, i) - zeros_vm(j, i)",
        "exact",
        "the zero points of b are added",
    ),
    "cutlass_gelu_has_a_constant_of_four_digits": Change(
        FUSED,
        "epilogue/thread/activation.h",
        "erff(value * cutlass::constants::half_root_two<float>() )",
        "erff(value * 0.7071f)",
        "*",
    ),
}
