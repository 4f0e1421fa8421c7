"""Why a removal that survives cannot change a result, and the instructions for which that holds.

Each pattern is sought in the kernel's id, followed by the instruction's place in CUTLASS 4.2.0.
"""


def at(*places, opcode=""):
    """Places are "the end of a file's name:lines"."""
    lines = (each.replace(":", r"\.h(pp)?:(") + r")\b" for each in places)
    return rf"({'|'.join(lines)}).*\({opcode}"


SM90, SM100 = "sm90_gemm_tma_warpspecialized_cooperative", "sm100_gemm_tma_warpspecialized"
GROUPED, SPARSE = "array_tma_warpspecialized_pingpong", "sm100_sparse_gemm_tma_warpspecialized"

HARMLESS = {
    "A wait at the end, for arrivals that another wait covers or that no other block sends": at(
        f"{SM90}:579|650|749",
        f"{GROUPED}:659|762|917",
        f"{SM100}:676|721|788|862",
        f"{SPARSE}:716|761|828|902",
        opcode="mbarrier.t",
    ),
    "A wait that only paces the loads": at(
        f"{SM90}:610|708", f"{GROUPED}:849", f"{SM100}:632|832", f"{SPARSE}:682|872"
    ),
    "A wait for one of 4 accumulators, where launch control keeps the MMA under 4 tiles ahead": (
        r"-2sm sm100_mma_warpspecialized\.hpp:675\b"
    ),
    "A wait for the next tile, which the epilogue's producer has fetched before it lets this end": (
        at(f"{GROUPED}:1036", opcode="mbarrier.t")
    ),
    "A barrier whose work the one before or after it does": at(
        "mma_multistage:666",
        "epilogue:494",
        "epilogue_tma_warpspecialized:711|723",
        "epilogue_array_tma_warpspecialized:793",
        f"{SPARSE}:630|665",
        opcode="bar.sync",
    ),
    "A barrier before a release at which every thread arrives": at("sm120_mma_tma:537|562"),
    "A commit or a wait with no copy that it alone would end": at(
        "mma_multistage:664|665",
        f"{GROUPED}:683|847|949",
        "epilogue_array_tma_warpspecialized:837|1201",
        opcode="cp.async",
    ),
    "A wait for TMA stores just before the exit": at(
        "epilogue_tma_warpspecialized:926|1280", opcode="cp.async"
    ),
    "A proxy fence with no store of the warp for the async proxy to read": at(
        "sm100_tile_scheduler:429", "tile_scheduler_group:444|571", opcode="fence.proxy"
    ),
    "One of several fences after the starts of mbarriers": r"\(fence.mbarrier_init",
    "It orders only wgmma's registers, which ptxas does without it": at(
        "gmma_ss_warpspecialized:490|541",
        "warpspecialized_fp8:549|557|559|586|597|600|624",
        opcode="wgmma",
    ),
}
"""A `bar.warp.sync` is not among them: the check cannot tell whether its lanes need it."""
