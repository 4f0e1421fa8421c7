"""One-line changes to CUTLASS's Blackwell device code, which only the simulator can run here."""

from mutants.headers import Change

PAIR = {"op": "gemm", "arch": "sm100", "a": "bf16", "d": "bf16", "tile": "256x128x64"}
PAIR |= {"cluster": "2x1", "schedule": "2sm"}
STREAMK = {"op": "gemm", "arch": "sm100", "a": "f16", "tile": "128x64x64", "streamk": True}
SPARSE = {"op": "sparse_gemm", "arch": "sm100", "a": "f16", "tile": "128x128x64"}
NVFP4 = {"op": "blockscaled_gemm", "arch": "sm100", "a": "nvfp4", "d": "nvfp4"}
MULTICAST_MX = NVFP4 | {"a": "mxfp8", "d": "bf16", "cluster": "2x2"}
AT_RUN_TIME = {"op": "gemm", "arch": "sm100", "a": "e4m3", "b": "e5m2", "tile": "128x64x128"}
AT_RUN_TIME |= {"runtime_type": True, "runtime_cluster": True}
BLOCKWISE = {"op": "blockwise_gemm", "arch": "sm100", "a": "e4m3", "tile": "128x64x128"}
CONV = {"op": "conv2d", "arch": "sm100", "x": "f16"}
DESKTOP = {"op": "gemm", "arch": "sm120", "a": "e4m3", "d": "bf16"}
DESKTOP_NVFP4 = {"op": "blockscaled_gemm", "arch": "sm120", "a": "nvfp4", "d": "bf16"}
VOXEL = {"op": "voxel_conv", "arch": "sm100", "features": "tf32", "backend": "pred_gather_igemm"}

MAINLOOP = "gemm/collective/sm100_mma_warpspecialized.hpp"
SCALED = "gemm/collective/sm100_blockscaled_mma_warpspecialized.hpp"
EPILOGUE = "epilogue/collective/sm100_epilogue_tma_warpspecialized.hpp"
QUANTISER = "epilogue/fusion/sm100_visitor_store_tma_warpspecialized.hpp"
KERNEL = "gemm/kernel/sm100_gemm_tma_warpspecialized.hpp"

