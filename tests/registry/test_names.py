"""Kernels by CUTLASS's names. What a name says is the reference for its description."""

import re
from collections import Counter

import pytest
from simulated import slow

from pytest_cutlass.core.terms import BadInput
from pytest_cutlass.core.verdicts import Check, Finding, Outcome, Verdict
from pytest_cutlass.registry.faults import KnownFault, apply_faults, covering
from pytest_cutlass.registry.files import BUILT_IN_FAULTS, load_cases, load_faults
from pytest_cutlass.registry.names import find_kernels, sample
from pytest_cutlass.toolchain.cutlass import find_cutlass

INTEGER_CONV = "conv2d of s8 on sm90"
SPARSE = "cutlass3x_sm120_sptensorop_spgemm_e4m3_e4m3_f32_{}_128x128x256_1x1x1_0_tnt_align256_q"


@pytest.fixture(scope="module")
def hopper():
    return find_kernels(find_cutlass(), "cutlass3x_sm90*", 400, seed=0)


def test_a_description_says_what_the_name_does(hopper):
    gemms = [each for each in hopper.kernels if "gemm" in each.id]
    gemms = [each for each in gemms if not re.search("_cvt|_scl", each.id)]  # mixed inputs
    assert len(gemms) > 200
    for kernel in gemms:
        mma, types = kernel.mma, kernel.mma.contract
        name = re.sub(r"\d+x\d+f32x|_grouped", "", kernel.id)  # a blockwise kernel's scales
        a, b, sums, c, d, tile, cluster, _, layout = name.split("gemm_")[1].split("_")[:9]
        stored = [str(each).replace("tf32", "f32") for each in (types.a, types.b, types.d)]
        assert stored == [each.replace("tf32", "f32") for each in (a, b, d)]
        assert (str(types.c) if mma.generated.has_c else "void") == c
        assert str(kernel.contract.accumulator.format) == sums
        assert ["x".join(map(str, each)) for each in (mma.tile, (*mma.cluster, 1))] == [
            tile,
            cluster,
        ]
        assert (mma.layout, mma.streamk) == (layout, "stream_k" in name)
        assert (mma.fast_accum, mma.epilogue) == (
            "fastaccum" in name,
            "tma" if "epi_tma" in name else "direct",
        )
        assert f"struct {kernel.id} :" in kernel.kernel.define[1]


def test_every_match_is_supported_or_counted_under_its_kind(hopper):
    assert hopper.unsupported[INTEGER_CONV] > 0
    first, second = str(hopper).splitlines()
    assert f"matches {hopper.supported + hopper.unsupported.total():,} " in first
    assert first.endswith(f", {hopper.supported:,} supported: taking a sample of 400")
    assert f"{INTEGER_CONV} ({hopper.unsupported[INTEGER_CONV]:,})" in second


@pytest.mark.parametrize("target", ["sm90", pytest.param("sm100", marks=slow), "sm120"])
def test_most_of_a_targets_kernels_are_supported(target):
    match = find_kernels(find_cutlass(), f"*{target}*", 1, 0)
    assert match.supported >= 0.85 * (match.supported + match.unsupported.total())


def test_a_kernel_that_is_told_its_types_gets_unlike_ones_both_ways_round():
    glob = "*sm100_tensorop_gemm_f8_f8_f32_void_f32_*_0x0x1_0_tnt_*"
    mmas = [each.mma for each in find_kernels(find_cutlass(), glob, 16, 0).kernels]
    assert all(each.runtime_type and each.runtime_cluster for each in mmas)
    assert {each.contract.id[:9] for each in mmas} == {"e4m3-e5m2", "e5m2-e4m3"}


@slow
def test_a_direct_epilogue_aligns_as_many_elements_of_c_as_of_a_narrower_d():
    glob = "*sm100*_f32_f16_ue8m0xe2m1_*_epi_nosmem_*"
    (kernel,) = find_kernels(find_cutlass(), glob, 1, 0).kernels
    assert kernel.mma.alignments[2:] == (4, 4)


