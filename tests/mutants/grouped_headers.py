"""One-line changes to CUTLASS's grouped kernels."""

from mutants.headers import Change

PLAIN = {"op": "grouped_gemm", "arch": "sm90", "a": "bf16", "d": "bf16"}
BLOCKWISE = PLAIN | {"a": "e4m3", "scale_a": "1x128", "scale_b": "128x128"}
NVFP4 = PLAIN | {"arch": "sm100", "a": "nvfp4"}

MAINLOOP = "gemm/collective/sm90_mma_array_tma_gmma_ss_warpspecialized"
EPILOGUE = "epilogue/collective/sm90_epilogue_array_tma_warpspecialized.hpp"

CHANGES = {
    "grouped_takes_the_first_b": Change(
        PLAIN,
        f"{MAINLOOP}.hpp",
        "ptr_B[next_batch]",
        "ptr_B[0]",
        "exact",
        "every group takes the first group's b",
    ),
    "grouped_takes_the_first_scale_b": Change(
        BLOCKWISE,
        f"{MAINLOOP}_fp8_blockwise_scaling.hpp",
        "ptr_SFB[next_batch]",
        "ptr_SFB[0]",
        "exact",
        "every group takes the first group's scale_b",
    ),
    "grouped_stops_at_128_groups": Change(
        PLAIN,
        "gemm/kernel/sm90_tile_scheduler_group.hpp",
        "group_info.group_idx >= total_problem_groups",
        "group_info.group_idx >= min(total_problem_groups, 128)",
        "exact",
        "never written",
    ),
    "grouped_stores_whole_eights_of_rows": Change(
        PLAIN,
        EPILOGUE,
        "make_shape(M,N,Int<1>{}), params.dD[next_group]",
        "make_shape((M + 7) / 8 * 8,N,Int<1>{}), params.dD[next_group]",
        "*",
    ),
}
"""For Hopper and the simulator."""

SIMULATED = {
    # As in NVIDIA/cutlass issue 2162, which a GPU shows too seldom for a test.
    "grouped_changes_a_map_under_a_store": Change(
        PLAIN, EPILOGUE, "cute::tma_desc_wait_group();", "", "races", "cp.async.bulk.wait_group"
    ),
    "grouped_never_acquires_the_map_of_scale_a": Change(
        NVFP4,
        "gemm/collective/sm100_blockscaled_mma_array_warpspecialized.hpp",
        "cute::tma_descriptor_fence_acquire(get<2>(input_tensormaps));",
        "",
        "completes",
        "no fence has acquired it",
    ),
}