CHANGES = {
    "sm100_never_clears_the_accumulator": Change(
        PAIR, MAINLOOP, "UMMA::ScaleOut::Zero;", "UMMA::ScaleOut::One;", "exact"
    ),
    "sm100_multiplies_before_the_load_ends": Change(
        PAIR,
        MAINLOOP,
        "mainloop_pipeline.consumer_wait(mainloop_pipe_consumer_state, barrier_token);",
        "",
        "*",
    ),
    "sm100_never_releases_a_stage": Change(
        PAIR,
        MAINLOOP,
        "mainloop_pipeline.consumer_release(curr_mainloop_pipe_consumer_state);",
        "",
        "completes",
        "a deadlock",
    ),
    "sm100_multicasts_a_as_b": Change(
        PAIR | {"cluster": "2x2"},
        MAINLOOP,
        "with(*tma_barrier, mcast_mask_a)",
        "with(*tma_barrier, mcast_mask_b)",
        "*",
    ),
    "sm100_leaks_tensor_memory": Change(
        PAIR,
        KERNEL,
        "tmem_allocator.free(tmem_base_ptr, TmemAllocator::Sm100TmemCapacityColumns);",
        "",
        "completes",
        "leaked tensor memory",
    ),
    "sm100_reads_the_accumulator_early": Change(
        PAIR,
        EPILOGUE,
        "acc_pipeline.consumer_wait(acc_pipe_consumer_state, acc_wait_token);",
        "",
        "*",
    ),
    "sm100_takes_c_from_the_first_stage": Change(
        PAIR, EPILOGUE, "tSR_sC(_,_,_,load_wait_state.index())", "tSR_sC(_,_,_,0)", "exact"
    ),
    "sm100_reuses_a_stage_of_d_during_its_store": Change(
        PAIR, EPILOGUE, "store_pipeline.producer_acquire(store_pipe_producer_state);", "", "*"
    ),
    "sm100_launch_control_loses_the_batch": Change(
        PAIR,
        "gemm/kernel/sm100_tile_scheduler.hpp",
        "work_tile.L_idx, work_tile.is_valid(),",
        "0, work_tile.is_valid(),",
        "exact",
    ),
    "sm100_swizzles_the_clusters_that_are_left_over": Change(
        PAIR,
        "gemm/kernel/sm100_tile_scheduler.hpp",
        "cluster_coord_major < first_residual_major_cluster_id && ",
        "",
        "exact",
    ),
    "sm100_stream_k_drops_its_peers_sums": Change(
        STREAMK,
        "gemm/kernel/sm100_tile_scheduler_stream_k.hpp",
        "copy(tmem_store, tCrAcc, tCtAcc);",
        "",
        "exact",
    ),
    "sm100_sparse_takes_the_first_metadata_of_a_stage": Change(
        SPARSE,
        "gemm/collective/sm100_sparse_mma_warpspecialized.hpp",
        "math_mma_e_stage_idx * UtccpReuseCnt + k_block",
        "k_block",
        "exact",
    ),
    "sm100_multicasts_the_scales_of_a_as_b": Change(
        MULTICAST_MX, SCALED, "*tma_barrier, mcast_mask_sfa", "*tma_barrier, mcast_mask_b", "*"
    ),
    "sm100_keeps_the_first_scales_of_b": Change(
        NVFP4, SCALED, "tBgSFB(_,*k_tile_iter)", "tBgSFB(_,0)", "exact"
    ),
    "sm100_quantiser_forgets_the_global_scale": Change(
        NVFP4,
        QUANTISER,
        "{}(norm_constant, scale_down_factor);",
        "{}(ElementCompute(1), scale_down_factor);",
        "exact",
        "has the scale",
    ),
    "sm100_gives_b_the_type_of_a": Change(
        AT_RUN_TIME, MAINLOOP, "(runtime_data_type_b_)", "(runtime_data_type_a_)", "exact"
    ),
    "sm100_falls_back_with_the_preferred_clusters_tensor_map": Change(
        AT_RUN_TIME, MAINLOOP, "? &params.tma_load_a_fallback", "? &params.tma_load_a", "*"
    ),
    "sm100_blockwise_keeps_the_first_scales_of_b": Change(
        BLOCKWISE,
        "gemm/collective/sm100_mma_warpspecialized_blockwise_scaling.hpp",
        "tSFBgSFB_k_compact(_,_,_,*k_tile_iter)",
        "tSFBgSFB_k_compact(_,_,_,0)",
        "exact",
    ),
    "sm100_conv_repeats_its_first_k_tile": Change(
        CONV,
        "conv/collective/sm100_implicit_gemm_umma_warpspecialized.hpp",
        "++k_tile_iter;",
        "",
        "exact",
    ),
    "sm100_voxel_waits_for_one_stage_too_few": Change(
        VOXEL, "ops/voxel/leaf.cuh", "cp_async_wait<kStages - 2>", "cp_async_wait<kStages - 1>", "*"
    ),
    "sm120_reads_a_stage_before_it_is_loaded": Change(
        DESKTOP,
        "gemm/collective/sm120_mma_tma.hpp",
        "read_stage);\n          pipeline.consumer_wait(smem_pipe_read);",
        "read_stage);",
        "*",
    ),
    "sm120_keeps_the_first_stages_scales": Change(
        DESKTOP_NVFP4,
        "gemm/collective/sm120_blockscaled_mma_tma.hpp",
        "  tCsSFB_stage = tCsSFB(_,_,_,read_stage);",
        "",
        "exact",
    ),
}
