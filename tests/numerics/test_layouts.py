import subprocess
from pathlib import Path

import numpy as np
import pytest

from pytest_cutlass.numerics import scaling, sparsity
from pytest_cutlass.numerics.formats import UE4M3
from pytest_cutlass.toolchain.cutlass import find_cutlass

SHAPE = (2, 200, 288)  # ragged in rows and in K, for both layouts


@pytest.fixture(scope="module")
def cutlass_offsets(compiler, tmp_path_factory):
    program = tmp_path_factory.mktemp("layouts") / "layouts"
    source = Path(__file__).with_name("layouts.cu")
    flags = ["-std=c++17", "--expt-relaxed-constexpr", f"-I{find_cutlass().root / 'include'}"]
    subprocess.run([*compiler.command, *flags, source, "-o", program], check=True)
    output = subprocess.check_output([program, *map(str, SHAPE)], text=True)
    columns = np.array(output.split(), np.int64).reshape(*SHAPE, 3)
    return dict(zip(("scales", 64, 128), np.moveaxis(columns, -1, 0), strict=True))


def test_scales_lie_where_cutlass_reads_them_and_padding_is_zero(cutlass_offsets):
    offsets = cutlass_offsets["scales"][..., ::16]
    codes = np.random.default_rng(0).integers(1, 127, offsets.shape, np.uint8)
    memory = scaling.swizzle(codes.view(UE4M3.dtype).astype(np.float64), UE4M3)
    assert (memory[offsets] == codes).all()
    assert np.count_nonzero(memory) == codes.size


@pytest.mark.parametrize("tile_k", [64, 128])
def test_metadata_lies_where_cutlass_reads_it(cutlass_offsets, tile_k):
    groups = cutlass_offsets[tile_k][..., ::4] // 4
    nibbles = np.random.default_rng(0).integers(1, 16, groups.shape, np.uint8)
    memory = sparsity.sm90_metadata(nibbles, tile_k)
    assert (memory[groups // 2] >> (4 * (groups % 2)) & 0xF == nibbles).all()


def test_compression_keeps_values_in_order_and_names_their_positions():
    dense = np.array([[[1.0, 2, 0, 0, 0, 3, 0, 4, 0, 0, 5, 6, 0, 0, 0, 7]]])
    values, nibbles = sparsity.compress(dense)
    assert values.tolist() == [[[1, 2, 3, 4, 5, 6, 0, 7]]]
    assert nibbles.tolist() == [[[0x4, 0xD, 0xE, 0xC]]]


def test_an_overfull_group_is_refused():
    with pytest.raises(ValueError, match="row 1 has more than 2 values from column 4"):
        sparsity.compress(np.array([[[0.0] * 8, [0, 0, 0, 0, 1, 1, 1, 0]]]))
