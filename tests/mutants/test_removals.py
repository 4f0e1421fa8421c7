"""The whole measure is `python -m mutants.removals`. These are a few of one smoke-level kernel."""

import pytest

from mutants import removals

KERNEL = "gemm-sm100-bf16-bf16-bf16-tnt-256x128x64-cluster2x1-2sm"


@pytest.fixture(scope="module")
def cases():
    return removals.cases_of(KERNEL)


@pytest.mark.parametrize(
    ("source", "opcode", "missing"),
    [
        ("sm100_epilogue_tma_warpspecialized.hpp", "tcgen05.wait::ld", "tcgen05.wait::ld"),
        ("sm100_epilogue_tma_warpspecialized.hpp", "fence.proxy.async", "fence.proxy.async"),
        ("sm100_mma_warpspecialized.hpp:681", "mbarrier.try_wait", "a wait on the mbarrier"),
    ],
)
def test_a_removal_is_a_race_in_one_launch_at_each_pace(cases, source, opcode, missing):
    place, instruction = next(
        (place, it)
        for place, it in removals.removals(cases)
        if it.line.startswith(source) and it.opcode.startswith(opcode)
    )
    for seed in range(3):
        found = removals.failure(cases, seed, place, removals.without(instruction))
        assert removals.is_race(found)
        assert missing in found.detail
