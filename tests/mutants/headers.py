"""One-line changes to a copy of CUTLASS's headers or ours, each with a kernel that has the line."""

from dataclasses import dataclass

SM80 = {"op": "gemm", "arch": "sm80", "a": "f16", "d": "f16", "tile": "128x128x32"}
FP8 = {"op": "gemm", "arch": "sm90", "a": "e4m3", "schedule": "pingpong"}
STREAMK = {"op": "gemm", "arch": "sm90", "a": "f16", "streamk": True}
SPARSE = {"op": "sparse_gemm", "arch": "sm90", "a": "f16"}
CONV = {"op": "conv2d", "arch": "sm80", "x": "f16", "tile": "64x64x32"}
FUSED = {"op": "fused_gemm", "arch": "sm90", "x": "f16", "strategy": "fused"}
STAGED = FUSED | {"strategy": "staged"}
ROWWISE = {"op": "rowwise_gemm", "arch": "sm90", "a": "e4m3", "d": "bf16", "schedule": "overlapped"}
COMPRESSOR = {"op": "compress", "arch": "sm90", "a": "f16"}


@dataclass(frozen=True)
class Change:
    kernel: dict
    header: str
    old: str
    new: str
    check: str
    cause: str = ""
    stray: str = ""
    """Words of an illegal access that comes first, and that only the simulator sees."""

    @property
    def include(self):
        return self.header if self.header.endswith(".cuh") else f"cutlass/{self.header}"


