"""Changes to a copy of the CUTLASS headers that the `host` stage must find without a GPU."""

from fnmatch import fnmatch

from planting import edit, edited_cutlass

SM90_SPARSE = "sparse_gemm-sm90-f16-f16-f32-tnt-128x128x64-cooperative-streamk"
SM80_SPARSE = "sparse_gemm-sm80-f16-f16-f32-tnt-64x64x64-multistage"
SM80_STREAMK = "gemm-sm80-f16-f16-f32-tnt-64x64x32-multistage-streamk"
SM100_SCALED = "blockscaled_gemm-sm100-nvfp4-nvfp4-f32-tnt-128x64x256-1sm-direct"
SM80_CONV = "conv2d-sm80-f16-f16-f32-64x64x32-analytic"
REGISTRY = """
[[kernels]]
op = "conv2d"
arch = "sm80"
x = "f16"
tile = "64x64x32"
schedule = "analytic"

[[kernels]]
op = "blockscaled_gemm"
arch = "sm100"
a = "nvfp4"
tile = "128x64x256"
epilogue = "direct"

[[kernels]]
op = "sparse_gemm"
arch = "sm90"
a = "f16"
streamk = true

[[kernels]]
op = "sparse_gemm"
arch = "sm80"
a = "f16"
tile = "64x64x64"

[[kernels]]
op = "gemm"
arch = "sm80"
a = "f16"
tile = "64x64x32"
streamk = true
"""
CHANGES = [
    (
        "include/cutlass/conv/conv2d_problem_size.h",
        "W + pad_w + padding[3]",
        "W + pad_w + padding[1]",
    ),
    (
        # One more atom in each row of them, which shows only past row 128.
        "include/cutlass/detail/sm100_blockscaled_layout.hpp",
        "make_shape(M,K,L)",
        "make_shape(M,K+4*SFVecSize,L)",
    ),
    (
        "include/cutlass/gemm/collective/builders/sm90_sparse_config.inl",
        "Step <Step <_3,_1,_5>, Step < _0,_4,  _2>>",
        "Step <Step <_1,_3,_5>, Step < _0,_4,  _2>>",
    ),
    (
        "include/cutlass/gemm/kernel/sm90_tile_scheduler_stream_k.hpp",
        "k_tiles_in_my_split -= end_tile_k_tile;",
        "",
    ),
    (
        "tools/util/include/cutlass/util/host_reorder.h",
        "(m % 8) * interweave",
        "(7 - m % 8) * interweave",
    ),
    (
        "include/cutlass/gemm/threadblock/threadblock_swizzle_streamk.h",
        "block_iter_begin += sk_big_blocks_per_region;",
        "",
    ),
]


def test_changed_layouts_and_partitions_each_fail(compiler, suite, tmp_path):
    tree = edited_cutlass(tmp_path / "tree")
    for path, old, new in CHANGES:
        edit(tree / path, old, new)
    options = f"--cutlass-dir={tree}", f"--cutlass-cache={tmp_path / 'cache'}"
    result = suite("-m", "build or host", *options, cases=REGISTRY)
    result.assert_outcomes(passed=5, failed=5)
    for headline, kernel in (
        ("reference: CUTLASS's host reference, through the kernel's layouts: *", SM100_SCALED),
        ("extents: CUTLASS makes an image of y 1x62, and it is 1x63*", SM80_CONV),
        ("layout: the kernel looks elsewhere for the metadata of *", SM90_SPARSE),
        ("partition: K tile * is done 2 times; *", SM90_SPARSE),
        ("layout: the kernel looks elsewhere for the metadata of *", SM80_SPARSE),
        ("partition: K tile * is done ? times; *", SM80_STREAMK),
    ):
        pairs = zip(result.outlines, result.outlines[1:], strict=False)
        assert any(fnmatch(first, headline) and kernel in second for first, second in pairs)
    result.stdout.fnmatch_lines([f"  shrunk  to {SM80_STREAMK}/*", "  streamk = true"])