def test_a_sample_is_seeded_and_even_among_the_families(hopper):
    kernels = {each.id: each.mma for each in hopper.kernels}
    families = {each.id: each.families[0] for each in hopper.kernels}
    first, again, other = (sample(kernels, 15, seed) for seed in (0, 0, 1))
    assert first == again != other
    assert set(Counter(families[name] for name in first).values()) == {3}
    assert sample(dict(reversed(kernels.items())), 15, 0) == first


def test_no_match_offers_the_nearest_names():
    name = SPARSE.format("void_f16")
    with pytest.raises(BadInput, match=f"has no kernel named .*; the nearest names are:\n  {name}"):
        find_kernels(find_cutlass(), name.replace("align", "algn"), 1, 0)


def test_part_of_a_name_is_told_to_become_a_glob():
    with pytest.raises(BadInput, match=r"try '\*sm120_tensorop\*'"):
        find_kernels(find_cutlass(), "sm120_tensorop", 1, 0)


def test_a_match_with_nothing_supported_says_what_it_holds():
    with pytest.raises(BadInput, match=r"not supported: complex numbers \(\d+\)$"):
        find_kernels(find_cutlass(), "*sm90*gemm_cf64*", 1, 0)


def test_a_registry_names_a_kernel_and_one_without_c_gets_no_beta(registry):
    with_c, without = SPARSE.format("f16_e4m3"), SPARSE.format("void_f16")
    cases = load_cases(registry(f'[[kernels]]\nname = ["{with_c}", "{without.upper()}"]'))
    betas = {case.subject.id for case in cases if getattr(case.problem, "beta", 0)}
    assert {case.subject.id for case in cases} == {with_c, without}
    assert betas == {with_c}
    with pytest.raises(BadInput, match="has no c, so beta must be 0"):
        load_cases(registry(f'[[kernels]]\nname = "{without}"\nbeta = 1'))


def test_a_named_kernel_shares_the_known_faults_of_its_description_and_need_not_fail():
    alias, faults = ("cutlass3x_x", "gemm-sm90-f16-tnt"), load_faults([BUILT_IN_FAULTS])
    outcomes = [
        apply_faults(
            Verdict(id, Check.COMPLETES, outcome, Finding(detail)), faults, "4.2.0", alias
        ).outcome
        for id, outcome, detail in [
            ("cutlass3x_x/0x8x8", Outcome.FAILED, "failed to launch"),
            ("cutlass3x_x/0x8x8", Outcome.PASSED, ""),
            ("cutlass3x_x/8x8x8", Outcome.FAILED, "failed to launch"),
        ]
    ]
    assert outcomes == [Outcome.KNOWN_FAULT, Outcome.PASSED, Outcome.FAILED]


def test_a_fault_of_a_description_can_exclude_a_name():
    table = {"cases": ["gemm-*", "!cutlass3x_x/*"], "check": "exact", "reason": "It is wrong."}
    faults = [KnownFault.read(table, "mine.toml")]
    for name, count in ("cutlass3x_x", 0), ("cutlass3x_y", 1):
        assert len(covering(faults, f"{name}/1x1x1", Check.EXACT, "4.2", (name, "gemm-a"))) == count


def test_the_option_replaces_the_registry_and_says_what_it_took(suite):
    result = suite("--cutlass-kernels", "*sm120*", "--cutlass-sample=3", "--collect-only", "-q")
    result.stdout.fnmatch_lines(["*sm120* matches * taking a sample of 3"])
    tests = [line for line in result.outlines if "::" in line]
    assert all("[cutlass3x_sm120_" in line for line in tests)
    assert sum("test_compiles" in line for line in tests) == 3


def test_it_says_so_once_under_xdist_too(suite):
    result = suite("--cutlass-kernels", "*sm120*", "--cutlass-sample=3", "-n1", "-q", "-m", "cpu")
    assert sum("taking a sample of 3" in line for line in result.outlines) == 1
