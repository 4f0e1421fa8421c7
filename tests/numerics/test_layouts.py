import subprocess
from pathlib import Path

import numpy as np

from pytest_cutlass.numerics import scaling
from pytest_cutlass.numerics.formats import UE4M3
from pytest_cutlass.toolchain.cutlass import find_cutlass

SHAPE = (2, 200, 288)  # ragged in rows and in K


def test_scales_lie_where_cutlass_reads_them_and_padding_is_zero(compiler, tmp_path):
    program, source = tmp_path / "layouts", Path(__file__).with_name("layouts.cu")
    flags = ["-std=c++17", "--expt-relaxed-constexpr", f"-I{find_cutlass().root / 'include'}"]
    subprocess.run([*compiler.command, *flags, source, "-o", program], check=True)
    output = subprocess.check_output([program, *map(str, SHAPE)], text=True)
    offsets = np.array(output.split(), np.int64).reshape(SHAPE)[..., ::16]
    codes = np.random.default_rng(0).integers(1, 127, offsets.shape, np.uint8)
    memory = scaling.swizzle(codes.view(UE4M3.dtype).astype(np.float64), UE4M3)
    assert (memory[offsets] == codes).all()
    assert np.count_nonzero(memory) == codes.size