CHANGES = {
    "cutlass_reads_c_at_beta_0": Change(
        SM80,
        "epilogue/thread/linear_combination.h",
        "return beta_ != ElementCompute(0);",
        "return true;",
        "exact",
        "reads c although beta is 0",
    ),
    "cutlass_truncates_the_output": Change(
        SM80,
        "numeric_conversion.h",
        "__float22half2_rn(reinterpret_cast<float2 const &>(source))",
        "__half2(__float2half_rz(source[0]), __float2half_rz(source[1]))",
        "*",
        "truncated to f16",
    ),
    "cutlass_drops_a_k_tile": Change(
        SM80,
        "gemm/kernel/gemm_universal.h",
        "(problem_size_k - offset_k + Mma::Shape::kK - 1) / Mma::Shape::kK",
        "max(1, (problem_size_k - offset_k) / Mma::Shape::kK)",
        "exact",
        "is missing",
    ),
    "cutlass_counts_active_clusters_along_the_wrong_side": Change(
        FP8 | {"cluster": "2x1"},
        "gemm/kernel/tile_scheduler_params.h",
        "max_active_clusters * cluster_shape.m(),",
        "max_active_clusters * cluster_shape.n(),",
        "completes",
        "failed to launch",
    ),
    "cutlass_batch_stride_of_d_for_c": Change(
        SM80,
        "gemm/kernel/gemm_universal.h",
        "threadblock_tile_offset.k() * params.batch_stride_C",
        "threadblock_tile_offset.k() * params.batch_stride_D",
        "*",
    ),
    "cutlass_stores_one_vector_too_many": Change(
        SM80,
        "epilogue/threadblock/predicated_tile_iterator.h",
        "* c) < extent.column());",
        "* c) <= extent.column());",
        "*",
    ),
    "cutlass_ignores_the_stream": Change(
        SM80,
        "gemm/device/gemm_universal_base.h",
        "kSharedStorageSize, stream>>>",
        "kSharedStorageSize, nullptr>>>",
        "stream",
    ),
    "cutlass_promotes_fp8_half_as_often": Change(
        FP8,
        "gemm/collective/fp8_accumulation.hpp",
        "mma_count_ == accum_promotion_interval_",
        "mma_count_ == 2 * accum_promotion_interval_",
        "model",
    ),
    "cutlass_promotes_fp8_through_f16": Change(
        FP8,
        "gemm/collective/fp8_accumulation.hpp",
        "accum_(i) += accum_temp_(i);",
        "accum_(i) += float(half_t(accum_temp_(i)));",
        "*",
    ),
    "cutlass_stream_k_adds_to_its_workspace": Change(
        STREAMK,
        "gemm/kernel/sm90_tile_scheduler_stream_k.hpp",
        "BlockStripedReduceT::store(reduction_workspace_array",
        "BlockStripedReduceT::reduce(reduction_workspace_array",
        "workspace",
    ),
    "cutlass_stream_k_reduces_in_any_order": Change(
        STREAMK,
        "gemm/kernel/sm90_tile_scheduler_stream_k.hpp",
        "params.reduction_mode_ == ReductionMode::Deterministic",
        "false",
        "*",
    ),
    "cutlass_sparse_keeps_the_first_stages_metadata": Change(
        SPARSE,
        "gemm/collective/sm90_sparse_mma_tma_gmma_ss_warpspecialized.hpp",
        "read_stage), tErE);\n\n      warpgroup_fence_operand",
        "0), tErE);\n\n      warpgroup_fence_operand",
        "exact",
    ),
    "cutlass_sparse_pads_metadata_as_values": Change(
        SPARSE,
        "gemm/collective/builders/sm90_sparse_config.inl",
        "int64_t(M_AlignedE * K_AlignedE))",
        "int64_t(M_AlignedE * K))",
        "layout",
        "metadata",
    ),
    "cutlass_conv_dilates_rows_like_columns": Change(
        CONV,
        "conv/threadblock/conv2d_params.h",
        "int64_t(layout.stride()[1]) * problem_size.dilation_h\n",
        "int64_t(layout.stride()[1]) * problem_size.dilation_w\n",
        "exact",
        stray="illegal address: it reads",
    ),
    "cutlass_conv_takes_a_column_of_padding_for_the_image": Change(
        CONV,
        "conv/threadblock/conv2d_fprop_activation_tile_access_iterator_optimized.h",
        "(w >= 0 && w < problem_size_.W)",
        "(w >= 0 && w <= problem_size_.W)",
        "completes",
    ),
    "fused_transforms_the_border": Change(
        FUSED,
        "ops/fused/operand.cuh",
        "{}(call_.border)",
        "{}(Transform::of(call_.border))",
        "exact",
        "the border is transformed too",
    ),
    "fused_takes_a_stage_for_inside_by_its_first_row": Change(
        FUSED, "ops/fused/wgmma.cuh", " && call.window.has_row(k + kDepth - 1)", "", "exact"
    ),
    "fused_takes_every_row_for_aligned": Change(
        FUSED | {"x": "tf32"},
        "ops/fused/operand.cuh",
        "(row, 0) & (kPiece",
        "(0, 0) & (kPiece",
        "exact",
    ),
    "fused_stores_whole_pieces_past_a_row": Change(
        FUSED,
        "ops/fused/call.cuh",
        " && call.n % (kPiece / sizeof(Element)) == 0",
        "",
        "guards",
        stray="illegal address: it writes 16 bytes",
    ),
    "fused_exp_has_a_short_constant": Change(
        FUSED, "ops/fused/transforms.cuh", "float(M_LOG2E)", "1.4424f", "*"
    ),
    "staged_leaves_the_border_at_zero": Change(
        STAGED, "ops/fused/staged.cuh", "Value(call.border)", "Value(0)", "exact", "left at zero"
    ),
    "rowwise_shares_row_scales_in_a_batch": Change(
        ROWWISE,
        "ops/rowwise/rowwise.cuh",
        "{call.scale_a, {call.m}}",
        "{call.scale_a, {0}}",
        "exact",
    ),
    "overlapped_never_restarts_a_part": Change(
        ROWWISE,
        "ops/rowwise/overlapped.cuh",
        "step ? GMMA",
        "step || tiles > 2 * kPairs ? GMMA",
        "*",
    ),
}


def _in_compressor(*change):
    return Change(COMPRESSOR, "transform/kernel/sm90_sparse_gemm_compressor.hpp", *change)


COMPRESSOR_CHANGES = {
    "compressor_misplaces_a_lone_value": _in_compressor(
        "non_zero_elt_log_idx[0] = 0;", "non_zero_elt_log_idx[0] = 3;", "exact", "with nibble f"
    ),
    "compressor_takes_negative_zero_for_a_value": _in_compressor(
        "if (masked_elem_A != ", "if (elem_A != ", "exact", "it takes -0 for a value", "local bytes"
    ),
    "compressor_leaves_its_padding": _in_compressor(
        "(GemmKAlignedAC_within_Cta / ElementASparsity::value));\n    }\n\n",
        "(GemmK_within_Cta / ElementASparsity::value));\n    }\n\n",
        "exact",
        "only in the padding",
    ),
    "compressor_writes_whole_atoms_of_values": _in_compressor(
        "if (GemmMAlignedAC_within_Cta == TensorEAtomM{} && ",
        "if (true || ",
        "completes",
        "illegal address",
    ),
}
