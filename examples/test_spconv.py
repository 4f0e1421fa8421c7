"""spconv-triton's submanifold convolution as a candidate.

pip install spconv-triton==1.0.0
pytest examples/test_spconv.py
"""

import pytest
import torch

from pytest_cutlass import candidate

spconv_triton = pytest.importorskip("spconv_triton")


@candidate("voxel_conv", features="tf32", kernel_size=3)
def submanifold(coords, features, weights):
    from spconv_triton.pytorch import SparseConvTensor, SubMConv3d
    from spconv_triton.pytorch._impl.gemm import _gather_gemm_kernel

    # Its autotuner takes 20 s for each pair of channel counts, so only its first tiling is checked.
    del _gather_gemm_kernel.configs[1:]

    # It takes a batch index, and coordinates from 0 within a box.
    shifted = coords.long() - coords.amin(0)
    extents = (shifted.amax(0) + 1).tolist()
    assert max(extents) < 2**20, "the box is too large to number its sites"
    indices = torch.nn.functional.pad(shifted, (1, 0)).int()

    spconv_triton.constants.SPCONV_ALLOW_TF32 = True
    out_channels, in_channels, size = weights.shape[:3]
    layer = SubMConv3d(in_channels, out_channels, size, bias=False).cuda().eval()
    with torch.no_grad():
        layer.weight.copy_(weights.permute(0, 2, 3, 4, 1))
        return layer(SparseConvTensor(features, indices, extents, 1)).features
